"""Detect camera artifacts and sensor noise on an iris.

A pupil has no texture, so a watermark or fixed-pattern noise that shows on it lies on the iris too.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.quality.patch import IrisPatch, compute_fine_contrast
from osiriskit.quality.texture import MIN_MEDIAN_PIXEL_COUNT, compute_upper_median

# A blurred iris has a lower ratio of fine contrast to coarse contrast.
_MIN_SHARP_CONTRAST_RATIO = 0.335
# The artifact ratio is the pupil's fine contrast over the iris's.
_MIN_FAINT_ARTIFACT_RATIO = 0.55
_MIN_OVERLAY_ARTIFACT_RATIO = 0.7
_MIN_STRONG_ARTIFACT_RATIO = 0.8
_MAX_ARTIFACT_RATIO = 3.0  # only blurred glints give a higher one
_MIN_OVERLAY_SKEWNESS = 1.15
# The fine contrast of both the pupil and the iris, over the iris's intensity.
_MIN_NOISE_FRACTION = 0.018
_GLINT_MARGIN_PX = 3


class ArtifactLevel(IntEnum):
    """The severity of camera artifacts. Templates store these values."""

    NONE = 0
    BLUR = 1  # Blurred glints cover the pupil, so artifacts cannot be measured.
    FAINT = 2
    STRONG = 3
    OVERLAY = 4


class QualityFlags(NamedTuple):
    """An image is `noisy` if the noise on its pupil exceeds the contrast of most irises."""

    artifact_level: ArtifactLevel = ArtifactLevel.NONE
    noisy: bool = False


def measure_quality_flags(patch: IrisPatch, pattern: Array | None) -> QualityFlags:
    """Classify the artifacts and noise in `patch`. `pattern` is the result of `find_pattern`."""
    detail = patch.get_sorted_detail()
    if len(detail) < MIN_MEDIAN_PIXEL_COUNT:
        return QualityFlags()
    is_blurred = patch.compute_iris_median(
        patch.fine_contrast_map
    ) < _MIN_SHARP_CONTRAST_RATIO * compute_upper_median(np.abs(detail))
    intensities = patch.intensities if pattern is None else patch.intensities - pattern
    fine_contrast = (
        patch.fine_contrast_map if pattern is None else compute_fine_contrast(intensities)
    )
    pupil_contrast, iris_contrast = (
        compute_upper_median(
            fine_contrast[patch.compute_glint_free_pupil_mask(intensities, _GLINT_MARGIN_PX)]
        ),
        patch.compute_iris_median(fine_contrast),
    )
    artifact_ratio = pupil_contrast / (iris_contrast + 1e-3)
    noisy = artifact_ratio >= _MIN_FAINT_ARTIFACT_RATIO and min(
        pupil_contrast, iris_contrast
    ) > _MIN_NOISE_FRACTION * patch.compute_iris_median(intensities)
    if (
        pattern is not None
        and artifact_ratio > _MIN_OVERLAY_ARTIFACT_RATIO
        and compute_quantile_skewness(detail) > _MIN_OVERLAY_SKEWNESS
    ):
        return QualityFlags(ArtifactLevel.OVERLAY, noisy)
    if is_blurred or artifact_ratio > _MAX_ARTIFACT_RATIO:
        return QualityFlags(ArtifactLevel.BLUR, noisy)
    if artifact_ratio >= _MIN_FAINT_ARTIFACT_RATIO:
        return QualityFlags(
            ArtifactLevel.STRONG
            if artifact_ratio >= _MIN_STRONG_ARTIFACT_RATIO
            else ArtifactLevel.FAINT,
            noisy,
        )
    return QualityFlags()


def compute_quantile_skewness(detail: Array) -> float:
    """Return the ratio of the bright tail of sorted `detail` to its dark tail.

    Crypts and lashes are dark, and overlays are mostly bright.
    """
    low, middle, high = detail[np.array([7, 50, 93]) * len(detail) // 100]
    return float((high - middle) / (middle - low + 0.1))
