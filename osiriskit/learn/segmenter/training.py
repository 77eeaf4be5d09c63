"""Train the segmenter on synthetic eyes, or fine-tune it on a user's images and masks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from osiriskit._compute.progress import track_progress
from osiriskit.learn.device import make_autocast_context, select_device
from osiriskit.learn.muon import Muon
from osiriskit.learn.segmenter.examples import SegmenterExample, ViewKind, make_batch
from osiriskit.learn.segmenter.network import (
    SegmenterNetwork,
    export_segmenter,
    make_trainable_network,
)
from osiriskit.segmentation.network import CompiledSegmenterNetwork
from osiriskit.segmentation.views import InnerView, View

_BATCH_SIZE = 24
_LEARNING_RATE = 4e-3
_FINE_TUNING_LEARNING_RATE = 3e-4
# Views around the iris determine accuracy, so they get most steps. A shape means a full frame.
_VIEW_SCHEDULE: list[ViewKind] = [
    *(View, (48, 64), View, InnerView, View, (64, 64), View),
    *(View, (48, 64), View, InnerView, View, (64, 96), View),
]


def train_network(
    synthetic_examples: Sequence[SegmenterExample],
    step_count: int,
    *,
    user_examples: Sequence[SegmenterExample] = (),
    initial_network: CompiledSegmenterNetwork | None = None,
    seed: int = 0,
) -> bytes:
    """Return the content of an ONNX file after `step_count` training steps.

    Half of each batch comes from `user_examples`, if any. The synthetic half supervises the three
    maps separately, which masks of the visible iris cannot.
    """
    torch.manual_seed(seed)
    rng, device = np.random.default_rng(seed), select_device()
    network = make_trainable_network(initial_network) if initial_network else SegmenterNetwork()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer, peak_learning_rate = (
        Muon(network, network.get_hidden_layers(), 0.03),
        _FINE_TUNING_LEARNING_RATE if initial_network else _LEARNING_RATE,
    )
    for step in track_progress(range(step_count), step_count, "Training"):
        pools = [
            user_examples if user_examples and index % 2 else synthetic_examples
            for index in range(_BATCH_SIZE)
        ]
        batch_examples = [pool[int(rng.integers(len(pool)))] for pool in pools]
        inputs, targets, has_all_maps = (
            torch.from_numpy(array).to(device)
            for array in make_batch(rng, batch_examples, _VIEW_SCHEDULE[step % len(_VIEW_SCHEDULE)])
        )
        with make_autocast_context(device):
            cells = network(inputs)
        logits = functional.pixel_shuffle(cells[:, :12].float().contiguous(), 2)
        schedule_factor = min(1.0, (step + 1) / 100, 1.3 * (step_count - step) / step_count)
        optimizer.update_weights(
            compute_loss(logits, targets, has_all_maps), peak_learning_rate * schedule_factor
        )
    return export_segmenter(network)


def compute_loss(logits: Tensor, targets: Tensor, has_all_maps: Tensor) -> Tensor:
    """Return cross-entropy plus soft Dice. Without `has_all_maps`, only the visible iris counts."""
    probabilities, expected_maps = logits[has_all_maps].sigmoid(), targets[has_all_maps]
    loss = functional.binary_cross_entropy_with_logits(logits[has_all_maps], expected_maps) * 3
    squared_error = (probabilities - expected_maps).square().sum((2, 3))
    loss = (
        loss
        + (
            squared_error / ((probabilities.square() + expected_maps.square()).sum((2, 3)) + 8)
        ).mean()
    )
    if not has_all_maps.all():
        pupil, iris, opening = logits[~has_all_maps].sigmoid().unbind(1)
        visible_iris = (1 - pupil) * iris * opening
        loss = loss + functional.binary_cross_entropy(visible_iris, targets[~has_all_maps, 2]) * 3
    return loss
