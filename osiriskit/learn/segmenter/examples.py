"""Training examples for the segmenter, and random views of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Contour, downscale_image
from osiriskit.segmentation.views import InnerView, View, standardize_image
from osiriskit.synthetic import Conditions, Identity, render_eye
from osiriskit.synthetic.backgrounds import render_background
from osiriskit.synthetic.faults import Camera

_IDENTITY_COUNT = 500
_BACKGROUND_FRACTION = 0.04
_CLOSED_EYE_FRACTION = 0.015
_SMALL_IRIS_FRACTION = 0.25
_SMALL_IRIS_RADIUS_RANGE_PX = 5.0, 24.0
_FAULTY_CAMERA_FRACTION = 0.2
_FLAT_PUPIL_FRACTION = 0.06
_VERTICAL_FLIP_FRACTION = 0.3
_TWO_EYES_FRACTION = 0.25
_get_identity = lru_cache(_IDENTITY_COUNT)(Identity.from_seed)

ViewKind = type[View] | tuple[int, int]
"""A class of views around the iris, or the shape of full-frame views."""


@dataclass(frozen=True, eq=False)
class SegmenterExample:
    """`contours` holds the pupil and the iris, or is empty if no iris is visible.

    `packed_mask` is the bit-packed eye opening. In a user's example `contours` is None, and
    `packed_mask` is the visible iris, which is then the only target.
    """

    image: Array
    packed_mask: Array
    iris: Circle
    contours: tuple[Contour, ...] | None

    @property
    def mask(self) -> Array:
        """The unpacked `packed_mask`, with values 0 and 255."""
        return (
            np.unpackbits(self.packed_mask, count=self.image.size).reshape(self.image.shape) * 255
        )


def render_example(seed: int, example_index: int) -> SegmenterExample:
    rng = np.random.default_rng([seed, example_index])
    if rng.random() < _BACKGROUND_FRACTION:
        image = render_background(rng)
        view_circle = Circle(rng.uniform(60, 260), rng.uniform(60, 180), rng.uniform(30, 90))
        return SegmenterExample(image, np.packbits(np.zeros_like(image)), view_circle, ())
    conditions = Conditions.wild(rng)
    if is_closed := rng.random() < _CLOSED_EYE_FRACTION:
        eyelid_position = rng.uniform(0, 0.6)
        conditions = replace(
            conditions, upper_lid=0.02 - eyelid_position, lower_lid=eyelid_position, aperture=0
        )
    eye = render_eye(_get_identity(seed, example_index % _IDENTITY_COUNT), conditions)
    pupil, iris = eye.truth.pupil, eye.truth.iris
    return SegmenterExample(
        eye.image, np.packbits(eye.opening), iris.circle, () if is_closed else (pupil, iris)
    )


def make_example_from_mask(image: Array, mask: Array) -> SegmenterExample:
    """Return an example from a grayscale `image` and a nonempty `mask` of its visible iris."""
    scale = min(1.0, 640 / max(image.shape))
    image, mask = (downscale_image(array, scale) for array in (image, mask.astype(np.uint8) * 255))
    (x, y), radius = cv2.minEnclosingCircle(cv2.findNonZero(mask))
    return SegmenterExample(image, np.packbits(mask > 127), Circle(x, y, radius), None)


def make_batch(
    rng: np.random.Generator, examples: Sequence[SegmenterExample], view_kind: ViewKind
) -> tuple[Array, Array, Array]:
    """Return the inputs, the target maps, and whether each of `examples` has all three maps."""
    inputs, targets = [], []
    camera = Camera.sample_random(rng, examples[0].iris.radius)
    for index, example in enumerate(examples):
        if example.contours and rng.random() < _FAULTY_CAMERA_FRACTION:
            example = _apply_camera_faults(rng, camera, example)
        pair = [example, examples[index - 2]]
        is_synthetic = all(member.contours is not None for member in pair)
        if is_synthetic and isinstance(view_kind, tuple) and rng.random() < _TWO_EYES_FRACTION:
            image, target_maps = _sample_binocular_view(rng, pair, view_kind)
        else:
            image, target_maps = _sample_view(rng, example, view_kind)
        row_step = -1 if rng.random() < _VERTICAL_FLIP_FRACTION else 1
        flip_index = np.s_[..., ::row_step, :: rng.choice([1, -1])]
        inputs.append(
            make_network_input(
                np.ascontiguousarray(_apply_random_tone_curve(rng, image)[flip_index])
            )
        )
        targets.append(target_maps[flip_index])
    has_all_maps = np.array([example.contours is not None for example in examples])
    return np.stack(inputs), np.stack(targets), has_all_maps


def _sample_view(
    rng: np.random.Generator, example: SegmenterExample, view_kind: ViewKind
) -> tuple[Array, Array]:
    """Return the uint8 image and the target maps of a random view of `example`."""
    if example.contours and rng.random() < _FLAT_PUPIL_FRACTION * (
        3 if view_kind is InnerView else 1
    ):
        example = _fill_pupil(rng, example, example.contours[0])
    if view_kind is not InnerView and rng.random() < _SMALL_IRIS_FRACTION:
        example = _downscale_example(
            rng, example, np.exp(rng.uniform(*np.log(_SMALL_IRIS_RADIUS_RANGE_PX)))
        )
    if isinstance(view_kind, tuple):
        view = _sample_full_frame_view(rng, example, view_kind)
    else:
        view = view_kind.from_iris(_sample_proposal(rng, example.iris, is_coarse=view_kind is View))
    return view.extract_input(example.image), _make_target_maps(example, view)


def _sample_binocular_view(
    rng: np.random.Generator, examples: list[SegmenterExample], shape: tuple[int, int]
) -> tuple[Array, Array]:
    images, target_maps = zip(
        *(_sample_view(rng, example, (shape[0], shape[1] // 2)) for example in examples),
        strict=True,
    )
    return np.concatenate(images, -1), np.concatenate(target_maps, -1)


def _apply_camera_faults(
    rng: np.random.Generator, camera: Camera, example: SegmenterExample
) -> SegmenterExample:
    """Return `example` as `camera` captures it or, occasionally, with a narrow eye opening."""
    if rng.random() < 0.12:
        camera = Camera(
            camera.radius, 1, opening=(rng.uniform(-0.45, -0.05), rng.uniform(0.2, 0.7))
        )
    image, mask = camera.capture_image(
        example.image.astype(np.float32), example.mask > 0, example.iris, rng
    )
    return replace(example, image=image, packed_mask=np.packbits(mask))


def _fill_pupil(
    rng: np.random.Generator, example: SegmenterExample, pupil: Contour
) -> SegmenterExample:
    """Fill `pupil`, including reflections and eyelashes, with one intensity, as in red-eye."""
    points = pupil.points if rng.random() < 0.5 else Contour.around(*pupil.circle).points
    vertices, intensity = np.rint(16 * points).astype(np.int32), rng.uniform(60, 290)
    # close to the iris's intensity, so that only texture distinguishes them
    if rng.random() < 0.5:
        radius = (pupil.circle.radius + example.iris.radius) / 2
        ring = Contour.around(*example.iris[:2], radius).points.astype(int)
        x, y = ring.clip(0, np.array(example.image.shape[::-1]) - 1).T
        intensity = np.percentile(example.image[y, x], 35) * rng.uniform(0.75, 1.2)
    return replace(
        example, image=cv2.fillConvexPoly(example.image.copy(), vertices, intensity, cv2.LINE_AA, 4)
    )


def _downscale_example(
    rng: np.random.Generator, example: SegmenterExample, radius: float
) -> SegmenterExample:
    """Downscale `example` to an iris of `radius` pixels, and add sensor noise."""
    scale = min(radius / example.iris.radius, 1.0)
    image, mask = (downscale_image(array, scale) for array in (example.image, example.mask))
    noise = rng.standard_normal(image.shape, np.float32) * (4 * rng.random() ** 2)
    x, y = (np.array(example.iris[:2]) + 0.5) * scale - 0.5
    contours = example.contours and tuple(
        Contour((contour.points + 0.5) * scale - 0.5, contour.angles)
        for contour in example.contours
    )
    return SegmenterExample(
        cv2.add(image, noise, dtype=cv2.CV_8U),
        np.packbits(mask > 127),
        Circle(x, y, example.iris.radius * scale),
        contours,
    )


def _sample_proposal(rng: np.random.Generator, iris: Circle, *, is_coarse: bool) -> Circle:
    """Return `iris` with the position and scale errors of an earlier detection pass."""
    x, y, log_scale = rng.normal(0, 0.17 if is_coarse and rng.random() < 0.15 else 0.06, 3)
    # the entire eye, with a dark iris detected as the pupil
    if is_coarse and rng.random() < 0.06:
        x, y, log_scale = *rng.normal(0, 0.5, 2), rng.uniform(0.3, 1.3)
    radius = iris.radius
    return Circle(iris.x + x * radius, iris.y + y * radius, radius * np.exp(log_scale))


def _sample_full_frame_view(
    rng: np.random.Generator, example: SegmenterExample, shape: tuple[int, int]
) -> View:
    height, width = example.image.shape
    pixel_step = min(
        max(height, width) / max(shape) * rng.uniform(0.8, 1.25), example.iris.radius / 4
    )
    if rng.random() < 0.15:  # a small eye in a wide frame
        pixel_step = example.iris.radius / rng.uniform(3.5, 7)
    max_offset = (
        np.abs(np.array([width, height]) - np.array(shape[::-1]) * pixel_step) / 2 + 0.03 * width
    )
    x, y = np.array([width, height]) / 2 + max_offset * rng.uniform(-1, 1, 2)
    return View.from_center(x, y, pixel_step, shape)


def _apply_random_tone_curve(rng: np.random.Generator, image: Array) -> Array:
    """Apply a random monotonic tone curve to `image`, and standardize the result."""
    control_points = np.cumsum(np.exp(rng.normal(0, 0.35, 7)))
    lookup_table = np.interp(np.arange(256), np.linspace(0, 255, 7), control_points)
    lookup_table = (lookup_table - lookup_table[0]) * (255 / (lookup_table[-1] - lookup_table[0]))
    return standardize_image(cv2.LUT(image, lookup_table.astype(np.float32)))


def _make_target_maps(example: SegmenterExample, view: View) -> Array:
    target_maps = np.zeros((3, *view.map_shape), np.float32)
    target_maps[2] = cv2.resize(
        view.extract_pixels(example.mask), view.map_shape[::-1], interpolation=cv2.INTER_AREA
    )
    target_maps[2] /= 255
    x0, y0, dx, dy = view.map_to_image
    for contour, target_map in zip(example.contours or (), target_maps, strict=False):
        circle = contour.circle
        x = np.arange(target_map.shape[1], dtype=np.float32) * dx + (x0 - circle.x)
        y = np.arange(target_map.shape[0], dtype=np.float32)[:, None] * dy + (y0 - circle.y)
        radii = np.hypot(*(contour.points - circle[:2]).T).astype(np.float32)
        angle_indices = np.rint(np.arctan2(-y, x) * (len(radii) / 2 / np.pi)).astype(np.intp)
        # A soft edge makes the logit a signed distance, which locates boundaries to subpixel
        # accuracy.
        target_map[:] = 0.5 + 0.5 * np.tanh(
            (radii[angle_indices] - np.sqrt(x * x + y * y)) * (1.4 / dx)
        )
    return target_maps


def make_network_input(image: Array) -> Array:
    """Zero-pad the standardized `image`, and return its 2x2 cells, `(4, h/2 + 1, w/2 + 1)`."""
    padded_image = np.pad(image, 1)
    return np.array([padded_image[row::2, column::2] for row in (0, 1) for column in (0, 1)])
