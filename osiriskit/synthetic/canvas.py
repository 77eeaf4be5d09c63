"""Drawing primitives in the eye's coordinate system."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.synthetic.conditions import Conditions
from osiriskit.synthetic.identity import generate_smooth_noise

_SUBPIXEL_BITS = 4


class Canvas:
    """The coordinates `u` (along the eye) and `v` (downwards), in iris radii from its center."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self.rng = np.random.default_rng([conditions.seed, 2])
        self.pixel_size = 1 / conditions.radius
        cos, sin = (
            float(np.cos(np.radians(conditions.tilt))),
            float(np.sin(np.radians(conditions.tilt))),
        )
        self._axes = np.array([[cos, -sin], [sin, cos]]) * conditions.radius
        x = (
            np.arange(conditions.shape[1], dtype=np.float32) - float(conditions.centre[0])
        ) / conditions.radius
        y = (
            np.arange(conditions.shape[0], dtype=np.float32) - float(conditions.centre[1])
        ) / conditions.radius
        self.u: Array = (cos * x - sin * y[:, None]).astype(np.float32)
        self.v: Array = (sin * x + cos * y[:, None]).astype(np.float32)

    def sample_uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def sample_bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def generate_noise(self, size: float) -> Array:
        return generate_smooth_noise(self.rng, self.conditions.shape, size * self.conditions.radius)

    def to_pixels(self, points: Array) -> Array:
        """Convert `(..., 2)` `points` from u, v to x, y."""
        return points @ self._axes + self.conditions.centre

    def compute_smoothstep(self, distance: Array, softness: float = 0.0) -> Array:
        """Return a smooth step: 0 where `distance` is negative, and 1 where it is positive."""
        return 0.5 + 0.5 * np.tanh(distance / float(max(softness, 0.6 * self.pixel_size)))

    def draw_strokes(self, curves: Array, width: float) -> Array:
        """Return the coverage, from 0 to 1, of `(n, points, 2)` `curves` of that `width`."""
        layer = np.zeros(self.conditions.shape, np.uint8)
        width_px = width * self.conditions.radius
        opacity = int(255 * min(1.0, width_px / 1.3))
        cv2.polylines(
            layer,
            self._to_fixed_point(curves),
            False,
            opacity,
            max(1, int(width_px)),
            cv2.LINE_AA,
            _SUBPIXEL_BITS,
        )
        return layer * np.float32(1 / 255)

    def draw_ellipses(self, centers: Array, radii: Array) -> Array:
        """Return the coverage, from 0 to 1, of ellipses with `(n, 2)` `centers` and `radii`."""
        layer = np.zeros(self.conditions.shape, np.uint8)
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
        for outline in self._to_fixed_point(centers[:, None] + radii[:, None] * unit_circle):
            cv2.fillConvexPoly(layer, outline, 255, cv2.LINE_AA, _SUBPIXEL_BITS)
        return layer * np.float32(1 / 255)

    def blur_layer(self, layer: Array, size: float) -> Array:
        return cv2.GaussianBlur(layer, (0, 0), max(size * self.conditions.radius, 0.3))

    def _to_fixed_point(self, curves: Array) -> list[Array]:
        return list(np.rint(self.to_pixels(curves) * 2**_SUBPIXEL_BITS).astype(np.int32))


def blend_layers(background: Array, foreground: Array | float, coverage: Array) -> Array:
    return background + (foreground - background) * coverage


def compute_gaussian(distance: Array, width: float) -> Array:
    """Return a Gaussian of height 1 at `distance` 0."""
    return np.exp(-np.minimum(np.square(distance / float(width)), 30))
