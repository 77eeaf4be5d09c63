"""With --json, the commands that write a model or embeddings print one JSON value."""

import pytest

from tests.helpers import REFERENCE, STORED

pytestmark = pytest.mark.slow


def test_deep_export_prints_the_difference(cli):
    result = cli("deep", "export", STORED / "2-model.safetensors", "-o", "m.onnx", "--json")
    assert 0 <= result.json["difference"] < 1e-3


def test_deep_embed_prints_the_failures(cli, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"text")
    paths, model = (REFERENCE / "images/a1.png", "bad.png"), STORED / "2-model.onnx"
    result = cli("deep", "embed", *paths, "--model", model, "-o", "e.npz", "--json")
    assert result.code == 3
    assert [failure["path"] for failure in result.json["failures"]] == ["bad.png"]


def test_normalizer_train_prints_the_failures(cli):
    result = cli("normalizer", "train", "-o", "n.npz", "--steps", 1, "--eyes", 2, "--json")
    assert result.json == {"failed": 0, "failures": []}


def test_deep_demo_prints_the_metrics(cli):
    result = cli("deep", "demo", "--subjects", 4, "--steps", 1, "-j", 1, "--json")
    assert list(result.json["runs"]) == ["high", "low", "transfer", "transfer against high"]
