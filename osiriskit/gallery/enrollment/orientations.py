"""Predict the iris code of a mirrored or upside-down image from the code of the original.

A rotation by 180 degrees shifts the columns by half the width. A reflection reverses them, and
also reverses each kernel: an odd kernel changes sign, and an oriented one becomes another kernel.
A linear model of that mapping is fitted to the encoder's codes of noise. It is nearly exact for
a bank that is closed under reflection, as `stock` and `dense` are, and approximate for any other.
"""

from functools import lru_cache

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.scheme import Scheme
from osiriskit.normalization.strip import Strip
from osiriskit.profile import Profile

ORIENTATIONS = ("upright", "rotated by 180 degrees", "flipped vertically", "mirrored")
_COLUMN_OFFSETS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -12, 12)
_TRAINING_COLUMN_COUNT = 2**14
_NOISE_BLUR_SIGMA_PX = 2.0
_RIDGE_PENALTY = 1e-3


def reorient_planes(planes: Array, profile: Profile) -> Array:
    """Return stacked `planes` in each of `ORIENTATIONS`, along a new second axis.

    Unless the profile has a kernel bank, the two reflections are omitted.
    """
    width = profile.scheme.points.shape[1]
    encoder = profile.known_encoder
    variants = []
    for packed_planes in planes:
        bits = np.unpackbits(packed_planes, -1, width, "little")
        unshifted_variants = [bits]
        if isinstance(encoder, Encoder):
            scores = _fit_reflection_weights(encoder, profile.scheme) @ _extract_features(bits[:-1])
            code = (scores > 0).reshape(bits[:-1].shape)
            unshifted_variants.append(np.concatenate([code, bits[-1:, :, ::-1]]))
        shifted_planes = [
            np.roll(variant, shift, -1)
            for variant in unshifted_variants
            for shift in (0, width // 2)
        ]
        variants.append(np.packbits(shifted_planes, -1, "little"))
    return np.stack(variants)


def _extract_features(code: Array) -> Array:
    """Return the reversed `code` as -1 and 1, with one row for each plane and column offset."""
    signs = code[..., ::-1].astype(np.float32) * 2 - 1
    shifted_planes = np.concatenate([np.roll(signs, offset, -1) for offset in _COLUMN_OFFSETS])
    return shifted_planes.reshape(len(shifted_planes), -1)


@lru_cache(8)
def _fit_reflection_weights(encoder: Encoder, scheme: Scheme) -> Array:
    """Return the ridge regression weights from `_extract_features` to a reversed strip's code."""
    rng = np.random.default_rng(0)
    shape = scheme.points.shape
    features, targets = [], []
    for _ in range(0, _TRAINING_COLUMN_COUNT, len(scheme.points.rows) * shape[1]):
        noise = cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), _NOISE_BLUR_SIGMA_PX)
        image = (128 + 32 * noise / noise.std()).clip(0, 255).astype(np.uint8)
        code, reflected_code = (
            encoder.encode(Strip(pixels, np.ones(shape, bool), scheme.normalizer)).code
            for pixels in (image, image[:, ::-1].copy())
        )
        features.append(_extract_features(code))
        targets.append(reflected_code.reshape(len(code), -1) * np.float32(2) - 1)
    inputs, outputs = np.hstack(features), np.hstack(targets)
    gram_matrix = inputs @ inputs.T + _RIDGE_PENALTY * inputs.shape[1] * np.eye(len(inputs))
    return np.linalg.solve(gram_matrix, inputs @ outputs.T).T.astype(np.float32)
