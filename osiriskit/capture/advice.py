"""Diagnose the defects of an image, and advise the operator on how to correct them."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Segmentation, compute_unit_directions
from osiriskit.normalization.small_iris import SMALL_IRIS_RADIUS_PIXELS
from osiriskit.quality.focus import BLUR_EDGE_WIDTH_RADII, measure_frame_edge_width
from osiriskit.quality.patch import IrisPatch
from osiriskit.quality.patterns import find_pattern
from osiriskit.quality.score import QualityPredictors

SMALL_IRIS_ADVICE = "the iris is small: move closer"
DEFOCUS_ADVICE = "out of focus: adjust the distance, and hold still"
OVEREXPOSURE_ADVICE = "too bright: lower the exposure or the light"
UNDEREXPOSURE_ADVICE = "too dark: add light, or raise the exposure"
NOISE_ADVICE = "noise or reflections drown the iris's texture: light it better, in near infrared"
OCCLUSION_ADVICE = "lids or lashes hide the iris: open the eye wider"
OFF_CENTER_ADVICE = "the iris is cut off by the frame: centre the eye"
PATTERN_ADVICE = (
    "a pattern lies on the iris: check for banding, blinds, reflections and printed lenses"
)
LOW_TEXTURE_ADVICE = "too little iris texture: open the eye wider, and keep reflections off it"
NO_EYE_ADVICE = "no eye found: open the eye wider, and centre it in the frame"

_MAX_SHARP_EDGE_WIDTH_PX = 2.6  # the width that the sensor alone gives an edge
_SOFT_EDGE_WIDTH_RADII = 0.09  # a wider edge explains a low score that has no other cause
_MIN_PATTERN_CONTRAST = 0.012  # a pattern's mean amplitude divided by the iris's mean intensity
_SATURATED_INTENSITY = 250
_DARK_INTENSITY = 20
_MAX_SATURATED_IRIS_FRACTION = 0.1
_MAX_SATURATED_FRAME_FRACTION = 0.35
_OVEREXPOSED_FRAME_FRACTION = 0.85
_OVEREXPOSED_EYE_FRACTION = 0.7
_MIN_VISIBLE_IRIS_FRACTION = 0.5
_MAX_CROPPED_LIMBUS_FRACTION = 0.2
_MAX_FRAME_EDGE_WIDTH = 0.1  # in the unit of `measure_frame_edge_width`
_MIN_FRAME_SIDE_PX = 100
_MAX_PEAK_POWER_FRACTION = 0.3  # of a frame's high-pass power, at one frequency


def diagnose_defects(
    image: Array, segmentation: Segmentation, predictors: QualityPredictors, *, has_low_score: bool
) -> list[str]:
    """Return the advice for each defect of `image`, the most likely first.

    The slower tests run only if `has_low_score`.
    """
    x, y, radius = segmentation.iris.circle
    box = _get_bounding_box(x, y, radius)
    visible_pixel_count = np.count_nonzero(segmentation.mask[box])
    intensities = image[box][::2, ::2][segmentation.mask[box][::2, ::2]]
    limbus = np.array([x, y]) + radius * compute_unit_directions(32)[1]
    is_cropped = ((limbus < 0) | (limbus >= image.shape[::-1])).any(
        axis=1
    ).mean() > _MAX_CROPPED_LIMBUS_FRACTION
    is_occluded = visible_pixel_count < _MIN_VISIBLE_IRIS_FRACTION * np.pi * (
        radius**2 - segmentation.pupil.circle.radius**2
    )
    has_wide_edge = predictors.edge_width * radius > _MAX_SHARP_EDGE_WIDTH_PX
    is_blurred = predictors.edge_width > BLUR_EDGE_WIDTH_RADII and has_wide_edge
    is_saturated = np.count_nonzero(
        intensities >= _SATURATED_INTENSITY
    ) > _MAX_SATURATED_IRIS_FRACTION * len(intensities)
    if is_saturated or (
        has_low_score and _compute_saturated_fraction(image) > _MAX_SATURATED_FRAME_FRACTION
    ):
        # Saturation erases the limbus, so the iris only appears to be small or occluded.
        return [OVEREXPOSURE_ADVICE, DEFOCUS_ADVICE] if is_blurred else [OVEREXPOSURE_ADVICE]
    is_dark = len(intensities) and intensities.mean() < _DARK_INTENSITY * (
        2 if predictors.is_noisy else 1
    )
    # Blur and eyelids also cause spectral peaks, which would be mistaken for a pattern.
    patch = (
        IrisPatch.from_segmentation(image, segmentation)
        if has_low_score and not is_blurred
        else None
    )
    has_pattern = patch and (_has_banding(image) or (not is_occluded and _has_pattern(patch)))
    defects = {
        DEFOCUS_ADVICE: is_blurred,
        PATTERN_ADVICE: has_pattern,
        SMALL_IRIS_ADVICE: radius < SMALL_IRIS_RADIUS_PIXELS,
        OFF_CENTER_ADVICE: is_cropped,
        OCCLUSION_ADVICE: is_occluded and not is_cropped,
        UNDEREXPOSURE_ADVICE: is_dark,
        NOISE_ADVICE: predictors.is_noisy and not (is_dark or has_pattern or is_blurred),
    }
    defects[DEFOCUS_ADVICE] = is_blurred or (
        has_low_score
        and has_wide_edge
        and predictors.edge_width > _SOFT_EDGE_WIDTH_RADII
        and not any(defects.values())
    )
    return [advice for advice, is_present in defects.items() if is_present]


def is_overexposed(image: Array, segmentation: Segmentation) -> bool:
    """Return whether `image` is so saturated that the pupil is mistaken for the iris."""
    x, y, radius = segmentation.iris.circle
    return (
        _compute_saturated_fraction(image) > _OVEREXPOSED_FRAME_FRACTION
        and _compute_saturated_fraction(image[_get_bounding_box(x, y, 2 * radius)])
        > _OVEREXPOSED_EYE_FRACTION
    )


def diagnose_missing_eye(image: Array, reason: str) -> str:
    """Return the advice for `image`, which the segmenter rejected with the message `reason`."""
    summary = reason.partition(";")[0]
    is_undetected = summary == "no eye found"
    if not (is_undetected or summary.endswith("cannot be seen")):
        return reason
    if np.percentile(image[::4, ::4], 99) < 1.5 * _DARK_INTENSITY:
        cause = UNDEREXPOSURE_ADVICE
    elif _compute_saturated_fraction(image) > _MAX_SATURATED_FRAME_FRACTION:
        cause = OVEREXPOSURE_ADVICE
    elif min(image.shape) < _MIN_FRAME_SIDE_PX:
        cause = SMALL_IRIS_ADVICE if is_undetected else ""
    elif _has_banding(image):
        cause = PATTERN_ADVICE
    else:
        cause = DEFOCUS_ADVICE if measure_frame_edge_width(image) > _MAX_FRAME_EDGE_WIDTH else ""
    if cause:
        return f"{summary}; {cause}"
    return reason.replace(summary, NO_EYE_ADVICE) if is_undetected else reason


def _get_bounding_box(x: float, y: float, radius: float) -> tuple[slice, ...]:
    return tuple(
        slice(max(int(center - radius), 0), max(int(center + radius), 0) + 1) for center in (y, x)
    )


def _compute_saturated_fraction(image: Array) -> float:
    subsample = image[::6, ::6]
    return int(np.count_nonzero(subsample >= _SATURATED_INTENSITY)) / max(subsample.size, 1)


def _has_pattern(patch: IrisPatch) -> bool:
    if (pattern := find_pattern(patch)) is None:
        return False
    amplitude, mean_intensity = (
        cv2.mean(values, patch.iris_mask)[0] for values in (np.abs(pattern), patch.intensities)
    )
    return amplitude > _MIN_PATTERN_CONTRAST * (mean_intensity + _DARK_INTENSITY)


def _has_banding(image: Array) -> bool:
    """Return whether one spatial frequency dominates the high-pass power of `image`."""
    thumbnail = cv2.resize(image, (256, 256), interpolation=cv2.INTER_AREA).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft2(thumbnail - cv2.blur(thumbnail, (15, 15)))))
    peak = cv2.boxFilter(power, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT).max()
    return bool(peak > _MAX_PEAK_POWER_FRACTION * power.sum() + 1)
