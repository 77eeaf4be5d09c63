"""Circles, contours, segmentations and image crops.

Coordinates are pixels: x is the column, y the row, and (0, 0) the centre of the first pixel.
Angle 0 points right and angles grow counter-clockwise on screen.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple, Self, get_args

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError

ContourKind = Literal["smooth", "osiris"]
"""`smooth`: the true borders of pupil and iris. `osiris`: OSIRIS-style integer pixel paths."""

DEFAULT_CONTOUR_POINT_COUNT = 128
_MAX_PADDED_PIXEL_COUNT = 2**24
_MAX_COORDINATE_PX = 1_000_000
_MAX_CIRCLE_EXTENT_IMAGE_SIDES = 4
_MIN_CIRCLE_EXTENT_LIMIT_PIXELS = 1024


class Circle(NamedTuple):
    """A centre and a radius, in pixels.

    Examples
    --------
    >>> Circle(160, 140, 90).radius
    90
    """

    x: float
    y: float
    radius: float


@cache
def compute_unit_directions(angle_count: int) -> tuple[Array, Array]:
    """Return `angle_count` evenly spaced angles, and their `(angle_count, 2)` unit vectors."""
    angles = np.arange(angle_count) * (2 * np.pi / angle_count)
    return angles, np.column_stack([np.cos(angles), -np.sin(angles)])


def fit_circle(points: Array) -> Circle:
    """Return the algebraic least-squares circle through the `(n, 2)` `points`."""
    centroid = points.mean(axis=0, dtype=np.float64)
    centered_points = points - centroid
    squared_distances = (centered_points**2).sum(axis=1)
    try:
        offset = np.linalg.solve(
            2 * centered_points.T @ centered_points + 1e-9 * np.eye(2),
            squared_distances @ centered_points,
        )
    except np.linalg.LinAlgError:
        raise InvalidInputError(
            f"the contour is degenerate: its {len(points)} points are collinear"
        ) from None
    x, y = centroid + offset
    return Circle(float(x), float(y), float(np.sqrt(squared_distances.mean() + offset @ offset)))


@dataclass(frozen=True, eq=False)
class Contour:
    """A closed curve: the border of a pupil or of an iris.

    Parameters
    ----------
    points : ndarray, shape (n, 2)
        The x and y of each point, in pixels.
    angles : ndarray, shape (n,)
        Each point's angle in radians, ascending from 0. Angle 0 points right, and angles grow
        counter-clockwise on screen.

    Examples
    --------
    >>> contour = Contour.around(160, 140, 90)
    >>> contour.points.shape, round(contour.circle.radius)
    ((128, 2), 90)
    """

    points: Array
    angles: Array

    def __post_init__(self) -> None:
        points, angles = np.asarray(self.points), np.asarray(self.angles)
        vars(self).update(points=points, angles=angles)
        if not len(points) or points.shape != (*angles.shape, 2) or angles.ndim != 1:
            raise InvalidInputError(
                "contour points and angles must have shapes (n, 2) and (n,) with n >= 1,"
                f" got {points.shape} and {angles.shape}"
            )
        if not (max_coordinate := np.abs(points).max()) <= _MAX_COORDINATE_PX:
            raise InvalidInputError(
                f"contour points must be finite and within {_MAX_COORDINATE_PX:,} pixels of the"
                f" origin, got {max_coordinate:g}"
            )
        if not (angles[0] >= 0 and angles[-1] <= 7 and (angles[1:] >= angles[:-1]).all()):
            raise InvalidInputError(
                "contour angles must ascend from 0 to 2 pi radians, got"
                f" {np.array2string(angles, precision=2, threshold=6)}"
            )

    @classmethod
    def around(cls, x: float, y: float, radius: float | Array) -> Self:
        """Return a circle, or a curve with a varying `radius`, centered on `x`, `y`.

        Parameters
        ----------
        x, y : float
            The centre, in pixels.
        radius : float or ndarray, shape (n,)
            One radius, or one for each of `n` evenly spaced angles.
        """
        radii = (
            np.full(DEFAULT_CONTOUR_POINT_COUNT, radius)
            if np.ndim(radius) == 0
            else np.asarray(radius)
        )
        angles, directions = compute_unit_directions(len(radii))
        return cls(np.array([x, y]) + directions * radii[:, None], angles)

    def moved(self, right: float, down: float) -> Self:
        """Return this contour translated by `right` and `down` pixels."""
        return type(self)(self.points + np.array([right, down]), self.angles)

    @cached_property
    def circle(self) -> Circle:
        """The least-squares circle through the points."""
        return fit_circle(self.points)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The location of an iris in an image.

    Parameters
    ----------
    pupil, iris : Contour
        The inner and the outer border of the iris.
    mask : ndarray of bool, shape (height, width)
        True on visible iris. It has the image's shape.
    kind : {"smooth", "osiris"}
        Whether the contours are the true borders, or OSIRIS-style paths of integer pixels.

    Examples
    --------
    >>> pupil, iris = Contour.around(160, 140, 36), Contour.around(160, 140, 90)
    >>> Segmentation(pupil, iris, np.ones((280, 320), bool)).kind
    'smooth'
    """

    pupil: Contour
    iris: Contour
    mask: Array
    kind: ContourKind = "smooth"

    def __post_init__(self) -> None:
        if not (isinstance(self.pupil, Contour) and isinstance(self.iris, Contour)):
            raise InvalidInputError(
                "pupil and iris must each be a Contour, got"
                f" {type(self.pupil).__name__} and {type(self.iris).__name__}"
            )
        if self.kind not in get_args(ContourKind):
            raise InvalidInputError(f"kind must be 'smooth' or 'osiris', got {self.kind!r}")
        vars(self)["mask"] = np.asarray(self.mask, bool)
        if self.mask.ndim != 2:
            raise InvalidInputError(f"mask must be a 2-D array, got shape {self.mask.shape}")

    def require_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `IrisError` unless the mask and the contours fit an image of `shape`."""
        if self.mask.shape != shape:
            raise InvalidInputError(
                f"mask must have the image's shape {shape}, got {self.mask.shape}"
            )
        # Nearly collinear points give a huge circle, and the run time grows with its radius.
        limit = max(_MAX_CIRCLE_EXTENT_IMAGE_SIDES * max(shape), _MIN_CIRCLE_EXTENT_LIMIT_PIXELS)
        for name, circle in ("pupil", self.pupil.circle), ("iris", self.iris.circle):
            if not max(map(abs, circle)) <= limit:
                raise InvalidInputError(
                    f"the {name} contour is degenerate: the x, y and radius of its fitted circle"
                    f" must be within {limit:,} pixels, got {circle.x:.0f}, {circle.y:.0f} and"
                    f" {circle.radius:.0f}"
                )


def downscale_image(image: Array, scale: float) -> Array:
    """Resize `image` by `scale` with area averaging, to simulate a sensor with larger pixels."""
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Resize `image` to `size`, a width and a height.

    Repeated halving is OpenCV's fast path, and prevents aliasing.
    """
    halving_count = int(math.log2(max(image.shape[1] / size[0], 1) * 1.5))
    image = cv2.resize(image, (size[0] << halving_count, size[1] << halving_count))
    for _ in range(halving_count):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image


