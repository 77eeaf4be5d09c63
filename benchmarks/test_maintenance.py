"""Maintenance of large galleries. A file copy is the baseline, and peak memory shows streaming."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.conftest import list_image_names, measure_seconds, pin_to_one_core, run_command
from benchmarks.random_codes import PROFILE, make_random_planes
from osiriskit import Gallery, Pipeline, Template, Workers
from tests.helpers import ROOT

RELEASED_CHECKOUT = os.environ.get("OSIRISKIT_RELEASED")
"""A checkout of a released version, whose `gallery list` is then also timed."""


def create_gallery(path, sample_count, seed=0):
    rng = np.random.default_rng(seed)
    planes = (
        template_planes
        for _ in range(sample_count // 1000)
        for template_planes in make_random_planes(rng, 1000)
    )
    samples = (
        (Template(PROFILE.scheme, template_planes), f"{seed}{index // 2:06}", "LR"[index % 2])
        for index, template_planes in enumerate(planes)
    )
    with Gallery(path, workers=Workers(1)) as gallery:
        gallery.enroll_all(samples, bulk=True)


def measure_command(*arguments, directory):
    start_time = time.perf_counter()
    with pin_to_one_core():
        peak_megabytes = run_command("gallery", *arguments, directory=directory)
    return f"{arguments[0]} {time.perf_counter() - start_time:.1f} s, {peak_megabytes:.0f} MB"


@pytest.fixture
def directory(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_maintenance_commands_on_million_samples(directory, measure, record_note):
    create_gallery(directory / "g.db", 10**6)
    with pin_to_one_core():
        list_seconds = measure(lambda: run_command("gallery", "list", "g.db", directory=directory))
    record_note(f"list {list_seconds:.2f} s")
    if RELEASED_CHECKOUT:
        record_note(
            f"list {measure_released_list(directory) / list_seconds:.1f}x as fast as the release"
        )
    record_note(
        "copying the file"
        f" {measure_seconds(lambda: shutil.copy(directory / 'g.db', directory / 'b'), 1):.1f} s"
    )
    (directory / "b").unlink()
    for name, *extra_arguments in (
        ("list", "--json"),
        ("log",),
        ("check",),
        ("backup", "b"),
        ("restore", "b"),
    ):
        record_note(measure_command(name, "g.db", *extra_arguments, directory=directory))


def measure_released_list(directory):
    options = {
        "cwd": directory,
        "env": os.environ | {"PYTHONPATH": RELEASED_CHECKOUT},
        "check": True,
    }
    subprocess.run(
        [sys.executable, ROOT / "tests/programs/enroll_million_samples.py", "old.db"], **options
    )
    command = [sys.executable, "-m", "osiriskit", "gallery", "list", "old.db"]
    with pin_to_one_core():
        return measure_seconds(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, **options)
        )


@pytest.mark.parametrize("sample_count", [20_000, 200_000])
def test_export_and_bulk_merge_speed(sample_count, directory, record_note):
    create_gallery(directory / "other.db", sample_count)
    create_gallery(directory / "g.db", 1000, seed=1)
    record_note(measure_command("export", "other.db", "-o", "out", directory=directory))
    record_note(
        "bulk " + measure_command("merge", "g.db", "other.db", "--bulk", directory=directory)
    )


@pytest.mark.parametrize("sample_count", [5000, 20_000])
def test_merge_speed_with_checks(sample_count, directory, record_note):
    create_gallery(directory / "other.db", sample_count)
    create_gallery(directory / "g.db", 1000, seed=1)
    record_note(measure_command("merge", "g.db", "other.db", directory=directory))
    assert len(Gallery(directory / "g.db")) == sample_count + 1000


@pytest.mark.parametrize("sample_count", [2000, 20_000])
def test_reencode_speed(sample_count, images, directory, record_note):
    paths = [images / "images" / name for name in list_image_names(images, 200)]
    encoded = zip(paths, Pipeline().encode_all(paths, Workers(1)), strict=True)
    encoded_images = [(path, result) for path, result in encoded if isinstance(result, Template)]
    samples = [
        (*encoded_images[index % len(encoded_images)], f"{index:07}")
        for index in range(sample_count)
    ]
    Gallery(directory / "g.db").enroll_all(
        ((template, s, "L") for _, template, s in samples), bulk=True, force=True
    )
    for path, _, subject in samples:
        (directory / f"{subject}{path.suffix}").symlink_to(path)
    rows = (f"{subject}{path.suffix},{subject},L\n" for path, _, subject in samples)
    (directory / "m.csv").write_text("path,subject,eye\n" + "".join(rows))
    record_note(measure_command("reencode", "g.db", "m.csv", "-o", "new.db", directory=directory))
    assert len(Gallery(directory / "new.db")) == sample_count
