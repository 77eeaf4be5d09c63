"""Commands that run in subprocesses: imports, signals, pipes and resource limits."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import osiriskit
from osiriskit import Pipeline, Template
from tests.helpers import COMMAND, REFERENCE, ROOT, STORED, run_command, run_program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "command", [[], ["gallery", "enroll"], ["deep", "train"], ["kernels", "learn"]]
)
def test_help_imports_neither_numba_nor_torch(command):
    result = run_program("print_imported_modules", *command, "--help")
    assert "Usage" in result.stdout
    assert result.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    "command", [["kernels", "learn", "x"], ["segmenter", "train"], ["deep", "train", "x"]]
)
def test_training_without_torch_names_the_extra(command):
    result = run_program("run_without_torch", *command, "-o", "unused")
    assert result.returncode == 2
    assert "[learn]" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_encode_resumes_after_sigint_with_complete_files(eyes, tmp_path, jobs):
    for copy in range(12):
        shutil.copytree(eyes, tmp_path / f"in/{copy}", ignore=shutil.ignore_patterns("truth"))
    arguments = "encode", tmp_path / "in", "-o", tmp_path / "out", "-j", jobs
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `pytest &` ignores it
    )
    while process.poll() is None and not any(tmp_path.glob("out/*/*.iris")):
        time.sleep(0.005)
    # A terminal signals the whole process group.
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode == 130
    written = [path for path in tmp_path.glob("out/*/*") if Template.load(path)]
    assert 0 < len(written) < 864
    assert (
        run_command(*arguments).stdout
        == f"{864 - len(written)} encoded, {len(written)} unchanged, 0 failed\n"
    )


def test_training_with_quiet_writes_nothing_to_stderr(tmp_path):
    result = run_command(
        "normalizer", "train", "-o", tmp_path / "n.npz", "--steps", "2", "--eyes", "3", "-q"
    )
    assert result.returncode == 0
    assert result.stderr == ""


def test_match_exits_silently_on_broken_pipe(eyes, tmp_path):
    (tmp_path / "pairs.txt").write_text("001_L_01.png 001_L_02.png\n" * 50_000)
    arguments = "match", "--pairs", tmp_path / "pairs.txt", "--root", eyes, "--quiet"
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().startswith(b"probe,reference,distance")
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 141


def test_match_compiles_without_writable_cache(eyes, tmp_path):
    """A regular file at each cache directory's path blocks writes, even for root."""
    package = tmp_path / "osiriskit"
    shutil.copytree(
        Path(osiriskit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    env = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    result = run_command(
        "match", eyes / "001_L_01.png", eyes / "001_L_02.png", env=env, cwd=tmp_path
    )
    assert result.returncode == 0
    assert result.stderr.count("\n") == 1
    assert "Compiling" in result.stderr


def test_match_rejects_oversized_input_under_memory_limit(eyes, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    with (tmp_path / "huge").open("wb") as file:
        file.truncate(3 * 2**30)
    image = eyes / "001_L_01.png"
    for arguments in (
        ("huge", image),
        (image, image, "--kernels", "huge"),
        ("--pairs", "huge"),
        (image, image, "--strip", "9999x99999"),
    ):
        result = run_command("match", *arguments, cwd=tmp_path, preexec_fn=limit_memory)
        assert result.returncode == 2, result.stderr
        assert result.stderr.count("\n") == 1, result.stderr


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))]
)
def test_encode_is_identical_in_threads_and_spawned_processes(eyes, templates, pool):
    with pool(3) as executor:
        results = executor.map(Pipeline().encode, sorted(eyes.glob("*.png")), chunksize=8)
        assert [template.to_bytes() for template in results] == [
            template.to_bytes() for template in templates.values()
        ]


def test_checkout_works_without_symbolic_links(tmp_path):
    """Git then writes each link as a file that contains the link's target."""
    for name in "osiriskit", "cli", "kernels", "points":
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for link in [path for path in (tmp_path / "osiriskit").iterdir() if path.is_symlink()]:
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)
    (tmp_path / "kernels/mine.txt").write_text("1\n1 2\n1 -1\n")
    result = run_command("kernels", "list", cwd=tmp_path)
    assert "mine" in result.stdout, result.stderr


def test_onnx_model_runs_without_torch(eyes, tmp_path):
    model, images = STORED / "1-model.onnx", [REFERENCE / f"images/{n}1.png" for n in "ab"]
    result = run_program("run_without_torch", "match", *images, "--model", model, "--json")
    match = json.loads(result.stdout)
    assert match["distance"] == pytest.approx(0.556, abs=0.01)
    assert match["bits"] is None
    line = "evaluate", eyes, "--model", model, "--profile", "dense", "-o", tmp_path, "--json"
    metrics = json.loads(run_program("run_without_torch", *line).stdout)
    assert list(metrics["runs"]) == ["dense", "1-model"]
