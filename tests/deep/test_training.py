import json
import socket
import subprocess
import sys

import pytest

from osiriskit import Workers
from osiriskit._compute import progress
from osiriskit.deep.models.architecture import Architecture
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.deep.train import job
from osiriskit.deep.train.job import train_model
from osiriskit.deep.train.presets import PRESETS
from osiriskit.learn import checkpoints
from tests.helpers import COMMAND, read_csv_rows

pytestmark = pytest.mark.slow


def test_paper_preset_has_the_published_hyperparameters():
    paper = PRESETS["paper"]
    assert paper.architecture == Architecture(50, 64, 256)
    assert paper.scale == 64
    assert paper.margin == 0.45
    assert paper.batch_size == 256
    assert paper.epoch_count == 400
    learning_rates = [
        paper.compute_learning_rate(epoch * 7, 2800) for epoch in (0, 199, 200, 280, 320, 399)
    ]
    assert learning_rates == pytest.approx([0.1, 0.1, 0.01, 1e-3, 1e-4, 1e-4])


def test_train_model_generalizes_to_held_out_subjects(cli, model_directory):
    models = [
        argument
        for name in ("untrained", "high", "student")
        for argument in ("--model", model_directory / f"{name}.safetensors")
    ]
    teacher_arguments = "--reference-model", model_directory / "high.safetensors"
    result = cli(
        "deep",
        "evaluate",
        model_directory / "set",
        *models,
        *teacher_arguments,
        "-o",
        ".",
        "--json",
    )
    eers = {name: run["eer"] for name, run in result.json["runs"].items()}
    assert result.json["subjects"] == 10
    assert max(eers["high"], eers["student"], eers["student against high"]) < eers["untrained"] / 2
    assert read_csv_rows(model_directory / "high.split.csv") == read_csv_rows(
        model_directory / "student.split.csv"
    )


def test_deep_distill_trains_on_downscaled_and_synthetic_eyes(cli, model_directory, monkeypatch):
    samplers, train_backbone = [], job.train_backbone

    def record_sampler(model, sampler, *arguments, **options):
        samplers.append(sampler)
        train_backbone(model, sampler, *arguments, **options)

    monkeypatch.setattr(job, "train_backbone", record_sampler)
    teacher = model_directory / "high.safetensors"
    command = "deep", "distill", model_directory / "set", "--teacher", teacher, "--steps", 2, "-o"
    assert cli(*command, "s.safetensors", "--radius", "9-12", "--synthetic", 3).code == 0
    (sampler,) = samplers
    assert sampler.labels.max() + 1 == 20 + 3
    full_size_strips, downscaled_strips = sampler.strips[:, 0], sampler.strips[:, -1]
    assert (full_size_strips != downscaled_strips).any(axis=(1, 2)).mean() > 0.8
    assert cli(*command, "t.safetensors", "--radius", "3-12").code == 2
    evaluate_command = (
        "deep",
        "evaluate",
        model_directory / "set",
        "--model",
        teacher,
        "--json",
        "--no-images",
    )
    eers = [
        cli(*evaluate_command, "-o", "r", *radius_arguments).json["eer"]
        for radius_arguments in ([], ["--radius", 8])
    ]
    assert eers[0] < eers[1]


def test_deep_train_paper_preset_distills_and_exports(cli, eyes):
    preset_arguments = "--preset", "paper", "--depth", 10, "--width", 4, "--epochs", 2
    train_command = "deep", "train", eyes, "-o", "t.safetensors", *preset_arguments
    distill_command = "deep", "distill", eyes, "--teacher", "t.safetensors"
    assert cli(*train_command, "--margin", 0.4, "--embedding", 128).code == 0
    assert cli(*distill_command, "-o", "s.safetensors", "--steps", 2).code == 0
    assert cli("deep", "export", "s.safetensors", "-o", "s.onnx").code == 0
    result = cli(*distill_command, "-o", "x.safetensors", *preset_arguments)
    assert result.code == 2
    assert "--embedding must equal the teacher's embedding size 128, got 256" in result.err


def test_train_model_resumes_to_identical_weights(eyes, tmp_path, monkeypatch):
    steps = []

    def interrupt_training(items, _, label):
        for item in items:
            steps.extend([item] * (label == "Training"))
            if len(steps) == 4 and label == "Training":
                raise KeyboardInterrupt
            yield item

    monkeypatch.setattr(checkpoints, "_MIN_SAVE_INTERVAL_SECONDS", 0)
    train_model(eyes, tmp_path / "uninterrupted", Workers(1), overrides={"step_count": 6})
    token = progress.progress_display.set(interrupt_training)
    with pytest.raises(KeyboardInterrupt):
        train_model(eyes, tmp_path / "resumed", Workers(1), overrides={"step_count": 6})
    train_model(eyes, tmp_path / "resumed", Workers(1), overrides={"step_count": 6})
    progress.progress_display.reset(token)
    assert steps.count(0) == 1
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()


def test_deep_train_runs_in_two_torchrun_processes(model_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        port = server_socket.getsockname()[1]
    torchrun_command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    arguments = (
        "deep",
        "train",
        model_directory / "set",
        "-o",
        tmp_path / "m.safetensors",
        "--steps",
        "60",
    )
    result = subprocess.run(
        [*torchrun_command, *COMMAND[1:], *arguments, "--json"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    # output from a second process would be invalid JSON
    assert json.loads(result.stdout)["images"] == 80
    assert result.stderr.count("160 images") == 1
    assert EmbeddingModel.from_file(tmp_path / "m.safetensors").calibration
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["m.safetensors", "m.split.csv"]
