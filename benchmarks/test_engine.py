import itertools
import shutil
import tracemalloc

import cv2
import numpy as np
import pytest

from benchmarks import osiris_tool as tool
from benchmarks.conftest import (
    estimate_diameter_settings,
    list_image_names,
    measure_seconds,
    pin_to_one_core,
    run_command,
)
from osiriskit import Encoder, KernelBank, Pipeline, Points, Workers
from osiriskit.io.images.codecs import write_image
from tests.helpers import make_random_template, render_image


@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_encode_command_speed(images, profile, measure, compare_with_osiris, tmp_path):
    """Time 4,000 files, including start-up and writing."""
    output_directory = tmp_path / "out"
    with pin_to_one_core():
        elapsed_seconds = measure(
            lambda: run_command(
                "encode", images / "images", "-o", output_directory, "--profile", profile
            ),
            setup=lambda: shutil.rmtree(output_directory, ignore_errors=True),
            rounds=2,
            warmup_rounds=0,
        )
    stages = (
        tool.SEGMENT
        + tool.NORMALIZE
        + tool.ENCODE
        + tool.format_save_settings("theirs", "code", "strip_mask")
    )
    tool.write_config(
        images, stages + estimate_diameter_settings(images), list_image_names(images, 200)
    )
    compare_with_osiris(elapsed_seconds / 4000, images, 200)


def test_encode_on_two_cores_and_memory(images, measure, record_note, tmp_path):
    def run_encode(source, jobs):
        return run_command("encode", source, "-o", tmp_path / f"out{next(runs)}", "-j", jobs)

    (tmp_path / "few.csv").write_text(
        "path\n" + "".join(f"{images}/images/{n}\n" for n in list_image_names(images, 400))
    )
    peaks, runs = [], itertools.count()
    two_core_seconds = measure(
        lambda: peaks.append(run_encode(images / "images", 2)), rounds=2, warmup_rounds=0
    )
    one_core_seconds = measure_seconds(lambda: run_encode(images / "images", 1), 2)
    record_note(
        f"two cores {one_core_seconds / two_core_seconds:.2f}x one;"
        f" {run_encode(tmp_path / 'few.csv', 2):.0f} MB for"
        f" 400 images, {peaks[0]:.0f} MB for 4,000"
    )


def test_encode_function_speed(images, measure, record_note):
    paths, pipeline = (
        [images / "images" / name for name in list_image_names(images, 1000)],
        Pipeline(),
    )
    with pin_to_one_core():
        one_core_seconds = measure(lambda: [pipeline.encode(path) for path in paths], rounds=2)
    with Workers(2) as workers:
        two_core_seconds = measure_seconds(lambda: list(pipeline.encode_all(paths, workers)), 2)
    record_note(
        f"{one_core_seconds:.2f} ms an image;"
        f" two threads {one_core_seconds / two_core_seconds:.2f}x"
    )


@pytest.mark.parametrize("bank", ["stock", "random"])
def test_encoder_speed_on_strips(bank, measure, compare_with_osiris, tmp_path):
    rng, kernels = np.random.default_rng(0), KernelBank.load()
    if bank == "random":
        kernels = KernelBank([rng.normal(size=k.shape) for k in kernels.kernels]).zero_mean()
    kernels.save(tmp_path / "bank.txt")
    strips, encoder = (
        [Pipeline("osiris").unroll(render_image(index)) for index in range(20)] * 20,
        Encoder(kernels),
    )
    for index, strip in enumerate(strips):
        write_image(tmp_path / f"strips/{index}_imno.bmp", strip.image)
    with pin_to_one_core():
        elapsed_seconds = measure(lambda: [encoder.encode(strip) for strip in strips], rounds=5)
    names = [f"{index}.bmp" for index in range(len(strips))]
    tool.write_config(
        tmp_path,
        tool.ENCODE + tool.format_load_settings("strips", "strip"),
        names,
        tmp_path / "bank.txt",
    )
    compare_with_osiris(elapsed_seconds / len(strips), tmp_path, len(strips))


