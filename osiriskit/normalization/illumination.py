"""Normalize illumination, so that the bits depend on texture and not on shading or occlusions."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.quality.texture import estimate_robust_deviation, measure_fine_detail

_SHADING_GRID_SIZE = (64, 16)  # columns and rows
_SHADING_PADDING_COLUMNS = 6
_LASH_THRESHOLD_DEVIATIONS = 2.7
_GLINT_THRESHOLD_DEVIATIONS = 5.0
_EROSION_KERNEL = np.ones((3, 3), np.uint8)
_CLIP_DEVIATIONS = 2.0
GRAY_LEVELS_PER_DEVIATION = 50
_MIN_IRIS_NEIGHBORHOOD_FRACTION = 0.7
MIN_TEXTURE_DEVIATION = 0.002  # a lower deviation is rounding error
# `measure_fine_detail` gives 1.4 for a sharp strip, and 0.3 for a blur of 6% of the radius.
_MIN_SHARP_DETAIL_RATIO = 1.2
_FULL_WHITENING_DETAIL_RATIO = 0.8
_SEVERE_BLUR_DETAIL_RATIO = 0.5


def normalize_illumination(intensities: Array, visible_mask: Array) -> tuple[Array, Array]:
    """Return uint8 texture centered on 128, and the mask of its reliable pixels.

    `intensities` is a float32 strip, and `visible_mask` its mask.
    """
    # Illumination is multiplicative, so it is subtracted in the log domain.
    log_intensities = np.log(intensities + 10)
    texture = log_intensities - _estimate_shading(log_intensities, visible_mask)
    deviation = estimate_robust_deviation(texture[::3, ::5], visible_mask[::3, ::5])
    if deviation < MIN_TEXTURE_DEVIATION:
        return np.full(intensities.shape, 128, np.uint8), np.zeros(intensities.shape, bool)
    inliers = cv2.inRange(
        texture, -_LASH_THRESHOLD_DEVIATIONS * deviation, _GLINT_THRESHOLD_DEVIATIONS * deviation
    )
    iris_mask = cv2.erode(inliers, _EROSION_KERNEL) & visible_mask
    texture = log_intensities - _estimate_shading(log_intensities, iris_mask)
    for _ in range(3):
        if (
            detail := measure_fine_detail(
                _downsample_by_three(texture * iris_mask), _downsample_by_three(iris_mask)
            )
        ) >= _MIN_SHARP_DETAIL_RATIO:
            break
        texture = _whiten_texture(texture, iris_mask, detail)
        deviation = estimate_robust_deviation(texture, iris_mask > 0) + 1e-6
    texture *= GRAY_LEVELS_PER_DEVIATION / deviation
    np.clip(
        texture,
        -_CLIP_DEVIATIONS * GRAY_LEVELS_PER_DEVIATION,
        _CLIP_DEVIATIONS * GRAY_LEVELS_PER_DEVIATION,
        out=texture,
    )
    # Kernels extend past the mask, and eyelids are alike in all eyes, so attenuate them to 0.
    texture *= cv2.boxFilter(
        cv2.erode(visible_mask.view(np.uint8), _EROSION_KERNEL), cv2.CV_32F, (5, 5)
    )
    height, width = intensities.shape
    window = width // 64 * 2 - 1 if width >= 64 else 1, height // 18 * 2 + 1
    support = cv2.blur(iris_mask * np.uint8(255), window)
    return cv2.convertScaleAbs(texture, beta=128), support > 255 * _MIN_IRIS_NEIGHBORHOOD_FRACTION


def _whiten_texture(texture: Array, iris_mask: Array, detail: float) -> Array:
    """Attenuate the low frequencies of a blurred `texture`, more strongly for less `detail`.

    Otherwise the rings and eyelids that all eyes share would make impostors match.
    """
    strength = min(
        1.0,
        (_MIN_SHARP_DETAIL_RATIO - detail)
        / (_MIN_SHARP_DETAIL_RATIO - _FULL_WHITENING_DETAIL_RATIO),
    )
    texture = texture - strength * _blur_within_mask(texture, iris_mask, (17, 1), 2)
    if detail < _SEVERE_BLUR_DETAIL_RATIO:
        texture -= 0.6 * _blur_within_mask(texture, iris_mask, (1, 25), 3)
        iris_mask[: len(iris_mask) // 8] = 0  # The blurred pupil extends over these rows.
    return texture


def _blur_within_mask(
    texture: Array, iris_mask: Array, size: tuple[int, int], sigma: float
) -> Array:
    margin = size[0] // 2
    stacked: Array = np.dstack([texture * iris_mask, iris_mask]).astype(np.float32)
    stacked = cv2.GaussianBlur(
        cv2.copyMakeBorder(stacked, 0, 0, margin, margin, cv2.BORDER_WRAP), size, sigma
    )
    return (stacked[..., 0] / (stacked[..., 1] + 1e-3))[:, margin : margin + texture.shape[1]]


def _downsample_by_three(image: Array) -> Array:
    return np.ascontiguousarray(
        cv2.blur(image, (3, 3))[1::3, 1::3] if min(image.shape) > 1 else image
    )


def _estimate_shading(log_intensities: Array, iris_mask: Array) -> Array:
    """Return the local mean of `log_intensities` over the pixels of `iris_mask`."""
    weights = iris_mask.astype(np.float32)
    cells = np.dstack(
        [
            cv2.resize(x, _SHADING_GRID_SIZE, interpolation=cv2.INTER_AREA)
            for x in (log_intensities * weights, weights)
        ]
    )
    sums, counts = cv2.mean(cells)[:2]
    cells = cv2.copyMakeBorder(
        cells, 0, 0, _SHADING_PADDING_COLUMNS, _SHADING_PADDING_COLUMNS, cv2.BORDER_WRAP
    )
    cells = cv2.GaussianBlur(cells, (9, 5), 1.5, None, 0.75)[
        :, _SHADING_PADDING_COLUMNS - 1 : 1 - _SHADING_PADDING_COLUMNS
    ]
    means = (cells[..., 0] + 1e-3 * sums / (counts + 1e-9)) / (cells[..., 1] + 1e-3)
    height, width = log_intensities.shape
    margin = round(width / _SHADING_GRID_SIZE[0])
    return cv2.resize(means, (width + 2 * margin, height))[:, margin : margin + width]
