"""The resampled crops that are the network's input, in inference and in training."""

import math
from typing import Self

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Crop

FINE_VIEW_SHAPE = (96, 112)
_TILE_SHAPE = (64, 96)
_TILE_OVERLAP_VIEW_PX = 20
_NETWORK_STRIDE_PX = 16


class View(Crop):
    """A crop that is the network's input. The output maps have half its size."""

    _IRIS_RADIUS_VIEW_PX = 39.0

    @classmethod
    def from_iris(cls, iris: Circle) -> Self:
        return cls.from_center(
            iris.x, iris.y, iris.radius / cls._IRIS_RADIUS_VIEW_PX, FINE_VIEW_SHAPE
        )

    @classmethod
    def from_frame(cls, frame_shape: tuple[int, ...], long_side: int) -> Self:
        step = max(frame_shape) / long_side
        rows, columns = (
            _NETWORK_STRIDE_PX * max(2, math.ceil(n / step / _NETWORK_STRIDE_PX - 0.01))
            for n in frame_shape
        )
        return cls.from_center(
            (frame_shape[1] - 1) / 2, (frame_shape[0] - 1) / 2, step, (rows, columns)
        )

    @classmethod
    def make_tiles(cls, frame_shape: tuple[int, ...], step: float) -> list[Self]:
        """Return overlapping views that cover the frame, with `step` image pixels per view pixel.

        The network misses a very small eye in a view that is larger than these.
        """
        centers = []
        for side, size in zip(frame_shape, _TILE_SHAPE, strict=True):
            half_side = min(size * step, side) / 2
            count = 1 + int(
                np.ceil((side - 2 * half_side) / ((size - _TILE_OVERLAP_VIEW_PX) * step))
            )
            centers.append(np.linspace(half_side, side - half_side, count) - 0.5)
        return [cls.from_center(x, y, step, _TILE_SHAPE) for y in centers[0] for x in centers[1]]

    def extract_input(self, image: Array) -> Array:
        """Crop and resample the uint8 `image`."""
        return self.extract_pixels(image)

    @property
    def map_shape(self) -> tuple[int, int]:
        """The shape of the network's maps."""
        return self.shape[0] // 2, self.shape[1] // 2

    @property
    def map_to_image(self) -> tuple[float, float, float, float]:
        """`x0, y0, dx, dy`, where map pixel (column, row) lies at `x0 + dx column, y0 + dy row`."""
        dx, dy = self.width / self.map_shape[1], self.height / self.map_shape[0]
        return self.left + (dx - 1) / 2, self.top + (dy - 1) / 2, dx, dy


class InnerView(View):
    """A closer view of the iris with stretched contrast, for a low-contrast pupil."""

    _IRIS_RADIUS_VIEW_PX = 60.0

    def extract_input(self, image: Array) -> Array:
        low, high = np.percentile(self.extract_pixels(image)[::2, ::2], (2, 58))
        span = high - low + 3
        lookup_table = np.interp(np.arange(256), [low - 0.4 * span, high + 1.2 * span], [0, 255])
        return self.extract_pixels(cv2.LUT(image, lookup_table.astype(np.uint8)))


def standardize_image(image: Array) -> Array:
    """Return `image` as float32 with mean 0 and, unless it is nearly constant, deviation 1."""
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    return np.subtract(image, mean, dtype=np.float32) / (deviation + 2)
