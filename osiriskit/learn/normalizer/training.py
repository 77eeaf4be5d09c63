"""Train the denoiser on synthetic eyes, or fine-tune it on a user's labeled images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from osiriskit._compute.progress import track_progress
from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.gabor import make_dense_bank, make_stock_bank
from osiriskit.learn.device import make_autocast_context
from osiriskit.learn.muon import Muon
from osiriskit.learn.normalizer.examples import NormalizerExample, make_batch
from osiriskit.learn.normalizer.loss import MatchingLoss, apply_network_output
from osiriskit.learn.normalizer.network import (
    DenoiserNetwork,
    make_trainable_network,
    serialize_networks,
)
from osiriskit.normalization.illumination import GRAY_LEVELS_PER_DEVIATION
from osiriskit.normalization.network import IRIS_SIZE_CLASSES, NormalizerModel
from osiriskit.normalization.small_iris import SMALL_IRIS_RADIUS_PIXELS
from osiriskit.synthetic.faults import Camera

_BATCH_EYE_COUNT = 10  # with two captures each
_LEARNING_RATE = 3e-3
_FINE_TUNING_LEARNING_RATE = 5e-4
_SMALL_IRIS_STEP_FRACTION = 0.3
_FAULTY_CAMERA_FRACTIONS = {"large": 0.55, "small": 0.3}


def train_networks(
    synthetic_examples: Sequence[Sequence[NormalizerExample]],
    step_count: int,
    *,
    user_examples: Sequence[NormalizerExample] = (),
    initial_model: NormalizerModel | None = None,
    seed: int = 0,
) -> bytes:
    """Return the content of a model file after `step_count` training steps.

    `synthetic_examples` holds the captures of each eye. Half of the batches come from
    `user_examples`, if any.
    """
    torch.manual_seed(seed)
    networks = {
        size_class: make_trainable_network(initial_model.networks[size_class])
        if initial_model
        else DenoiserNetwork()
        for size_class in IRIS_SIZE_CLASSES
    }
    examples_by_eye, small_step_count = (
        _group_by_eye(user_examples) if user_examples else [],
        int(_SMALL_IRIS_STEP_FRACTION * step_count),
    )
    for size_class, class_step_count in (
        ("small", small_step_count),
        ("large", step_count - small_step_count),
    ):
        eligible_examples = [
            captures
            for captures in examples_by_eye
            if size_class == "small" or all(map(_is_large, captures))
        ]
        pools = (
            [synthetic_examples, eligible_examples]
            if len(eligible_examples) > 1
            else [synthetic_examples]
        )
        _fit_network(
            networks[size_class],
            size_class,
            pools,
            class_step_count,
            _FINE_TUNING_LEARNING_RATE if initial_model else _LEARNING_RATE,
            seed,
        )
    return serialize_networks(networks)


def _fit_network(
    network: DenoiserNetwork,
    size_class: str,
    pools: Sequence[Sequence[Sequence[NormalizerExample]]],
    step_count: int,
    peak_learning_rate: float,
    seed: int,
) -> None:
    """Train `network` in place, on irises of `size_class`."""
    rng = np.random.default_rng(seed)
    network.to(memory_format=torch.channels_last)
    optimizer = Muon(network, network.get_hidden_layers(), 0.02)
    loss_functions = (
        MatchingLoss(make_stock_bank(), range(6, 49, 6), 0.028),
        MatchingLoss(make_dense_bank(), range(5, 60, 6), 0.025),
    )
    for step in track_progress(range(step_count), step_count, f"Training ({size_class} irises)"):
        # One camera per batch: the network must separate impostors that share its artifacts.
        pool = pools[int(rng.integers(len(pools)))]
        camera = Camera.sample_random(
            rng,
            _sample_iris_radius(rng, size_class),
            rng.random() < _FAULTY_CAMERA_FRACTIONS[size_class],
        )
        examples_by_eye = [
            pool[index] for index in rng.permutation(len(pool))[:_BATCH_EYE_COUNT].tolist()
        ]
        denoiser_inputs, reference_strips = make_batch(examples_by_eye, camera, rng)
        features, texture, visibility_masks = _stack_columns(
            denoiser_input[:3] for denoiser_input in denoiser_inputs
        )
        reference_images, reference_masks = _stack_columns(
            (strip.image, strip.mask) for strip in reference_strips
        )
        input_strips, reference_images = (
            (images - 128) / GRAY_LEVELS_PER_DEVIATION for images in (texture, reference_images)
        )
        with make_autocast_context(features.device):
            cells = network(features.contiguous(memory_format=torch.channels_last))
        loss = loss_functions[step % 2](
            *apply_network_output(cells, input_strips),
            input_strips,
            visibility_masks,
            (reference_images, reference_masks),
            int(rng.integers(-3, 4)),
        )
        optimizer.update_weights(
            loss, peak_learning_rate * min(1.0, (step + 1) / 50, 1.5 * (1 - step / step_count))
        )


def _sample_iris_radius(rng: np.random.Generator, size_class: str) -> float:
    """Return a radius in `size_class`, with a margin so that no capture leaves the class."""
    if size_class == "small":
        return float(6.5 * (0.9 * SMALL_IRIS_RADIUS_PIXELS / 6.5) ** rng.random())
    return (
        rng.uniform(1.12 * SMALL_IRIS_RADIUS_PIXELS, 45)
        if rng.random() < 0.12
        else rng.uniform(45, 105)
    )


def _is_large(example: NormalizerExample) -> bool:
    return example.segmentation.iris.circle.radius > 1.1 * SMALL_IRIS_RADIUS_PIXELS


def _stack_columns(rows: Iterable[Sequence[Array]]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.stack(column)).float() for column in zip(*rows, strict=True)]


def _group_by_eye(examples: Sequence[NormalizerExample]) -> list[list[NormalizerExample]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.eye_id].append(example)
    examples_by_eye = [group for group in groups.values() if len(group) > 1]
    if len(examples_by_eye) < 2:
        raise InvalidInputError(
            "the dataset must have at least 2 eyes with 2 or more images each, got"
            f" {len(examples_by_eye)}"
        )
    return examples_by_eye