@dataclass(frozen=True)
class Crop:
    """An integer pixel rectangle, which may extend beyond the image, scaled to `shape`."""

    left: int
    top: int
    width: int
    height: int
    shape: tuple[int, int]

    @classmethod
    def from_center(cls, x: float, y: float, step: float, shape: tuple[int, int]) -> Self:
        """Return a crop centered on `x`, `y`, with `step` image pixels per output pixel."""
        height, width = max(1, round(shape[0] * step)), max(1, round(shape[1] * step))
        return cls(round(x - (width - 1) / 2), round(y - (height - 1) / 2), width, height, shape)

    def extract_pixels(self, image: Array) -> Array:
        """Return this crop of the uint8 `image`, padded by replicating its edge pixels."""
        row_count, column_count = image.shape
        top, left = min(max(self.top, 0), row_count - 1), min(max(self.left, 0), column_count - 1)
        bottom = max(min(self.top + self.height, row_count), top + 1)
        right = max(min(self.left + self.width, column_count), left + 1)
        top_padding, left_padding = max(top - self.top, 0), max(left - self.left, 0)
        bottom_padding = max(self.height - top_padding - (bottom - top), 0)
        right_padding = max(self.width - left_padding - (right - left), 0)
        pixels = image[top:bottom, left:right]
        if self.width * self.height > max(_MAX_PADDED_PIXEL_COUNT, 4 * image.size):
            # A square crop of a long, thin image is mostly padding, so downscale before padding.
            scale = 4 * max(self.shape) / max(self.width, self.height)
            top_padding, bottom_padding, left_padding, right_padding = (
                round(padding * scale)
                for padding in (top_padding, bottom_padding, left_padding, right_padding)
            )
            size = [max(1, round(length * scale)) for length in pixels.shape[::-1]]
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        if top_padding or bottom_padding or left_padding or right_padding:
            pixels = cv2.copyMakeBorder(
                pixels,
                top_padding,
                bottom_padding,
                left_padding,
                right_padding,
                cv2.BORDER_REPLICATE,
            )
        return resize_image(pixels, self.shape[::-1])
