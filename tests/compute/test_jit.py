import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow
PROGRAM_DIRECTORY = ROOT / "tests/programs"


@pytest.fixture
def install_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    shutil.copytree(PROGRAM_DIRECTORY / "cached_package", tmp_path / "install/cached_package")
    return tmp_path / "install"


def start_program(directory, *arguments):
    command = [sys.executable, PROGRAM_DIRECTORY / "call_cached_function.py", *arguments]
    return subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE)


def get_program_output(directory, *arguments):
    return json.loads(start_program(directory, *arguments).communicate()[0])


def test_code_cache_is_consistent_after_concurrent_first_runs(install_directory):
    for process in [start_program(install_directory, "race", value) for value in ("3", "1.25")]:
        process.communicate()
    output = get_program_output(install_directory, "normal", "3", "1.25")
    assert output["results"] == [6, 2.5]
    assert output["hit_count"] == 2


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected"),
    [("callee.py", "* 2", "* 3", 9), ("constants.py", "= 0", "= 1", 7)],
)
def test_code_cache_is_invalidated_by_changed_dependency(
    install_directory, file_name, old_text, new_text, expected
):
    get_program_output(install_directory, "normal", "3")
    path = install_directory / "cached_package" / file_name
    file_stat = path.stat()
    path.write_text(path.read_text().replace(old_text, new_text))
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert get_program_output(install_directory, "normal", "3")["results"] == [expected]


def test_code_cache_loads_from_read_only_copy(install_directory, tmp_path):
    get_program_output(install_directory, "normal", "3")
    copy_directory = shutil.copytree(
        install_directory, tmp_path / "copy", copy_function=shutil.copy
    )
    output = get_program_output(copy_directory, "read-only", "3", "1.25")
    assert output["results"] == [6, 2.5]
    assert output["hit_count"] == 1
