import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.conftest import measure_seconds
from osiriskit import KernelBank, Points
from osiriskit.deep.models.backbone import Backbone
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.deep.preparation import Preprocessing
from osiriskit.deep.train.loop import BatchSampler, TrainingModule
from osiriskit.deep.train.presets import PRESETS
from osiriskit.learn.kernels import triplet_loss
from osiriskit.learn.kernels.layer import KernelLayer
from osiriskit.learn.kernels.strip_dataset import StripDataset


def test_kernel_training_step_speed(measure, record_note):
    """The baseline convolves entire strips, and embeds each anchor's 64 negatives separately."""
    rng, kernels, (rows, columns) = (
        np.random.default_rng(0),
        KernelBank.load().kernels,
        Points.load().positions.T,
    )
    images = rng.integers(0, 256, (3000, 64, 512), np.uint8)
    strips = StripDataset(images, images > 50, np.arange(300) * 10, np.full(300, 10))
    layer = KernelLayer(kernels, Points.load(), "wrap", has_unit_norm=False)
    elapsed_seconds = measure(
        lambda: triplet_loss.compute_training_loss(layer, strips, rng).backward(), rounds=30
    )
    layers = [
        torch.nn.Conv2d(1, 2, kernel.shape, padding="same", padding_mode="circular", bias=False)
        for kernel in kernels[::2]
    ]

    def embed_strips(indices):
        inputs = torch.from_numpy(images[indices])[:, None] / 255
        features = torch.cat([convolution(inputs) for convolution in layers], 1).sigmoid()[
            ..., rows, columns
        ]
        return features, torch.from_numpy(strips.masks[indices][:, None, rows, columns]).float()

    def run_baseline_step():
        eye_ids = rng.permutation(300)
        pairs, negatives = strips.sample_indices(rng, eye_ids[:64], 2), []
        anchors, anchor_masks = embed_strips(pairs[:, 0])
        for anchor, mask in zip(anchors.detach(), anchor_masks, strict=True):
            candidates = strips.sample_indices(rng, rng.permutation(eye_ids[64:])[:64], 1)[:, 0]
            with torch.no_grad():
                features, masks = embed_strips(candidates)
            negatives.append(
                candidates[
                    triplet_loss.compute_masked_distance(anchor, features, mask * masks).argmin()
                ]
            )
        positive_distances, negative_distances = (
            triplet_loss.compute_masked_distance(anchors, pair_features, anchor_masks * pair_masks)
            for pair_features, pair_masks in map(embed_strips, (pairs[:, 1], negatives))
        )
        functional.softplus(positive_distances - negative_distances).mean().backward()

    baseline_seconds = measure_seconds(run_baseline_step, 2)
    record_note(
        f"{1e3 * elapsed_seconds:.1f} ms, against {baseline_seconds:.1f} s:"
        f" {baseline_seconds / elapsed_seconds:.0f}x"
    )


@pytest.mark.parametrize(("preset", "batch_size"), [("small", 64), ("paper", 16)])
def test_deep_training_step_data_fraction(preset, batch_size, measure, record_note):
    config, rng = (
        PRESETS[preset].apply_overrides({"batch_size": batch_size}),
        np.random.default_rng(0),
    )
    sampler = BatchSampler(
        rng.integers(0, 256, (3000, 1, 112, 112), np.uint8), np.arange(3000) // 10, config, 0
    )
    model = EmbeddingModel(Backbone(config.architecture), config.architecture, Preprocessing(), "")
    training_module = TrainingModule(model, sampler).to(memory_format=torch.channels_last)

    def run_step():
        strips, _, labels = sampler.get_batch(0)
        training_module(strips, labels, None).backward()

    step_seconds = measure(run_step, rounds=5)
    record_note(
        f"{1e3 * step_seconds:.0f} ms for {batch_size} strips,"
        f" {measure_seconds(lambda: sampler.get_batch(0), 9) / step_seconds:.1%} of it on data"
    )
