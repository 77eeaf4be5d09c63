"""The `osiris` profile's mask, which excludes everything but iris texture."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Crop, Segmentation
from osiriskit.quality.artifacts import compute_quantile_skewness
from osiriskit.quality.patch import IrisPatch
from osiriskit.quality.patterns import find_pattern
from osiriskit.quality.texture import measure_fine_detail

_LID_MARGIN_RADII = 0.03
_OUTLIER_DEVIATIONS = 2.35
_MIN_DETAIL_RATIO = 0.7  # as after a blur of about 4% of the radius
_SATURATED_GRAY_LEVEL = 254
_CONSTANT_WINDOW_RADII = 0.1
_MAX_CONSTANT_FRACTION = 0.2
_MIN_OVERLAY_SKEWNESS = 1.4  # an iris has about 1 or less
_MIN_OVERLAY_PERIODIC_FRACTION = 0.18  # a bright iris reaches half of this


def compute_strict_mask(image: Array, segmentation: Segmentation) -> Array:
    """Return a mask without lids, lashes or glare, which OSIRIS's encoder and matcher ignore."""
    iris, strict_mask = segmentation.iris.circle, np.zeros(image.shape, bool)
    if (patch := IrisPatch.from_segmentation(image, segmentation)) and (
        patch.is_concentric() or _is_overlaid(patch)
    ):
        return strict_mask
    left, top, width, height = cv2.boundingRect(segmentation.iris.points.astype(np.float32))
    box = np.s_[max(top, 0) : max(top + height, 1), max(left, 0) : max(left + width, 1)]
    pixels, mask = image[box], segmentation.mask[box].view(np.uint8)
    if not mask.any():
        return strict_mask
    mean, deviation = (float(v[0, 0]) for v in cv2.meanStdDev(pixels, mask=mask))
    tolerance = _OUTLIER_DEVIATIONS * deviation + 1
    inliers = cv2.inRange(
        pixels, max(mean - tolerance, 1), min(mean + tolerance, _SATURATED_GRAY_LEVEL - 1)
    )
    window = np.ones((2 * round(_CONSTANT_WINDOW_RADII * iris.radius / 2) + 3,) * 2, np.uint8)
    has_texture = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, window) > 0
    candidate_mask = (mask > 0) & (inliers > 0)
    if np.count_nonzero(candidate_mask & ~has_texture) > _MAX_CONSTANT_FRACTION * np.count_nonzero(
        candidate_mask
    ):
        # A mostly constant iris has few edges, which would cause false matches.
        return strict_mask
    # Erode the mask at the lids. The pupil is filled first, so that its border is not eroded.
    x, y, radius = segmentation.pupil.circle
    center = round(x) - box[1].start, round(y) - box[0].start
    filled = cv2.circle(mask.copy(), center, round(1.08 * radius + 1), 1, -1)
    lid_free_mask: Array = cv2.erode(
        filled, np.ones((2 * round(_LID_MARGIN_RADII * iris.radius) + 1, 1), np.uint8)
    )
    strict_mask[box] = (lid_free_mask > 0) & candidate_mask & has_texture
    return strict_mask


def is_severely_blurred(image: Array, segmentation: Segmentation) -> bool:
    """Return whether the iris is so blurred that impostors would match by OSIRIS's score."""
    x, y, radius = segmentation.iris.circle
    view = Crop.from_center(x, y, radius / 32, (64, 64))
    log_intensities = np.log(view.extract_pixels(image) + np.float32(10))
    iris_mask = cv2.erode(
        view.extract_pixels(segmentation.mask.view(np.uint8)), np.ones((3, 3), np.uint8)
    )
    return (
        measure_fine_detail(
            log_intensities - cv2.GaussianBlur(log_intensities, (9, 9), 2), iris_mask
        )
        < _MIN_DETAIL_RATIO
    )


def _is_overlaid(patch: IrisPatch) -> bool:
    """Return whether bright periodic strokes, as of a watermark, dominate the iris's detail."""
    if len(detail := patch.get_sorted_detail()) < 70:
        return False
    if (
        compute_quantile_skewness(detail) <= _MIN_OVERLAY_SKEWNESS
        or (pattern := find_pattern(patch)) is None
    ):
        return False
    return bool(
        cv2.mean(np.abs(pattern), patch.iris_mask)[0]
        > _MIN_OVERLAY_PERIODIC_FRACTION * np.abs(detail).mean()
    )
