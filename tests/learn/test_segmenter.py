import numpy as np
import pytest
import torch

from osiriskit import IrisError, segment
from osiriskit.learn.segmenter.examples import make_network_input
from osiriskit.learn.segmenter.network import export_segmenter, make_trainable_network
from osiriskit.segmentation import NetworkSegmenter
from tests.helpers import render_image

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shape", [(96, 112), (32, 32), (48, 80)])
def test_compiled_segmenter_matches_the_torch_reference(shape):
    network = NetworkSegmenter().network
    image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    reference_network = make_trainable_network(network)
    with torch.no_grad():
        cells = reference_network(torch.tensor(make_network_input(image))[None])[0, :12]
    expected = torch.nn.functional.pixel_shuffle(cells, 2).numpy()
    assert np.allclose(network._compute_logits(image), expected, atol=1e-3)


def test_network_segmenter_accepts_a_missing_context_layer_but_not_truncation(tmp_path):
    network = make_trainable_network(NetworkSegmenter().network)
    model_bytes = export_segmenter(network)
    network.context = torch.nn.Identity()
    (tmp_path / "complete").write_bytes(model_bytes)
    (tmp_path / "no-context").write_bytes(export_segmenter(network))
    (tmp_path / "truncated").write_bytes(model_bytes[:9999])
    assert (
        NetworkSegmenter(tmp_path / "complete").network.digest == NetworkSegmenter().network.digest
    )
    assert (
        not NetworkSegmenter(tmp_path / "no-context").network.weights["context.conv.weight"].any()
    )
    with pytest.raises(IrisError, match="truncated: not a model"):
        NetworkSegmenter(tmp_path / "truncated")


def test_segmenter_train_creates_and_fine_tunes_a_model(cli, eyes, tmp_path):
    assert cli("segmenter", "train", "-o", "new.onnx", "--steps", 6).code == 0
    assert (
        NetworkSegmenter(tmp_path / "new.onnx").network.digest != NetworkSegmenter().network.digest
    )
    fine_tuning_arguments = "--images", eyes, "--masks", eyes / "truth", "--steps", 20
    assert cli("segmenter", "train", "-o", "tuned.onnx", *fine_tuning_arguments).code == 0
    fine_tuned_circle = segment(
        render_image(), NetworkSegmenter(tmp_path / "tuned.onnx")
    ).iris.circle
    assert fine_tuned_circle != segment(render_image()).iris.circle
    assert np.allclose(fine_tuned_circle, (160, 140, 90), atol=3)
    pair = eyes / "001_L_01.png", eyes / "001_L_02.png"
    assert cli("match", *pair, "--segmenter", "tuned.onnx").code == 0
    assert cli("match", *pair, "--segmenter", pair[0]).code == 2
