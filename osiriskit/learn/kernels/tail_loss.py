"""A loss on the overlap between the tails of the genuine and impostor score distributions."""

import cv2
import numpy as np
import torch
from torch import Tensor

from osiriskit.arrays import Array
from osiriskit.learn.kernels.layer import KernelLayer
from osiriskit.learn.kernels.strip_dataset import StripDataset

_BATCH_EYE_COUNT = 32
_IMAGES_PER_EYE = 4
_SOFT_BIT_GAIN = 2.0
_MARGIN_DEVIATIONS = 6.0  # standard deviations of the impostor scores
_MARGIN_SOFTNESS_DEVIATIONS = 0.7
_DEGRADED_FRACTION = 0.6
_WARP_GRID_SHAPE = 3, 12
_WARP_SIGMAS_PX = 2.5, 1.5  # along columns and rows


def compute_validation_loss(
    layer: KernelLayer, strips: StripDataset, rng: np.random.Generator
) -> Tensor:
    return torch.stack([compute_training_loss(layer, strips, rng, 0) for _ in range(4)]).mean()


def compute_training_loss(
    layer: KernelLayer,
    strips: StripDataset,
    rng: np.random.Generator,
    degraded_fraction: float = _DEGRADED_FRACTION,
) -> Tensor:
    """Return the smoothed fraction of genuine pairs within the margin of the batch's impostor mean.

    Correlated bits widen the impostor distribution, so the loss also decorrelates the kernels.
    """
    eye_ids = rng.permutation(len(strips.image_counts))[:_BATCH_EYE_COUNT]
    image_indices = strips.sample_indices(rng, eye_ids, _IMAGES_PER_EYE).ravel()
    # Shift the points randomly in each batch, so that training covers every column.
    images, shift = strips.images[image_indices], int(rng.integers(strips.images.shape[2]))
    for index in np.flatnonzero(rng.random(len(images)) < degraded_fraction):
        images[index] = _degrade_strip(rng, images[index])
    scores = _compute_soft_scores(
        layer(layer.extract_windows(images, shift)),
        layer.sample_masks(strips.masks, image_indices, shift),
    )
    labels = np.repeat(eye_ids, _IMAGES_PER_EYE)
    is_same_eye = torch.from_numpy(labels[:, None] == labels).to(scores.device)
    is_unique_pair = torch.from_numpy(image_indices[:, None] < image_indices).to(scores.device)
    genuine_scores, impostor_scores = (
        scores[is_same_eye & is_unique_pair],
        scores[~is_same_eye & is_unique_pair],
    )
    z_scores = (genuine_scores - impostor_scores.mean()) / (impostor_scores.std() + 1e-6)
    return torch.sigmoid((_MARGIN_DEVIATIONS - z_scores) / _MARGIN_SOFTNESS_DEVIATIONS).mean()


def _compute_soft_scores(responses: Tensor, masks: Tensor) -> Tensor:
    """Return the pairwise agreement of the soft bits of `responses`, scaled by mask overlap."""
    power = (responses.square() * masks).sum(2, keepdim=True) / (masks.sum(2, keepdim=True) + 1)
    bits = (torch.tanh(_SOFT_BIT_GAIN * responses * (power + 1e-6).rsqrt()) * masks).flatten(1)
    overlap = masks[:, 0] @ masks[:, 0].T / masks.shape[2]
    return bits @ bits.T / overlap.clamp(min=0.1) * (0.6 + overlap).sqrt()


def _degrade_strip(rng: np.random.Generator, image: Array) -> Array:
    """Apply an elastic warp, a radial stretch and a Gaussian blur to `image`."""
    height, width = image.shape
    coordinate_maps: list[Array] = [
        coordinates
        + cv2.resize(rng.normal(0, sigma, _WARP_GRID_SHAPE).astype(np.float32), (width, height))
        for coordinates, sigma in zip(
            np.indices(image.shape, np.float32)[::-1], _WARP_SIGMAS_PX, strict=True
        )
    ]
    image = cv2.remap(
        image, coordinate_maps[0], coordinate_maps[1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    inner_offset, outer_offset = rng.normal(0, [0.02, 0.06])
    warped_image = cv2.warpAffine(
        image,
        np.array([[1, 0, 0], [0, 1 + outer_offset - inner_offset, inner_offset * height]]),
        (width, height),
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.GaussianBlur(warped_image, (0, 0), rng.uniform(0.3, 1.8))
