"""The rubber sheet exactly as OSIRIS 4.1 computes it, pixel for pixel."""

from dataclasses import dataclass

import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit.arrays import Array
from osiriskit.geometry import Contour, Segmentation
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.normalization.strip import OSIRIS_ID, STRIP_SHAPE, Strip

_FULL_CIRCLE_RADIANS = np.float32(2) * np.float32(3.14159)


@dataclass(frozen=True)
class OsirisNormalizer:
    """Samples the nearest pixels. As in OSIRIS, a position outside the mask's array is masked."""

    shape: tuple[int, int] = STRIP_SHAPE

    @property
    def id(self) -> str:
        return OSIRIS_ID

    def __call__(self, image: Array, segmentation: Segmentation) -> Strip:
        row_count, column_count = self.shape
        radial_positions = np.arange(row_count, dtype=np.float32) / np.float32(row_count)
        strip, mask = np.zeros(self.shape, np.uint8), np.zeros(self.shape, bool)
        inner, outer = (
            _interpolate_contour(segmentation.pupil, column_count),
            _interpolate_contour(segmentation.iris, column_count),
        )
        _sample_nearest(
            to_readonly(image),
            to_readonly(segmentation.mask),
            inner,
            outer,
            radial_positions,
            strip,
            mask,
        )
        return Strip(strip, mask, self.id, TemplateMetadata())


def _interpolate_contour(contour: Contour, column_count: int) -> Array:
    """Return x and y of `contour` as `(2, column_count)`, with OSIRIS's rounding at each step."""
    angles = (
        np.arange(column_count, dtype=np.float32) / np.float32(column_count) * _FULL_CIRCLE_RADIANS
    )
    contour_angles = contour.angles.astype(np.float32)
    next_indices = np.searchsorted(contour_angles, angles, "right")
    contour_angles = np.concatenate(
        [
            contour_angles[-1:] - _FULL_CIRCLE_RADIANS,
            contour_angles,
            contour_angles[:1] + _FULL_CIRCLE_RADIANS,
        ]
    )
    fraction = (
        (angles - contour_angles[next_indices])
        / (contour_angles[next_indices + 1] - contour_angles[next_indices])
    )[:, None]
    points = np.trunc(contour.points).astype(np.float32)
    interpolated = (1 - fraction) * points[next_indices - 1] + fraction * points[
        next_indices % len(points)
    ]
    return np.ascontiguousarray(np.trunc(interpolated).T)


@jit
def _sample_nearest(
    image: Array,
    visible_mask: Array,
    inner: Array,
    outer: Array,
    radial_positions: Array,
    strip: Array,
    mask: Array,
) -> None:
    for row in range(len(radial_positions)):
        outer_weight, inner_weight = radial_positions[row], np.float32(1) - radial_positions[row]
        for column in range(inner.shape[1]):
            x = int(inner_weight * inner[0, column] + outer_weight * outer[0, column])
            y = int(inner_weight * inner[1, column] + outer_weight * outer[1, column])
            if 0 <= x < image.shape[1] and 0 <= y < image.shape[0]:
                strip[row, column] = image[y, x]
            if 0 <= x < visible_mask.shape[1] and 0 <= y < visible_mask.shape[0]:
                mask[row, column] = visible_mask[y, x]
