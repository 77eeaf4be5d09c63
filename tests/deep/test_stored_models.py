"""Models of released versions keep their ids, their embeddings and their metadata keys.

1-model-outputs.npz holds the released outputs of 1-model.safetensors: the embeddings of the
images a1, a2 and b1, and the segmentation and the strip of a1.
"""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from osiriskit import Pipeline, Segmentation, Template
from osiriskit.datasets import Sample
from osiriskit.deep import load_model
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.deep.models.export import export_model
from osiriskit.deep.models.subject_set import compute_subject_digest
from osiriskit.deep.preparation import unroll
from osiriskit.geometry import Contour
from tests.helpers import REFERENCE, STORED

IMAGES = [REFERENCE / f"images/{name}.png" for name in ("a1", "a2", "b1")]
SUFFIXES = ["onnx", pytest.param("safetensors", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def stored_outputs():
    return dict(np.load(STORED / "1-model-outputs.npz"))


@pytest.fixture(scope="module")
def stored_segmentation(stored_outputs):
    pupil, iris = (
        Contour(stored_outputs[key], stored_outputs[f"{key}_angles"]) for key in ("pupil", "iris")
    )
    return Segmentation(pupil, iris, stored_outputs["mask"])


@pytest.fixture(scope="module")
def exported_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export_model(STORED / "2-model.safetensors", path)
    return path


@pytest.mark.parametrize(
    ("name", "expected_id", "stored_normalizer", "expected_fingerprint"),
    [
        ("1-model.onnx", "arcface:8e39272e1d15ed48", "smooth-1", "9c74052da7a312b7"),
        ("1-model.safetensors", "arcface:a521f630daf64cf3", "smooth-1", "7abbec8bf48916c5"),
        ("2-model.onnx", "arcface:1b6dad04e07b3119", "restored-1", "26e01c0ef9d47aac"),
        ("2-model.safetensors", "arcface:1b6dad04e07b3119", "restored-1", "26e01c0ef9d47aac"),
    ],
)
def test_load_model_keeps_the_pinned_id(name, expected_id, stored_normalizer, expected_fingerprint):
    scheme = load_model(STORED / name).scheme
    assert scheme.encoder == expected_id
    stored_scheme = replace(scheme, normalizer=stored_normalizer)
    assert stored_scheme.fingerprint == expected_fingerprint
    assert stored_scheme.latest == scheme


def test_normalizer_keeps_the_pinned_id():
    scheme = Pipeline(normalizer=STORED / "2-normalizer.npz").profile.scheme
    assert scheme.normalizer == "restored-2:2bbdf38887bbccd2"


@pytest.mark.slow
def test_export_writes_the_pinned_metadata_keys(exported_path):
    actual, expected = (
        json.loads(onnx.load(path).metadata_props[0].value)
        for path in (exported_path, STORED / "2-model.onnx")
    )
    assert list(actual.pop("trained_on")) == ["images", "subjects"]
    assert list(actual.pop("thresholds")) == [*expected.pop("thresholds"), "subjects"]
    assert actual == expected


def test_unroll_reproduces_the_stored_strip(stored_outputs, stored_segmentation):
    strip = unroll(Pipeline(segmenter=lambda _: stored_segmentation), IMAGES[0], even=True)
    assert np.abs(strip.astype(int) - stored_outputs["strip"]).max() <= 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_encode_reproduces_the_stored_embedding(suffix, stored_outputs, stored_segmentation):
    profile = load_model(STORED / f"1-model.{suffix}")
    template = Pipeline(profile, segmenter=lambda _: stored_segmentation).encode(IMAGES[0])
    assert template.planes @ stored_outputs["embeddings"][0] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_match_accepts_only_mates_of_a_stored_embedding(suffix, stored_outputs):
    pipeline = Pipeline(load_model(STORED / f"1-model.{suffix}"), fmr=0.04)
    reference = Template(pipeline.profile.scheme, stored_outputs["embeddings"][0])
    decisions = [pipeline.match(image, reference).decision for image in IMAGES]
    assert decisions == ["match", "match", "no match"]


@pytest.mark.slow
@pytest.mark.parametrize(("by_id", "expected"), [(True, 8), (False, 0)])
def test_exported_model_finds_the_training_subjects(exported_path, by_id, expected):
    samples = [Sample(Path("absent.png"), "absent.png", f"{index:03}") for index in range(1, 40)]
    original = load_model(STORED / "2-model.safetensors").encoder
    exported = pickle.loads(pickle.dumps(load_model(exported_path).encoder))
    subjects = exported.find_training_subjects(samples, by_id=by_id)
    assert len(subjects) == expected
    assert subjects == original.find_training_subjects(samples, by_id=by_id)


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_evaluate_excludes_the_training_subjects(cli, eyes, exported_path, is_exported):
    model = exported_path if is_exported else STORED / "2-model.safetensors"
    digests = EmbeddingModel.from_file(
        STORED / "2-model.safetensors"
    ).training_subjects.subject_digests
    expected = sum(compute_subject_digest(f"{index:03}") not in digests for index in range(1, 13))
    command = "evaluate", eyes, "-o", "report", "--model", model, "--json", "--no-images"
    assert 0 < expected < 12
    assert cli(*command).json["subjects"] == expected
    assert cli(*command, "--other-people").json["subjects"] == 12


def test_find_training_subjects_warns_if_the_export_lacks_them(caplog):
    encoder = load_model(STORED / "2-model.onnx").encoder
    assert encoder.find_training_subjects([], by_id=True) == set()
    assert "Export it again" in caplog.text
