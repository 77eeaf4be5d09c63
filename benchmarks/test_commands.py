"""Time each command from start to exit, against the time to import Numba and OpenCV."""

import subprocess
import sys

import cv2
import pytest

from benchmarks.conftest import measure_seconds, run_command
from osiriskit.io.images.codecs import write_image
from tests.helpers import render_image

COMMANDS = [
    "match a.png b.png",
    "match a.iris b.iris",
    "match large.jpg b.png",
    "match a.png b.png --profile dense",
    "inspect a.png -o sheet.png",
    "inspect large.jpg -o sheet.png",
    "encode a.png -o out --force",
    "evaluate set -o report",
    "synth -o synthetic --subjects 25 --samples 4",
    "kernels list",
    "kernels export dense -o filters.txt",
    "kernels plot stock -o banks.png",
    "demo",
    "check a.png",
    "gallery identify g.db a.png",
    "gallery dedupe g.db",
    "match a.png b.png --model m.onnx",
    "match a.png b.png --model m.safetensors",
    "deep embed set --model m.onnx -o embeddings.npz",
    "deep evaluate set --model m.safetensors -o deep-report",
    "deep export m.safetensors -o exported.onnx",
]
COLD_COMMANDS = [
    "match a.png b.png",
    "match a.iris b.iris",
    "check a.png",
    "evaluate set -o report",
    "gallery identify g.db a.png --fast",
    "match a.png b.png --model m.onnx",
]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("commands")
    for name, image in (
        ("a.png", render_image(seed=1)),
        ("b.png", render_image(seed=2)),
        ("large.jpg", cv2.resize(render_image(), (5240, 4580))),
    ):
        write_image(working_directory / name, image)
    run_command("encode", "a.png", "b.png", "-o", ".", directory=working_directory)
    run_command("synth", "-o", "set", "--subjects", 25, "--samples", 4, directory=working_directory)
    run_command("gallery", "enroll", "g.db", "set", "--bulk", directory=working_directory)
    run_command(
        "deep", "train", "set", "-o", "m.safetensors", "--steps", 5, directory=working_directory
    )
    run_command("deep", "export", "m.safetensors", "-o", "m.onnx", directory=working_directory)
    return working_directory


@pytest.mark.parametrize("line", COMMANDS)
def test_command_time_with_warm_cache(line, working_directory, measure, record_note):
    elapsed_seconds = measure(lambda: run_command(*line.split(), directory=working_directory))
    import_seconds = measure_seconds(
        lambda: subprocess.run([sys.executable, "-c", "import numba, cv2"], check=True)
    )
    record_note(f"{elapsed_seconds:.2f} s, {elapsed_seconds / import_seconds:.2f}x the imports")


@pytest.mark.parametrize("line", COLD_COMMANDS)
def test_command_time_with_cold_cache(
    line, working_directory, measure, record_note, tmp_path, monkeypatch
):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    elapsed_seconds = measure(lambda: run_command(*line.split(), directory=working_directory), 1, 0)
    record_note(f"{elapsed_seconds:.1f} s with compiling")
