"""Each benchmark times osiriskit and a peer in the same run. The ratios are printed at the end."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import pytest

from benchmarks import osiris_tool
from osiriskit import Workers, read_image, segment
from osiriskit.datasets.directories import find_images
from osiriskit.workflows.synthetic_set import SyntheticSet

_REPORT_LINES = []
cv2.setNumThreads(1)


def pytest_addoption(parser):
    parser.addoption("--images", action="append", default=[], help="a directory of real eye images")


def pytest_generate_tests(metafunc):
    if "images" in metafunc.fixturenames:
        sources = metafunc.config.getoption("images") or [(280, 320), (480, 640)]
        names = [Path(s).name if isinstance(s, str) else "{1}x{0}".format(*s) for s in sources]
        metafunc.parametrize("images", sources, ids=names, indirect=True, scope="session")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in _REPORT_LINES:
        terminalreporter.write_line(line)


@pytest.fixture
def record_note(request):
    return lambda text: _REPORT_LINES.append(f"{request.node.name.removeprefix('test_')}: {text}")


@pytest.fixture
def measure(benchmark):
    """Return the minimum time of `rounds` calls in seconds, after `warmup_rounds` calls."""

    def measure_function(function, rounds=3, warmup_rounds=1, setup=None):
        benchmark.pedantic(function, setup=setup, rounds=rounds, warmup_rounds=warmup_rounds)
        return benchmark.stats.stats.min

    return measure_function


@pytest.fixture
def compare_with_osiris(record_note):
    """Report the time per item and, if OSIRIS_BIN is set, the ratio to OSIRIS's in `directory`."""

    def report_ratio(elapsed_seconds, directory, item_count):
        text = f"{elapsed_seconds * 1e6:,.2f} us each"
        if osiris_tool.BINARY:
            with pin_to_one_core():
                osiris_seconds = (
                    measure_seconds(lambda: osiris_tool.run_binary(directory), 2) / item_count
                )
            text += (
                f", OSIRIS {osiris_seconds * 1e6:,.0f} us: {osiris_seconds / elapsed_seconds:,.1f}x"
            )
        record_note(text)

    return report_ratio


@pytest.fixture(scope="session")
def images(request, tmp_path_factory):
    """A directory whose images/ holds 4,000 files: 200 distinct images, and links to them."""
    directory, source = tmp_path_factory.mktemp("images"), request.param
    if not isinstance(source, str):
        with Workers() as workers:
            SyntheticSet(50, 2, seed=77, shape=source).write_dataset(
                source := directory / "synthetic", workers
            )
    image_paths = find_images(Path(source))
    (directory / "images").mkdir()
    for index in range(4000):
        path = image_paths[index % 200 * len(image_paths) // 200]
        link_path = directory / f"images/{index:04}{path.suffix}"
        (shutil.copy if index < 200 else os.link)(
            path if index < 200 else link_path.with_stem(f"{index % 200:04}"), link_path
        )
    return directory


def list_image_names(images, count):
    return sorted(path.name for path in (images / "images").iterdir())[:count]


def estimate_diameter_settings(images):
    """Return the usual OSIRIS diameter settings for CASIA, scaled to these irises."""
    segmentations = (
        segment(read_image(images / "images" / name))
        for name in list_image_names(images, 200)[::10]
    )
    scale = sum(segmentation.iris.circle.radius for segmentation in segmentations) / 20 / 102
    return osiris_tool.format_diameter_settings(
        *(round(size * scale) for size in (40, 150, 160, 260))
    )


def measure_seconds(function, rounds=3):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def pin_to_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_command(*arguments, directory=None):
    """Run osiriskit, and return its peak memory in MB."""
    monitor = [sys.executable, "-S", "-P", Path(__file__).with_name("peak_memory.py")]
    command_line = [sys.executable, "-m", "osiriskit", *map(str, arguments), "--quiet"]
    return int(subprocess.check_output([*monitor, *command_line], cwd=directory)) / 1024
