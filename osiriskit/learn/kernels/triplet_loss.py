"""The paper's loss: soft-margin triplets with batch-hard negatives."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from osiriskit.arrays import Array
from osiriskit.learn.kernels.layer import KernelLayer
from osiriskit.learn.kernels.strip_dataset import StripDataset

_MAX_BATCH_SIZE = 64
_NEGATIVE_POOL_BATCH_COUNT = 2  # the size of a step's pool of negatives, in batches
_VALIDATION_TRIPLET_COUNT = 512


def get_batch_size(eye_count: int) -> int:
    return min(_MAX_BATCH_SIZE, eye_count // 2)


def compute_masked_distance(
    probe_features: Tensor, reference_features: Tensor, masks: Tensor
) -> Tensor:
    """Return the mean absolute difference over `(kernels, points)`, where `masks` is 1."""
    valid_counts = masks.sum((-2, -1)) * probe_features.shape[-2]
    return ((probe_features - reference_features).abs() * masks).sum((-2, -1)) / valid_counts.clamp(
        min=1
    )


def compute_triplet_loss(layer: KernelLayer, strips: StripDataset, triplets: Array) -> Tensor:
    """Return the mean of log(1 + exp(d_ap - d_an)) over `triplets`, `(n, 3)` image indices."""
    features, masks = (
        tensor.unflatten(0, (3, -1))
        for tensor in _compute_features(layer, strips, triplets.T.ravel())
    )
    positive_distances, negative_distances = compute_masked_distance(
        features[0], features[1:], masks[0] * masks[1:]
    )
    return functional.softplus(positive_distances - negative_distances).mean()


def mine_triplets(layer: KernelLayer, strips: StripDataset, rng: np.random.Generator) -> Array:
    """Return triplets of B distinct eyes. Each negative is the nearest of B images of other eyes.

    All anchors sample their candidates from one random pool, which is encoded once. The candidates
    of an anchor have the same distribution as a sample from the entire dataset.
    """
    batch_size, eye_ids = (
        get_batch_size(len(strips.image_counts)),
        rng.permutation(len(strips.image_counts)),
    )
    pairs = strips.sample_indices(rng, eye_ids[:batch_size], 2)
    pool_indices = strips.sample_indices(
        rng, eye_ids[batch_size : batch_size + _NEGATIVE_POOL_BATCH_COUNT * batch_size], 1
    )[:, 0]
    candidate_indices = rng.random((batch_size, len(pool_indices))).argsort(axis=1)[:, :batch_size]
    with torch.no_grad():
        features, masks = _compute_features(
            layer, strips, np.concatenate([pairs[:, 0], pool_indices])
        )
        distances = _compute_distance_matrix(
            features[:batch_size], masks[:batch_size], features[batch_size:], masks[batch_size:]
        )
    nearest_indices = np.take_along_axis(distances.cpu().numpy(), candidate_indices, axis=1).argmin(
        axis=1
    )
    return np.column_stack(
        [pairs, pool_indices[candidate_indices[np.arange(batch_size), nearest_indices]]]
    )


def compute_training_loss(
    layer: KernelLayer, strips: StripDataset, rng: np.random.Generator
) -> Tensor:
    return compute_triplet_loss(layer, strips, mine_triplets(layer, strips, rng))


def compute_validation_loss(
    layer: KernelLayer, strips: StripDataset, rng: np.random.Generator
) -> Tensor:
    """Return the triplet loss of random triplets from `strips`."""
    eye_count = len(strips.image_counts)
    eye_ids = rng.integers(eye_count, size=_VALIDATION_TRIPLET_COUNT)
    negative_eye_ids = (eye_ids + rng.integers(1, eye_count, len(eye_ids))) % eye_count
    triplets = np.hstack(
        [strips.sample_indices(rng, eye_ids, 2), strips.sample_indices(rng, negative_eye_ids, 1)]
    )
    return compute_triplet_loss(layer, strips, triplets)


def _compute_features(
    layer: KernelLayer, strips: StripDataset, image_indices: Array
) -> tuple[Tensor, Tensor]:
    return layer(layer.extract_windows(strips.images[image_indices])).sigmoid(), layer.sample_masks(
        strips.masks, image_indices
    )


def _compute_distance_matrix(
    probe_features: Tensor, probe_masks: Tensor, reference_features: Tensor, reference_masks: Tensor
) -> Tensor:
    """Return all pairwise masked distances, without allocating the pairwise differences."""
    a, b = probe_features * probe_masks, reference_features * reference_masks
    a_mask, b_mask = probe_masks[:, 0], reference_masks[:, 0]
    # |a - b| = a + b - 2 min(a, b). Features are positive, so min is 0 if either is masked.
    minimum_sums = torch.stack([torch.minimum(row, b.flatten(1)).sum(1) for row in a.flatten(1)])
    difference_sums = a.sum(1) @ b_mask.T + a_mask @ b.sum(1).T - 2 * minimum_sums
    valid_counts = a_mask @ b_mask.T * probe_features.shape[1]
    return torch.where(valid_counts > 0, difference_sums / valid_counts, 1)
