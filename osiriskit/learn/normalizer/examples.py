"""Labeled training examples for the denoiser, and batches of them from a simulated camera."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from osiriskit.arrays import Array
from osiriskit.errors import NoEyeError
from osiriskit.geometry import Circle, Contour, Segmentation
from osiriskit.normalization.denoising import DenoiserInput, prepare_denoiser_input
from osiriskit.normalization.rubber_sheet import RubberSheet
from osiriskit.normalization.strip import Strip
from osiriskit.segmentation import segment
from osiriskit.synthetic.captures import render_captures
from osiriskit.synthetic.faults import Camera

_EYELASH_FRACTION = 0.4  # of captures, which get unmasked eyelashes
_CROP_MARGIN_IRIS_RADII = 1.25  # on each side of the iris center


class NormalizerExample(NamedTuple):
    """A uint8 grayscale image with `smooth` contours. Images of one eye share an `eye_id`."""

    image: Array
    segmentation: Segmentation
    eye_id: Hashable


def render_eye_examples(seed: int, eye_index: int) -> list[NormalizerExample]:
    examples = []
    for eye in render_captures(seed, eye_index):
        try:
            # Train on the segmenter's output, so that examples have its errors, such as missed
            # eyelashes.
            segmentation = segment(eye.image)
        except NoEyeError:
            segmentation = eye.truth
        examples.append(crop_example(NormalizerExample(eye.image, segmentation, (seed, eye_index))))
    return examples


def crop_example(example: NormalizerExample) -> NormalizerExample:
    """Return `example` cropped to a square around the iris."""
    image, segmentation, eye_id = example
    x, y, radius = segmentation.iris.circle
    left, top = (max(round(center - _CROP_MARGIN_IRIS_RADII * radius), 0) for center in (x, y))
    crop_slice = np.s_[
        top : round(y + _CROP_MARGIN_IRIS_RADII * radius),
        left : round(x + _CROP_MARGIN_IRIS_RADII * radius),
    ]
    pupil, iris = (
        contour.moved(-left, -top) for contour in (segmentation.pupil, segmentation.iris)
    )
    return NormalizerExample(
        image[crop_slice].copy(),
        Segmentation(pupil, iris, segmentation.mask[crop_slice].copy()),
        eye_id,
    )


def make_batch(
    examples_by_eye: Sequence[Sequence[NormalizerExample]], camera: Camera, rng: Generator
) -> tuple[list[DenoiserInput], list[Strip]]:
    """Return denoiser inputs of two consecutive captures of each eye, and its reference strip.

    The reference strip is the second image's, without camera faults or denoising.
    """
    pairs = [
        [captures[index] for index in rng.permutation(len(captures))[:2]]
        for captures in examples_by_eye
    ]
    denoiser_inputs = [
        prepare_denoiser_input(*_simulate_capture(example, camera, rng))
        for pair in pairs
        for example in pair
    ]
    return denoiser_inputs, [
        RubberSheet()(reference.image, reference.segmentation) for _, reference in pairs
    ]


def _simulate_capture(
    example: NormalizerExample, camera: Camera, rng: Generator
) -> tuple[Array, Segmentation]:
    image, segmentation, _ = example
    scale = min(camera.radius * rng.uniform(0.95, 1.05) / segmentation.iris.circle.radius, 1.0)
    size = [max(round(side * scale), 8) for side in image.shape[::-1]]
    intensities = cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(segmentation.mask.astype(np.uint8), size) > 0
    scales, radius = np.divide(size, image.shape[::-1]), segmentation.iris.circle.radius * scale
    contours = []
    for contour, error_px in (
        (segmentation.pupil, 0.08 + 0.002 * radius),
        (segmentation.iris, 0.1 + 0.01 * radius),
    ):
        points = (contour.points + 0.5) * scales - 0.5
        points += (points - points.mean(axis=0)) * rng.normal(0, error_px / radius)
        contours.append(Contour(points + rng.normal(0, error_px, 2), contour.angles))
    pupil, iris = contours
    if rng.random() < _EYELASH_FRACTION:
        intensities *= 1 - _render_eyelash_shadows(intensities.shape, iris.circle, rng)
    image, mask = camera.capture_image(intensities, mask, iris.circle, rng)
    return image, Segmentation(pupil, iris, mask)


def _render_eyelash_shadows(shape: tuple[int, ...], iris: Circle, rng: Generator) -> Array:
    """Return the attenuation by thin eyelashes and their shadows, which no segmenter masks."""
    lash_count, slope_spread, mean_slope = (
        int(rng.integers(5, 45)),
        rng.uniform(0, 0.7),
        rng.normal(0, 0.2),
    )
    root_offsets = rng.uniform(-1.1, 1.1, (lash_count, 1))
    vertical_offsets = (
        rng.uniform(0.5, 1.4) * rng.uniform(0.5, 1.2, (lash_count, 1)) * np.linspace(0, 1, 5)
    )
    slope = slope_spread * root_offsets + mean_slope + rng.normal(0, 0.15, (lash_count, 1))
    x = (
        root_offsets
        + slope * vertical_offsets
        + rng.normal(0, 0.12, (lash_count, 1)) * vertical_offsets**2
    )
    polylines = np.dstack(
        [iris.x + iris.radius * x, iris.y + iris.radius * (vertical_offsets - 0.5)]
    )
    polylines, layer = np.rint(16 * polylines).astype(np.int32), np.zeros(shape, np.uint8)
    for point_count, intensity in (5, 90), (4, 170), (3, 255):
        cv2.polylines(layer, list(polylines[:, :point_count]), False, intensity, 1, cv2.LINE_AA, 4)
    blur_sigma_px = rng.uniform(0.004, 0.022) * iris.radius + 0.2
    attenuation = rng.uniform(0.15, 0.9) * iris.radius / 100 / 255
    return cv2.GaussianBlur(layer * np.float32(attenuation), (0, 0), blur_sigma_px)
