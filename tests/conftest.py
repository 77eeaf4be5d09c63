import json
import shutil
from pathlib import Path
from typing import NamedTuple

import cv2
import pytest
from hypothesis import settings

from osiriskit import Pipeline, Workers
from osiriskit.cli.main import main
from osiriskit.io import bundled
from osiriskit.segmentation import segmenter
from osiriskit.workflows.synthetic_set import SyntheticSet

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in the test's temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        result = Result(code, *capsys.readouterr())
        assert "Traceback" not in result.err, result.err
        return result

    return run_command


@pytest.fixture
def segmented(monkeypatch):
    """A list that gains an element for each image that the network segments."""
    calls, find_irises = [], segmenter.find_irises
    monkeypatch.setattr(segmenter, "find_irises", lambda *a: calls.append(1) or find_irises(*a))
    return calls


@pytest.fixture(scope="session")
def eyes(tmp_path_factory):
    """A directory of 12 subjects, with 3 images of each eye. Tests must not change it."""
    directory = tmp_path_factory.mktemp("eyes")
    with Workers() as workers:
        SyntheticSet(12, 3, seed=5).write_dataset(directory, workers)
    return directory


@pytest.fixture(scope="session")
def templates(eyes):
    return {path.stem: Pipeline().encode(path) for path in sorted(eyes.glob("*.png"))}


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A copy of tests/reference, with the file formats that OSIRIS wrote."""
    directory = tmp_path_factory.mktemp("reference")
    shutil.copytree(Path(__file__).with_name("reference"), directory, dirs_exist_ok=True)
    for path in [
        p for bank in ("stock", "uneven", "even") for p in directory.glob(f"{bank}/*.png")
    ]:
        cv2.imwrite(str(path.with_suffix(".bmp")), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
        path.unlink()
    shutil.copy(bundled.locate_resource("kernels", "stock")[0], directory / "filters-stock.txt")
    shutil.copy(bundled.locate_resource("points", "stock")[0], directory / "points.txt")
    return directory
