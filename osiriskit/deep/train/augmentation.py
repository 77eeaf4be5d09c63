"""RandAugment (Cubuk et al.) for grayscale strips, and iris-specific augmentations."""

from collections.abc import Callable

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.deep.preparation import NEUTRAL_INTENSITY

OPERATIONS_PER_IMAGE = 2
MAGNITUDE_LEVEL = 9
_MAGNITUDE_LEVEL_COUNT = 30
_INTENSITIES = np.arange(256, dtype=np.float32)


def apply_rand_augment(rng: np.random.Generator, image: Array) -> Array:
    """Apply N = 2 of RandAugment's 14 operations to `image`, at magnitude M = 9 of 30."""
    for signed_index in rng.integers(2 * len(_OPERATIONS), size=OPERATIONS_PER_IMAGE).tolist():
        image = _OPERATIONS[signed_index // 2](
            image, MAGNITUDE_LEVEL / _MAGNITUDE_LEVEL_COUNT * (1 if signed_index % 2 else -1)
        )
    return image


def apply_iris_augmentation(rng: np.random.Generator, image: Array) -> Array:
    """Apply a random rotation, pupil and iris boundary errors, and eyelid occlusion to `image`."""
    side_px = len(image)
    shift_px, inner_offset_px, outer_offset_px = rng.normal(0, (2 * side_px / 360, 1.5, 4)).tolist()
    image = _warp_affine(
        image,
        1,
        0,
        shift_px,
        0,
        1 + (outer_offset_px - inner_offset_px) / side_px,
        inner_offset_px,
        border_mode=cv2.BORDER_WRAP,
    )
    for eyelid_position in 0.25, 0.75:
        occlusion_draw, position_draw, width_draw, height_fraction = rng.random(4).tolist()
        if occlusion_draw < 0.5:
            center = int(side_px * (eyelid_position + 0.16 * (position_draw - 0.5))), side_px
            axes = int(side_px * (0.08 + 0.14 * width_draw)), int(side_px * height_fraction)
            cv2.ellipse(image, center, axes, 0, 0, 360, NEUTRAL_INTENSITY, -1)
    return image


def make_class_variant(image: Array, variant: int) -> Array:
    """Return `image` as another class. Bit 0 of `variant` mirrors it, and bit 1 inverts it."""
    image = cv2.flip(image, 1) if variant & 1 else image
    return cv2.bitwise_not(image) if variant & 2 else image


def _warp_affine(
    image: Array, *coefficients: float, border_mode: int = cv2.BORDER_CONSTANT
) -> Array:
    return cv2.warpAffine(
        image,
        np.reshape(coefficients, (2, 3)),
        image.shape[::-1],
        borderMode=border_mode,
        borderValue=NEUTRAL_INTENSITY,
    )


def _rotate_image(image: Array, strength: float) -> Array:
    center = (len(image) - 1) / 2
    return _warp_affine(image, *cv2.getRotationMatrix2D((center, center), 30 * strength, 1).ravel())


def _apply_lookup_table(image: Array, lookup_table: Array) -> Array:
    return cv2.LUT(image, lookup_table.clip(0, 255).astype(np.uint8))


def _adjust_contrast(image: Array, strength: float) -> Array:
    mean = cv2.mean(image)[0]
    return _apply_lookup_table(image, mean + (_INTENSITIES - mean) * (1 + 0.9 * strength))


_OPERATIONS: list[Callable[[Array, float], Array]] = [
    lambda image, _: image,
    lambda image, _: image,  # color adjustment, which has no effect on grayscale
    lambda image, strength: _warp_affine(image, 1, 0.3 * strength, 0, 0, 1, 0),
    lambda image, strength: _warp_affine(image, 1, 0, 0, 0.3 * strength, 1, 0),
    lambda image, strength: _warp_affine(image, 1, 0, 0.45 * strength * len(image), 0, 1, 0),
    lambda image, strength: _warp_affine(image, 1, 0, 0, 0, 1, 0.45 * strength * len(image)),
    _rotate_image,
    lambda image, strength: _apply_lookup_table(image, _INTENSITIES * (1 + 0.9 * strength)),
    _adjust_contrast,
    lambda image, strength: cv2.addWeighted(
        image, 1 + 0.9 * strength, cv2.blur(image, (3, 3)), -0.9 * strength, 0
    ),
    lambda image, strength: image & np.uint8(256 - 2 ** round(4 * abs(strength))),
    lambda image, strength: _apply_lookup_table(
        image, np.where(255 * (1 - abs(strength)) > _INTENSITIES, _INTENSITIES, 255 - _INTENSITIES)
    ),
    lambda image, _: cv2.normalize(image, np.empty_like(image), 0, 255, cv2.NORM_MINMAX),
    lambda image, _: cv2.equalizeHist(image),
]
