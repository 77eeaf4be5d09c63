import numpy as np
import pytest
import torch

from osiriskit import Gallery, IrisError, Pipeline, compare
from osiriskit.errors import MismatchError
from osiriskit.learn.normalizer.network import make_trainable_network
from osiriskit.normalization.network import (
    BUNDLED_MODEL_PATH,
    IRIS_SIZE_CLASSES,
    load_bundled_model,
)
from tests.helpers import REFERENCE, render_image, run_program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size_class", IRIS_SIZE_CLASSES)
def test_compiled_denoiser_matches_the_torch_reference(size_class):
    network = load_bundled_model().networks[size_class]
    features = np.random.default_rng(0).normal(size=(5, 32, 272)).astype(np.float32)
    with torch.no_grad():
        expected = make_trainable_network(network)(torch.tensor(features)[None])[0].numpy()
    assert np.allclose(network(features), expected, atol=1e-4)


def test_encode_does_not_import_torch(tmp_path):
    result = run_program(
        "print_imported_modules", "encode", REFERENCE / "images/a1.png", "-o", tmp_path
    )
    assert "1 encoded" in result.stdout
    assert "'torch'" not in result.stdout


def test_normalizer_train_is_deterministic_for_a_seed(cli, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        command = "normalizer", "train", "-o", f"{name}.npz", "--steps", 2, "--eyes", 3
        assert cli(*command, "--seed", seed).code == 0
    fingerprints = {
        name: Pipeline(normalizer=f"{name}.npz").encode(render_image()).fingerprint
        for name in "abc"
    }
    assert fingerprints["a"] == fingerprints["b"]
    assert fingerprints["a"] != fingerprints["c"]


def test_normalizer_train_fine_tunes_to_a_distinct_scheme(cli, eyes, tmp_path):
    assert cli("normalizer", "train", eyes, "-o", "n.npz", "--steps", 3, "--eyes", 3).code == 0
    assert (tmp_path / "n.npz").stat().st_mode & 0o077 == 0
    image_path, mate_path = eyes / "001_L_01.png", eyes / "001_L_02.png"
    fine_tuned_pipeline = Pipeline(normalizer="n.npz")
    assert fine_tuned_pipeline.match(image_path, mate_path).decision == "undecided"
    with pytest.raises(MismatchError):
        compare(fine_tuned_pipeline.encode(image_path), Pipeline().encode(mate_path))

    assert cli("evaluate", eyes, "-o", "report", "--normalizer", "n.npz").code == 0
    profile_arguments = "--profile", "report/profile.json", "--normalizer", "n.npz"
    assert cli("match", image_path, mate_path, *profile_arguments).code == 0
    assert (
        cli("gallery", "enroll", "g.db", image_path, "--subject", "ann", *profile_arguments).code
        == 0
    )
    with Gallery("g.db", normalizer="n.npz") as gallery:
        assert gallery.identify(mate_path).subject == "ann"
    result = cli("gallery", "identify", "g.db", mate_path)
    assert result.code in (2, 3)
    assert "--normalizer" in result.err


def test_pipeline_treats_the_bundled_file_as_the_default_normalizer():
    assert Pipeline(normalizer=BUNDLED_MODEL_PATH).threshold == Pipeline().threshold


def test_pipeline_rejects_a_truncated_normalizer_file(tmp_path):
    (tmp_path / "truncated.npz").write_bytes(BUNDLED_MODEL_PATH.read_bytes()[:5000])
    with pytest.raises(IrisError, match=r"truncated\.npz"):
        Pipeline(normalizer=tmp_path / "truncated.npz")
