"""The package structure that docs/architecture.md describes."""

import graphlib
import inspect

import grimp
import pytest

import osiriskit
from tests.helpers import ROOT


def test_package_root_has_at_most_ten_modules():
    assert len(list(ROOT.glob("osiriskit/*.py"))) <= 10


def test_import_graph_has_no_cycle():
    graph = grimp.build_graph("osiriskit", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("name", osiriskit.__all__)
def test_public_name_has_docstring_with_example(name):
    public = getattr(osiriskit, name)
    assert "Examples\n" in public.__doc__
    for method in vars(public) if inspect.isclass(public) else ():
        member = getattr(public, method)
        if not method.startswith("_") and (inspect.isroutine(member) or type(member) is property):
            assert member.__doc__, method
    parameters = inspect.signature(public).parameters if name != "IrisError" else {}
    assert all(parameter in public.__doc__ or parameter == "inputs" for parameter in parameters)
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
