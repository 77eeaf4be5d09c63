"""Run the manual's `sh` and `python` blocks, page by page, and the docstrings' examples."""

import doctest
import importlib
import os
import re
import subprocess
import sys

import pytest

import osiriskit
from tests.helpers import ROOT

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [path for path in sorted(ROOT.glob("osiriskit/**/*.py")) if ">>> " in path.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE
        )
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: (.*)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE))
    public = {f"osiriskit.{name}" for name in osiriskit.__all__}
    for path in ROOT.glob("osiriskit/*/__init__.py"):
        package = importlib.import_module(f"osiriskit.{path.parent.name}")
        names = set(getattr(package, "__all__", [])) - set(osiriskit.__all__)
        public |= {f"{package.__name__}.{name}" for name in names}
    assert not public - listed


@pytest.mark.slow
def test_command_table_lists_every_command(cli):
    def list_commands(*group):
        listing = cli(*group, "--help").out.partition("Commands:")[2]
        return re.findall(r"^  (\w+)", listing, re.MULTILINE)

    page = (ROOT / "docs/commands.md").read_text()
    assert "gallery" in list_commands()
    for name in list_commands():
        rows = "".join(re.findall(rf"^\| `{name}\b.*", page, re.MULTILINE))
        assert rows, name
        assert not [
            subcommand for subcommand in list_commands(name) if f"{subcommand}`" not in rows
        ]


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_docstring_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert doctest.testmod(module).failed == 0
