import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from osiriskit import Pipeline, read_image
from osiriskit.deep import load_model
from osiriskit.deep.models.architecture import Architecture
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.io.images.codecs import write_image

pytestmark = pytest.mark.slow


def test_match_agrees_with_deep_embed(cli, model_directory, tmp_path):
    model_path = model_directory / "student.safetensors"
    image_paths = [model_directory / f"set/001_L_0{index}.png" for index in (1, 2)]
    match = cli("match", "--model", model_path, *image_paths, "--json").json
    assert cli("deep", "embed", *image_paths, "--model", model_path, "-o", "e.npz").code == 0
    probe_embedding, reference_embedding = np.load(tmp_path / "e.npz")["embeddings"]
    assert match["distance"] == pytest.approx(
        (1 - probe_embedding @ reference_embedding) / 2, abs=2e-6
    )
    assert (match["decision"] == "match") == (
        match["distance"] <= Pipeline(load_model(model_path)).threshold
    )
    assert (
        cli(
            "match", "--model", model_path, image_paths[0], model_directory / "set/002_L_01.png"
        ).code
        == 1
    )
    (tmp_path / "pairs.csv").write_text("{},{}".format(*image_paths))
    assert cli("match", "--model", model_path, "--pairs", "pairs.csv", "--json").json == [match]
    assert "Checked" in cli("deep", "export", model_path, "-o", "m.onnx").out
    assert (tmp_path / "m.onnx").stat().st_size > 100_000


def test_match_rejects_an_invalid_model_file(cli, model_directory, tmp_path):
    model_path, image = model_directory / "high.safetensors", model_directory / "set/001_L_01.png"
    (tmp_path / "truncated").write_bytes(model_path.read_bytes()[:-100])
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "unrelated")
    mismatched_model = replace(
        EmbeddingModel.from_file(model_path), architecture=Architecture(10, 8, 256, is_polar=True)
    )
    (tmp_path / "mismatched").write_bytes(mismatched_model.to_bytes())
    for name in "missing", "truncated", "unrelated", "mismatched":
        result = cli("match", "--model", name, image, image)
        assert result.code == 2
        assert result.err.startswith(f"Error: {name}: ")


def test_deep_evaluate_excludes_modified_training_images_by_subject(cli, model_directory, tmp_path):
    shutil.copy(model_directory / "set/manifest.csv", tmp_path)
    for path in model_directory.glob("set/*.png"):
        write_image(tmp_path / path.name, read_image(path)[1:])
    command = (
        "deep",
        "evaluate",
        ".",
        "--model",
        model_directory / "high.safetensors",
        "-o",
        "out",
        "--json",
    )
    assert cli(*command, "--no-images").json["subjects"] == 10
    assert cli(*command, "--no-images", "--other-people").json["subjects"] == 20


def test_deep_export_preserves_preprocessing_and_thresholds(cli, model_directory):
    model, images = (
        model_directory / "student.safetensors",
        sorted(model_directory.glob("set/001_L_0[12].png")),
    )
    assert cli("deep", "export", model, "-o", "m.onnx").code == 0
    original, exported = Pipeline(load_model(model)), Pipeline(load_model("m.onnx"))
    assert original.threshold is not None
    assert exported.threshold == original.threshold
    distance = exported.match(original.encode(images[0]), images[1]).distance
    assert distance == pytest.approx(original.match(*images).distance, abs=1e-4)
