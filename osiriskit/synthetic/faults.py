"""Simulate faulty cameras for training. A camera applies the same faults to each image."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, SupportsFloat

import cv2
import numpy as np
from numpy.random import Generator

from osiriskit.arrays import Array
from osiriskit.geometry import Circle

Fault = Callable[[Array, Circle, Generator], Array]
"""Takes a float32 image, its iris, and a generator for the variation between images."""

_OVERLAY_SIDE_PX = 320
_OVERLAY_IRIS_RADIUS_PX = 110


@dataclass(frozen=True)
class Camera:
    """A camera that shows irises at about `radius` pixels.

    The `optics` faults apply before the noise, and the `sensor` faults after it. `opening` holds
    the y offsets of narrow eyelids from the iris's center, in iris radii.
    """

    radius: float
    noise: float
    optics: tuple[Fault, ...] = ()
    sensor: tuple[Fault, ...] = ()
    opening: tuple[float, float] | None = None

    @classmethod
    def sample_random(cls, rng: Generator, radius: float, faulty: bool = True) -> Self:
        count = rng.choice([1, 2], p=[0.65, 0.35]) if faulty else 0
        factories, weights = zip(
            *(_OPTICAL_FAULT_WEIGHTS | _SENSOR_FAULT_WEIGHTS).items(), strict=True
        )
        indices = rng.choice(
            len(factories), count, replace=False, p=np.divide(weights, sum(weights))
        )
        selected, has_narrow_eyelids = (
            [factories[index] for index in sorted(indices)],
            faulty and rng.random() < 0.08,
        )
        glint_faults = (_make_glint_fault(rng),) if rng.random() < 0.4 else ()
        return cls(
            radius,
            _sample_log_uniform(rng, 0.4, 3.5),
            glint_faults
            + tuple(
                factory(rng, radius) for factory in selected if factory in _OPTICAL_FAULT_WEIGHTS
            ),
            tuple(factory(rng, radius) for factory in selected if factory in _SENSOR_FAULT_WEIGHTS),
            (rng.uniform(-0.45, 0), rng.uniform(0.25, 0.7)) if has_narrow_eyelids else None,
        )

    def capture_image(
        self, image: Array, mask: Array, iris: Circle, rng: Generator
    ) -> tuple[Array, Array]:
        """Apply the faults to a float32 `image`. Return it as uint8, with its updated `mask`."""
        if self.opening:
            image, mask = _draw_narrow_eyelids(image, mask, iris, self.opening, rng)
        for fault in self.optics:
            image = fault(image, iris, rng)
        image = image + np.float32(self.noise) * rng.standard_normal(image.shape, np.float32)
        for fault in self.sensor:
            image = fault(image, iris, rng).astype(np.float32, copy=False)
        return _round_to_uint8(image), mask


def _draw_narrow_eyelids(
    image: Array, mask: Array, iris: Circle, opening: tuple[float, float], rng: Generator
) -> tuple[Array, Array]:
    """Draw eyelids whose dark margins are alike on every eye, and are only partly masked."""
    y, x = _make_pixel_grid(image.shape)
    y, x = (y - iris.y) / iris.radius, (x - iris.x) / iris.radius
    curvature = rng.uniform(0.08, 0.25) * x * x
    inside = np.minimum(y - opening[0] - curvature, opening[1] - curvature - y)
    coverage = 0.5 - 0.5 * np.tanh(inside / rng.uniform(0.015, 0.04))
    image = image + (rng.uniform(0.8, 1.6) * image.mean() - image) * coverage
    image *= 1 - rng.uniform(0, 2.5) * coverage * (1 - coverage)
    return image.astype(np.float32), mask & (inside > rng.uniform(-0.01, 0.07))


def _make_glint_fault(rng: Generator) -> Fault:
    """Make glints at a fixed position, which blur spreads over the same part of every iris."""
    layer, count = (
        np.zeros((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX), np.uint8),
        int(rng.integers(1, 11)),
    )
    ring = np.exp(2j * np.pi * (np.arange(count) / count + rng.random())) * rng.uniform(0.08, 0.26)
    size = int(rng.integers(3, 7))
    for spot in _OVERLAY_IRIS_RADIUS_PX * (ring + complex(*rng.normal(0, 0.05, 2))):
        cv2.circle(
            layer,
            (_OVERLAY_SIDE_PX // 2 + int(spot.real), _OVERLAY_SIDE_PX // 2 + int(spot.imag)),
            size,
            255,
            -1,
        )
    return _make_overlay_fault(rng, layer, 255, 1, 0.02, 0)


def _make_printed_lens_fault(rng: Generator, radius: float) -> Fault:
    layer, inner = np.zeros((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX), np.uint8), rng.uniform(0.5, 0.8)
    size, stretch = rng.uniform(1, 3.5), rng.choice([0, rng.uniform(0, 0.2)])
    for _ in range(int(rng.uniform(800, 5000) / size**2 / (1 + 20 * stretch))):
        angle, start_radius = rng.uniform(0, 2 * np.pi), rng.uniform(inner, 1)
        ray = _OVERLAY_IRIS_RADIUS_PX * np.array([np.cos(angle), np.sin(angle)])
        start, end = (
            (_OVERLAY_SIDE_PX / 2 + ray * r).astype(int).tolist()
            for r in (start_radius, start_radius + stretch)
        )
        cv2.line(layer, start, end, 255, max(1, round(size * rng.uniform(1, 2.4))), cv2.LINE_AA)
    return _make_overlay_fault(rng, layer, rng.choice([0, 0, 200]), rng.uniform(0.15, 0.8), 0.02, 8)


def _make_grating_fault(rng: Generator, radius: float) -> Fault:
    y, x = (
        np.indices((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX)) - _OVERLAY_SIDE_PX / 2
    ) / _OVERLAY_IRIS_RADIUS_PX
    phase = (
        y + _sample_direction(rng).imag * x + rng.normal(0, 0.08) * x * x
    ) / _sample_log_uniform(rng, 0.08, 0.45)
    inside = (abs(x - rng.normal(0, 0.3)) < rng.uniform(0.4, 1.4)) & (
        abs(y) < rng.uniform(0.5, 1.3)
    )
    layer = (inside & (phase % 1 < rng.uniform(0.25, 0.75))).astype(np.uint8) * 255
    layer = np.ascontiguousarray(layer.T) if rng.random() < 0.3 else layer
    return _make_overlay_fault(
        rng, layer, 255, _sample_log_uniform(rng, 0.04, 0.4), rng.uniform(0, 0.1), 1
    )


def _make_text_fault(rng: Generator, radius: float) -> Fault:
    layer, letters = (
        np.zeros((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX), np.uint8),
        list(string.printable[:62]),
    )
    size, font, thickness = (
        _sample_log_uniform(rng, 0.45, 2.0),
        int(rng.integers(5)),
        int(rng.integers(1, 5)),
    )
    for y in range(0, _OVERLAY_SIDE_PX, int(size * rng.uniform(26, 50))):
        cv2.putText(
            layer, "".join(rng.choice(letters, 30)), (0, y), font, size, 255, thickness, cv2.LINE_AA
        )
    return _make_overlay_fault(
        rng, layer, rng.choice([255, 255, 0]), _sample_log_uniform(rng, 0.06, 0.6), 0.015, 0
    )


def _make_scratch_fault(rng: Generator, radius: float) -> Fault:
    layer = np.zeros((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX), np.uint8)
    for _ in range(int(_sample_log_uniform(rng, 6, 60))):
        path = rng.uniform(0, _OVERLAY_SIDE_PX, 2) + rng.normal(0, 30, (3, 2)).cumsum(axis=0)
        cv2.polylines(layer, [path.astype(np.int32)], False, 255, int(rng.integers(1, 5)))
    return _make_overlay_fault(
        rng, layer, rng.choice([255, 0]), _sample_log_uniform(rng, 0.06, 0.6), 0.015, 0
    )


def _make_logo_fault(rng: Generator, radius: float) -> Fault:
    """Make an overlay of outlines and patches, as of a logo, a reticle or dust on the sensor."""
    layer, size = (
        np.zeros((_OVERLAY_SIDE_PX, _OVERLAY_SIDE_PX), np.uint8),
        _sample_log_uniform(rng, 3, 40),
    )
    thickness, corners = int(rng.choice([-1, 1, 2, 3])), int(rng.choice([90, 120, 10]))
    for _ in range(int(_sample_log_uniform(rng, 6000, 45000) / (size + 3) ** 2)):
        center = rng.integers(0, _OVERLAY_SIDE_PX, 2).tolist()
        axes = np.ceil(size * rng.uniform(0.4, 1.2, 2)).astype(int).tolist()
        outline = np.array(cv2.ellipse2Poly(center, axes, int(rng.integers(180)), 0, 360, corners))
        cv2.drawContours(layer, [outline], 0, 255, thickness)
    return _make_overlay_fault(
        rng, layer, rng.choice([255, 255, 0]), _sample_log_uniform(rng, 0.05, 0.5), 0.015, 0
    )


def _make_overlay_fault(
    rng: Generator,
    layer: Array,
    intensity: SupportsFloat,
    opacity: float,
    jitter_radii: float,
    jitter_degrees: float,
) -> Fault:
    """Make a fault that blends `layer` over the iris, with a random offset and rotation."""
    coverage = cv2.GaussianBlur(layer * np.float32(opacity / 255), (0, 0), rng.uniform(0.5, 1.5))

    def apply_fault(image: Array, iris: Circle, rng: Generator) -> Array:
        scale = iris.radius / _OVERLAY_IRIS_RADIUS_PX
        resized = cv2.resize(coverage, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        center_px = len(resized) / 2
        transform: Array = cv2.getRotationMatrix2D(
            (center_px, center_px), rng.normal(0, jitter_degrees), 1
        )
        transform[:, 2] += rng.normal(
            [iris.x - center_px, iris.y - center_px], jitter_radii * iris.radius
        )
        return image + (float(intensity) - image) * cv2.warpAffine(
            resized, transform, image.shape[::-1]
        )

    return apply_fault


def _make_defocus_fault(rng: Generator, radius: float) -> Fault:
    size = max(radius * _sample_log_uniform(rng, 0.02, 0.11), 1.0)
    y, x = np.indices((2 * int(size) + 3,) * 2) - int(size) - 1
    return _make_filter_fault(np.clip(size + 0.5 - np.hypot(x, y), 0, 1))


def _make_motion_blur_fault(rng: Generator, radius: float) -> Fault:
    half_length = max(radius * _sample_log_uniform(rng, 0.03, 0.16), 1.0)
    y, x = np.indices((2 * int(half_length) + 3,) * 2) - int(half_length) - 1
    path = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    return _make_filter_fault(
        np.clip(1 - abs(path.imag), 0, 1) * np.clip(half_length - abs(path.real), 0, 1)
    )


def _make_filter_fault(kernel: Array) -> Fault:
    kernel = (kernel / kernel.sum()).astype(np.float32)
    return lambda image, *_: cv2.filter2D(image, -1, kernel)


def _make_exposure_fault(rng: Generator, radius: float) -> Fault:
    gain = float(rng.uniform(1.4, 2.6) if rng.random() < 0.7 else rng.uniform(0.2, 0.5))
    return lambda image, *_: image * gain


def _make_banding_fault(rng: Generator, radius: float) -> Fault:
    amplitude, sharpness = _sample_log_uniform(rng, 0.7, 14), _sample_log_uniform(rng, 0.3, 4)
    wave_vectors = [
        2 * np.pi * _sample_direction(rng) / max(radius * _sample_log_uniform(rng, 0.04, 0.5), 2.5)
        for _ in range(rng.choice([1, 1, 2]))
    ]

    def apply_fault(image: Array, iris: Circle, rng: Generator) -> Array:
        y, x = _make_pixel_grid(image.shape)
        for wave_vector in wave_vectors:
            wave = np.sin(
                float(wave_vector.real) * y
                + float(wave_vector.imag) * x
                + rng.uniform(0, 2 * np.pi)
            )
            image = image + float(amplitude / np.tanh(sharpness)) * np.tanh(sharpness * wave)
        return image

    return apply_fault


def _make_line_noise_fault(rng: Generator, radius: float) -> Fault:
    offsets = cv2.GaussianBlur(
        rng.normal(size=(1024, 1)), (1, 0), 0, None, _sample_log_uniform(rng, 0.3, 2)
    )
    offsets = offsets[:, 0] * _sample_log_uniform(rng, 2, 14) / offsets.std()
    axis = int(rng.integers(2))

    def apply_fault(image: Array, iris: Circle, rng: Generator) -> Array:
        lines = np.resize(offsets[rng.integers(3) :], image.shape[axis])
        return image + (lines if axis else lines[:, None])

    return apply_fault


def _make_upscaling_fault(rng: Generator, radius: float) -> Fault:
    scale = min(_sample_log_uniform(rng, 9, 30) / radius, 0.7)
    method = int(rng.choice([cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC]))

    def apply_fault(image: Array, *_: object) -> Array:
        size = [max(round(side * scale), 2) for side in image.shape[::-1]]
        resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return cv2.resize(resized, image.shape[::-1], interpolation=method)

    return apply_fault


def _make_sharpening_fault(rng: Generator, radius: float) -> Fault:
    amount, sigma = rng.uniform(0.5, 3), rng.uniform(0.7, 2.5)
    return lambda image, *_: image + amount * (image - cv2.GaussianBlur(image, (0, 0), sigma))


def _make_jpeg_fault(rng: Generator, radius: float) -> Fault:
    encode_options = [cv2.IMWRITE_JPEG_QUALITY, int(_sample_log_uniform(rng, 6, 50))]
    return lambda image, *_: np.asarray(
        cv2.imdecode(cv2.imencode(".jpg", _round_to_uint8(image), encode_options)[1], 0)
    )


def _sample_direction(rng: Generator) -> complex:
    """Return a unit vector, which is along a sensor axis with probability 0.5."""
    angle = rng.integers(2) * np.pi / 2 if rng.random() < 0.5 else rng.uniform(0, np.pi)
    return complex(np.exp(1j * angle))


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _make_pixel_grid(shape: tuple[int, ...]) -> list[Array]:
    return list(np.indices(shape, np.float32, sparse=True))


def _round_to_uint8(image: Array) -> Array:
    return np.asarray(np.clip(np.rint(image), 0, 255), np.uint8)


# The sampling weight of each fault, in the order of the optical path.
_OPTICAL_FAULT_WEIGHTS = {
    _make_printed_lens_fault: 3,
    _make_grating_fault: 2,
    _make_scratch_fault: 1,
    _make_defocus_fault: 3,
    _make_motion_blur_fault: 2,
    _make_exposure_fault: 1,
}
_SENSOR_FAULT_WEIGHTS = {
    _make_banding_fault: 3,
    _make_line_noise_fault: 1,
    _make_upscaling_fault: 4,
    _make_sharpening_fault: 1,
    _make_text_fault: 4,
    _make_logo_fault: 3,
    _make_jpeg_fault: 1,
}
