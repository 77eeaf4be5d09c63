"""The measures that predict how well an image will match, and their product."""

from typing import NamedTuple

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Segmentation
from osiriskit.quality.focus import measure_pupil_edge_width
from osiriskit.quality.patch import IrisPatch
from osiriskit.quality.texture import MIN_MEDIAN_PIXEL_COUNT, compute_upper_median

# A measure at this value or better does not lower the score.
_GOOD_UNMASKED_FRACTION = 0.55
_GOOD_TEXTURE_GRAY_LEVELS = 30.0
_GOOD_DETAIL_RATIO = 0.38
_GOOD_CLARITY_RATIO = 10.0
_GOOD_EDGE_WIDTH_RADII = 0.04
_MIN_CLARITY_FACTOR = 0.57  # harmless glints in the pupil would give a lower one
_ZERO_FACTOR_NOISE_FRACTION = 0.1
_MIN_NOISE_FACTOR = 0.55
# Above these limits, most genuine pairs fail to match.
_MAX_EDGE_WIDTH_RADII = 0.165
_MAX_NOISE_FRACTION = 0.24
_GLINT_MARGIN_RADII = 0.125


class QualityPredictors(NamedTuple):
    """The measures behind an image's score. None of them depends on its brightness as such.

    Attributes
    ----------
    unmasked_fraction : float
        The fraction of the denoised strip that is not masked.
    texture : float
        The mean change of that strip's intensity over 5.6 degrees.
    detail : float
        The iris's fine contrast over its coarse contrast.
    clarity : float
        The iris's intensity over the range of intensities on the pupil, which only noise, lashes
        and reflections cause.
    edge_width : float
        The width of the pupil's edge, in iris radii.
    is_noisy : bool
        Whether the normalizer flagged the image as noisy.
    sensor_noise : float
        The noise over the iris's intensity, at a radius of 100 pixels. It is 0 unless `is_noisy`.
    """

    unmasked_fraction: float
    texture: float
    detail: float
    clarity: float
    edge_width: float
    is_noisy: bool
    sensor_noise: float

    @property
    def exceeds_limits(self) -> bool:
        """Whether blur or noise prevents a match. Either can be mistaken for texture."""
        return self.edge_width > _MAX_EDGE_WIDTH_RADII or self.sensor_noise > _MAX_NOISE_FRACTION

    @property
    def factor_product(self) -> float:
        """The product of the measures' factors, from 0 to 1. One low factor prevents a match."""
        return (
            min(self.unmasked_fraction / _GOOD_UNMASKED_FRACTION, 1)
            * self.unmasked_fraction**0.2
            * min(self.texture / _GOOD_TEXTURE_GRAY_LEVELS, 1) ** 3
            * min(self.detail / _GOOD_DETAIL_RATIO, 1) ** 2
            * min(max(self.clarity / _GOOD_CLARITY_RATIO, _MIN_CLARITY_FACTOR), 1) ** 1.5
            * min(_GOOD_EDGE_WIDTH_RADII / self.edge_width, 1) ** 0.5
            * max(1 - self.sensor_noise / _ZERO_FACTOR_NOISE_FRACTION, _MIN_NOISE_FACTOR)
        )


def measure_predictors(
    image: Array,
    segmentation: Segmentation,
    strip: Array,
    mask: Array,
    noisy: bool,
) -> QualityPredictors:
    """Measure an eye. `strip` and `mask` are the denoising normalizer's, at its default shape."""
    # Every second column is enough.
    intensities, sampled_mask = (
        np.ascontiguousarray(array[:, 1::2]) for array in (strip, mask.view(np.uint8))
    )
    texture = cv2.mean(cv2.absdiff(intensities, np.roll(intensities, 4, axis=1)), sampled_mask)[0]
    # The defaults apply to an iris that is too small to measure; its `texture` is low.
    detail, clarity = _GOOD_DETAIL_RATIO, _GOOD_CLARITY_RATIO
    patch = IrisPatch.from_segmentation(image, segmentation)
    if patch and len(coarse_detail := patch.get_sorted_detail()) >= MIN_MEDIAN_PIXEL_COUNT:
        detail = patch.compute_iris_median(patch.fine_contrast_map) / (
            compute_upper_median(np.abs(coarse_detail)) + 1e-3
        )
        pupil_mask = patch.compute_glint_free_pupil_mask(
            patch.intensities, round(_GLINT_MARGIN_RADII * patch.iris_radius)
        )
        if len(pupil := np.sort(patch.intensities[pupil_mask])) >= MIN_MEDIAN_PIXEL_COUNT:
            low, high = pupil[len(pupil) // 10], pupil[9 * len(pupil) // 10]
            clarity = patch.compute_iris_median(patch.intensities) / float(high - low + 0.5)
    unmasked_fraction = cv2.countNonZero(sampled_mask) / sampled_mask.size
    noise = (
        _estimate_sensor_noise(image[patch.box], segmentation, patch) if noisy and patch else 0.0
    )
    edge_width = measure_pupil_edge_width(image, segmentation)
    return QualityPredictors(unmasked_fraction, texture, detail, clarity, edge_width, noisy, noise)


def _estimate_sensor_noise(
    intensities: Array, segmentation: Segmentation, patch: IrisPatch
) -> float:
    """Apply Immerkaer's noise estimator. The radius is at least 50, so texture is not counted."""
    iris_mask, second_derivative = (
        segmentation.mask[patch.box].astype(np.uint8),
        np.array([1.0, -2, 1]),
    )
    noise = (
        cv2.mean(
            np.abs(cv2.sepFilter2D(intensities, cv2.CV_32F, second_derivative, second_derivative)),
            iris_mask,
        )[0]
        / 4.8
    )
    return (
        noise
        / (cv2.mean(intensities, iris_mask)[0] + 1e-3)
        * 100
        / max(segmentation.iris.circle.radius, 50)
    )