def write_random_codes(directory, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        write_image(directory / f"codes/{index}_code.bmp", rng.random((384, 512)) < 0.5)
        write_image(directory / f"codes/{index}_mano.bmp", rng.random((64, 512)) < 0.8)

    def configure_job(pairs):
        names = [f"{index}.jpg" for index in rng.integers(count, size=2 * pairs)]
        tool.write_config(
            directory, tool.MATCH + tool.format_load_settings("codes", "code", "strip_mask"), names
        )

    return configure_job


def test_match_million_pairs_speed(measure, compare_with_osiris, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(4000):
        make_random_template(rng).save(tmp_path / f"templates/{index:04}.iris")
    lines = (
        f"templates/{a:04}.iris,templates/{b:04}.iris\n"
        for a, b in rng.integers(4000, size=(10**6, 2)).tolist()
    )
    (tmp_path / "pairs.csv").write_text("".join(lines))
    with pin_to_one_core():
        elapsed_seconds = measure(
            lambda: run_command(
                "match", "--pairs", "pairs.csv", "-o", "scores.csv", directory=tmp_path
            )
        )
    write_random_codes(tmp_path, 400)(3000)
    compare_with_osiris(elapsed_seconds / 10**6, tmp_path, 3000)


def test_process_ini_matching(measure, compare_with_osiris, tmp_path):
    """Time 100,000 pairs of 2,000 codes. OSIRIS's time is linear in the pairs, so it gets 3,000."""
    configure_job = write_random_codes(tmp_path, 2000)
    configure_job(100_000)
    with pin_to_one_core():
        elapsed_seconds = measure(lambda: run_command("osiris", tmp_path))
    configure_job(3000)
    compare_with_osiris(elapsed_seconds / 100_000, tmp_path, 3000)


def test_process_ini_all_stages(images, measure, compare_with_osiris):
    stages = (
        tool.SEGMENT + tool.NORMALIZE + tool.ENCODE + tool.MATCH + tool.format_save_settings("all")
    )
    stages += "Save segmented images = all/\n" + estimate_diameter_settings(images)
    tool.write_config(images, stages, list_image_names(images, 4000))
    with pin_to_one_core():
        elapsed_seconds = measure(
            lambda: run_command("osiris", images, "--force"),
            warmup_rounds=0,
            rounds=2,
            setup=lambda: shutil.rmtree(images / "all", ignore_errors=True),
        )
    tool.write_config(images, stages, list_image_names(images, 200))
    compare_with_osiris(elapsed_seconds / 4000, images, 200)


def test_evaluate_speed_on_20000_templates(measure, record_note, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20_000):
        make_random_template(rng).save(tmp_path / f"set/{index // 10}/L/{index}.iris")
    peaks = []
    elapsed_seconds = measure(
        lambda: peaks.append(run_command("evaluate", "set", "-o", "out", directory=tmp_path)), 1, 0
    )
    record_note(f"200 million pairs in {elapsed_seconds:.0f} s and {peaks[0]:.0f} MB")


@pytest.mark.parametrize("part", ["pixels", "kernels", "points", "strip"])
def test_match_scales_to_tenfold_input(part, measure, record_note):
    """Encode and match one image, with one input dimension multiplied by 10."""
    base_image, stock = render_image(), KernelBank.load()
    image = cv2.resize(base_image, None, fx=10**0.5, fy=10**0.5) if part == "pixels" else base_image
    changes = {
        "kernels": {"kernels": KernelBank(list(stock.kernels) * 10)},
        "points": {"points": Points.grid(range(2, 62, 3), range(0, 512, 4))},
        "strip": {"strip_shape": (200, 1640)},
    }
    small, large = Pipeline(), Pipeline(**changes.get(part, {}))
    jobs = lambda: small.match(base_image, base_image), lambda: large.match(image, image)
    times, peaks = (measure_seconds(jobs[0], 20), measure(jobs[1], rounds=20)), []
    for job in jobs:
        tracemalloc.start()
        job()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    record_note(f"{times[1] / times[0]:.1f}x the time, {peaks[1] / peaks[0]:.1f}x the memory")
