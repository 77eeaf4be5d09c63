"""Unwrap the annulus between the pupil and the limbus: Daugman's rubber-sheet model."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Contour, Segmentation
from osiriskit.io import limits
from osiriskit.normalization.illumination import normalize_illumination
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.normalization.strip import STRIP_SHAPE, Strip

# Rows are denser near the pupil, where there is more texture and less occlusion.
_RADIAL_WARP = 0.35
_RADIAL_WARP_PER_DILATION = 0.55
_NOMINAL_DILATION = 0.4
# An offset between the two centers is partly error, so it is scaled down and saturates.
_CENTER_OFFSET_GAIN = 0.7
_CENTER_OFFSET_SATURATION_RADII = 0.16


@dataclass(frozen=True)
class RubberSheet:
    """Interpolates a strip of `shape`, and optionally normalizes its illumination."""

    shape: tuple[int, int] = STRIP_SHAPE
    normalizes_illumination: bool = True

    @property
    def id(self) -> str:
        return "smooth-1" if self.normalizes_illumination else "smooth-plain-1"

    def __call__(self, image: Array, segmentation: Segmentation) -> Strip:
        intensities, mask = unwrap_iris(image, segmentation, self.shape)
        if self.normalizes_illumination:
            return Strip(*normalize_illumination(intensities, mask), self.id, TemplateMetadata())
        return Strip(np.rint(intensities).astype(np.uint8), mask, self.id, TemplateMetadata())


def unwrap_iris(
    image: Array, segmentation: Segmentation, shape: tuple[int, int], *, elastic: bool = False
) -> tuple[Array, Array]:
    """Return the float32 intensities and the mask of the iris in `image`, both of `shape`.

    With `elastic`, the rows follow the tissue, which dilation compresses most near the pupil.
    """
    segmentation.require_shape(image.shape)
    image, visible_mask = to_readonly(image), to_readonly(segmentation.mask)
    pupil, iris = segmentation.pupil, segmentation.iris
    # Oversample a large iris and average it, to prevent aliasing.
    oversampling = min(
        math.ceil(iris.circle.radius * 4 / shape[1]), 8, limits.MAX_STRIP_COLUMNS // shape[1]
    )
    oversampling = max(1, oversampling)
    rows, columns = shape[0] * oversampling, shape[1] * oversampling
    angles = (np.arange(columns) - (oversampling - 1) / 2) * (2 * np.pi / columns)
    radial_positions = (np.arange(rows, dtype=np.float32) + 0.5) / rows
    dilation = pupil.circle.radius / max(iris.circle.radius, 1)
    warp = _RADIAL_WARP + elastic * _RADIAL_WARP_PER_DILATION * (
        min(dilation, 1) - _NOMINAL_DILATION
    )
    radial_positions -= warp * radial_positions * (1 - radial_positions)
    intensities: Array = np.empty((rows, columns), np.float32)
    mask = np.empty((rows, columns), bool)
    outer = _sample_contour(iris, angles) + _compute_limbus_shift(pupil.circle, iris.circle)
    _sample_bilinear(
        image,
        visible_mask,
        _sample_contour(pupil, angles),
        outer,
        radial_positions,
        intensities,
        mask,
    )
    if oversampling > 1:
        intensities = cv2.resize(intensities, shape[::-1], interpolation=cv2.INTER_AREA)
        mask = mask[oversampling // 2 :: oversampling, oversampling // 2 :: oversampling].copy()
    return intensities, mask


def _compute_limbus_shift(pupil: Circle, iris: Circle) -> Array:
    """Return the `(2, 1)` shift of the limbus towards the pupil's center, which is more
    accurate.
    """
    x, y = pupil.x - iris.x, pupil.y - iris.y
    offset = math.hypot(x, y) / max(iris.radius, 1) / _CENTER_OFFSET_SATURATION_RADII + 1e-9
    fraction = 1 - _CENTER_OFFSET_GAIN * math.tanh(offset) / offset
    return np.array([[fraction * x], [fraction * y]], np.float32)


def _sample_contour(contour: Contour, angles: Array) -> Array:
    """Return float32 x and y of `contour` at `angles`, as `(2, n)`."""
    contour_angles, points = (
        to_readonly(np.asarray(a, np.float64)) for a in (contour.angles, contour.points)
    )
    return _interpolate_periodic(contour_angles, points, angles)


@jit
def _interpolate_periodic(contour_angles: Array, points: Array, angles: Array) -> Array:
    """Interpolate `points` linearly and periodically. Both arrays of angles must ascend."""
    coordinates, point_count, next_index = (
        np.empty((2, len(angles)), np.float32),
        len(contour_angles),
        0,
    )
    for index, angle in enumerate(angles):
        while next_index < point_count and contour_angles[next_index] <= angle:
            next_index += 1
        start = contour_angles[next_index - 1] - 2 * np.pi * (next_index == 0)
        stop = contour_angles[next_index % point_count] + 2 * np.pi * (next_index == point_count)
        for axis in range(2):
            start_value, stop_value = (
                points[next_index - 1, axis],
                points[next_index % point_count, axis],
            )
            slope = (stop_value - start_value) / (stop - start) if stop > start else 0.0
            coordinates[axis, index] = (
                slope * min(max(angle - start, 0.0), stop - start) + start_value
            )
    return coordinates


@jit
def _sample_bilinear(
    image: Array,
    visible_mask: Array,
    inner: Array,
    outer: Array,
    radial_positions: Array,
    strip: Array,
    mask: Array,
) -> None:
    height, width = image.shape
    column_count, pixels, flat_mask = inner.shape[1], image.reshape(-1), visible_mask.reshape(-1)
    zero, half, one, row_stride = np.float32(0), np.float32(0.5), np.uint32(1), np.uint32(width)
    last_x, last_y = np.float32(width - 1), np.float32(height - 1)
    corners, nearest = np.empty(column_count, np.uint32), np.empty(column_count, np.uint32)
    x_fractions, y_fractions = (
        np.empty(column_count, np.float32),
        np.empty(column_count, np.float32),
    )
    for row in range(len(radial_positions)):
        radial_position = radial_positions[row]
        # This loop is separate so that LLVM vectorizes it; the gather below is scalar.
        for column in range(column_count):
            x = inner[0, column] + radial_position * (outer[0, column] - inner[0, column])
            y = inner[1, column] + radial_position * (outer[1, column] - inner[1, column])
            inside = (x >= zero) & (x < last_x) & (y >= zero) & (y < last_y)
            j, i = np.int32(x if inside else zero), np.int32(y if inside else zero)
            x_fraction, y_fraction = x - np.float32(j), y - np.float32(i)
            corners[column] = i * np.int32(width) + j
            nearest[column] = (
                corners[column] + (x_fraction >= half) + row_stride * (y_fraction >= half)
            )
            x_fractions[column], y_fractions[column] = (
                x_fraction if inside else np.float32(-1),
                y_fraction,
            )
        for column in range(column_count):
            offset, x_fraction = corners[column], x_fractions[column]
            if x_fraction < zero:
                strip[row, column], mask[row, column] = 0, False
                continue
            a, b = np.float32(pixels[offset]), np.float32(pixels[offset + one])
            c, d = (
                np.float32(pixels[offset + row_stride]),
                np.float32(pixels[offset + row_stride + one]),
            )
            upper, lower = a + x_fraction * (b - a), c + x_fraction * (d - c)
            strip[row, column] = upper + y_fractions[column] * (lower - upper)
            mask[row, column] = flat_mask[nearest[column]]
