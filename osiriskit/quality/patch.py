"""The bounding box of an iris, in image coordinates, downscaled for fast analysis."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Segmentation, resize_image
from osiriskit.quality.texture import compute_upper_median, make_masked_box_filter

_FFT_SIZES = 32, 40, 48, 64, 80, 96, 128
_MAX_FFT_FILL_FRACTION = 7 / 8  # the padding prevents wraparound
_MIN_PATCH_SIDE_PX = 16
_GLINT_EXCESS_GRAY_LEVELS = 90  # above the pupil's median
_SATURATED_GRAY_LEVEL = 245
_MAX_CONCENTRIC_RESIDUAL_FRACTION = 0.42  # a sharp iris has 0.9
_MIN_CONCENTRIC_RADIUS_PX = 22  # in a smaller iris, the pupil's edge dominates the detail


@dataclass(frozen=True, eq=False)
class IrisPatch:
    """Float32 `intensities` and the uint8 `iris_mask` of an image's `box`.

    Both fit within `fft_size`. `iris_radius` and `pupil_circle` are in the patch's pixels.
    """

    box: tuple[slice, slice]
    fft_size: int
    intensities: Array
    iris_mask: Array
    iris_radius: float
    pupil_circle: Circle

    @classmethod
    def from_segmentation(cls, image: Array, segmentation: Segmentation) -> Self | None:
        """Crop `image` to its iris. Return None if too little of that is inside the frame."""
        x, y, radius = segmentation.iris.circle
        left, top = (max(round(center - radius) - 2, 0) for center in (x, y))
        box = np.s_[top : max(round(y + radius) + 3, 0), left : max(round(x + radius) + 3, 0)]
        height, width = image[box].shape
        if min(height, width) < _MIN_PATCH_SIDE_PX:
            return None
        fft_size = next(
            (n for n in _FFT_SIZES if n * _MAX_FFT_FILL_FRACTION >= max(height, width)),
            _FFT_SIZES[-1],
        )
        scale = min(1.0, fft_size * _MAX_FFT_FILL_FRACTION / max(height, width))
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        iris_mask = cv2.resize(segmentation.mask[box].astype(np.uint8), size)
        iris_mask = (
            cv2.erode(iris_mask, np.ones((3, 3), np.uint8)) if radius * scale > 30 else iris_mask
        )
        x, y, pupil_radius = segmentation.pupil.circle
        circle = Circle((x - left) * scale, (y - top) * scale, pupil_radius * scale)
        intensities = resize_image(image[box].astype(np.float32), size)
        return cls(box, fft_size, intensities, iris_mask, radius * scale, circle)

    def compute_pupil_mask(self, radius: float) -> Array:
        """Return a uint8 mask of the disc of that `radius` around the pupil's center."""
        center = round(self.pupil_circle.x), round(self.pupil_circle.y)
        return cv2.circle(np.zeros_like(self.iris_mask), center, max(int(radius), 0), 1, -1)

    def compute_glint_free_pupil_mask(self, intensities: Array, glint_margin: int) -> Array:
        """Return a boolean mask of the pupil's interior, `glint_margin` pixels from any glint."""
        pupil = self.compute_pupil_mask(
            self.pupil_circle.radius - 3.5 - 0.02 * self.iris_radius
        ).view(bool)
        glints = intensities > min(
            compute_upper_median(intensities[pupil]) + _GLINT_EXCESS_GRAY_LEVELS,
            _SATURATED_GRAY_LEVEL,
        )
        glint_free_mask: Array = pupil & (
            cv2.dilate(glints.view(np.uint8), _get_disc_kernel(glint_margin)) == 0
        )
        return glint_free_mask

    def compute_iris_median(self, values: Array) -> float:
        """Return the median of `values` over every third pixel of the iris."""
        return compute_upper_median(values[self.iris_mask.view(bool)][::3])

    def get_sorted_detail(self) -> Array:
        """Return every third iris pixel minus its local mean, in ascending order."""
        return np.sort(self._detail)

    @cached_property
    def fine_contrast_map(self) -> Array:
        """The result of `compute_fine_contrast` for `intensities`."""
        return compute_fine_contrast(self.intensities)

    def is_concentric(self) -> bool:
        """Return whether nearly all detail is concentric with the pupil, as on a button or a
        lens.
        """
        if self.iris_radius < _MIN_CONCENTRIC_RADIUS_PX or len(self._detail) < 4 * self.iris_radius:
            return False
        return (
            _compute_nonradial_fraction(self._detail, self.iris_mask, *self.pupil_circle[:2])
            < _MAX_CONCENTRIC_RESIDUAL_FRACTION
        )

    @cached_property
    def _detail(self) -> Array:
        local_mean = make_masked_box_filter(self.iris_mask.astype(np.float32), (9, 9))(
            self.intensities
        )
        return np.ascontiguousarray((self.intensities - local_mean)[self.iris_mask.view(bool)][::3])


def compute_fine_contrast(intensities: Array) -> Array:
    """Return the magnitude of a band-pass filter, whose band is below most sensor noise."""
    return cv2.absdiff(cv2.GaussianBlur(intensities, (3, 3), 0), cv2.blur(intensities, (5, 5)))


@cache
def _get_disc_kernel(radius: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


@jit
def _compute_nonradial_fraction(detail: Array, iris_mask: Array, x: float, y: float) -> float:
    """Return the fraction of `detail` that its radial profile around `x`, `y` does not explain.

    `detail` holds every third pixel of `iris_mask`.
    """
    rings, pixel_count = np.empty(len(detail), np.int64), 0
    for row in range(iris_mask.shape[0]):
        for column in range(iris_mask.shape[1]):
            if iris_mask[row, column]:
                if pixel_count % 3 == 0:
                    rings[pixel_count // 3] = int(np.sqrt((column - x) ** 2 + (row - y) ** 2))
                pixel_count += 1
    sums, counts = np.zeros(rings.max() + 1), np.zeros(rings.max() + 1)
    for index, ring in enumerate(rings):
        sums[ring], counts[ring] = sums[ring] + detail[index], counts[ring] + 1
    residual_sum = total_sum = 0.0
    for index, ring in enumerate(rings):
        residual_sum += abs(detail[index] - sums[ring] / counts[ring])
        total_sum += abs(detail[index])
    return residual_sum / total_sum if total_sum else 1.0
