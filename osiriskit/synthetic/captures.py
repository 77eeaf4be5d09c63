"""Render several captures of one synthetic eye for training, with realistic variation."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from osiriskit.arrays import Array
from osiriskit.synthetic.conditions import Conditions
from osiriskit.synthetic.eye import SyntheticEye, render_eye
from osiriskit.synthetic.identity import Identity, generate_band_noise, generate_smooth_noise

_CAPTURES_PER_EYE = 3


def render_captures(seed: int, eye_index: int) -> Iterator[SyntheticEye]:
    """Yield captures of one eye, with more varied texture and dilation than `Conditions.hard`."""
    rng = np.random.default_rng([seed, eye_index, 3])
    identity = Identity.from_seed(seed, eye_index, 3)
    texture, dilation = _randomize_texture(identity.texture, rng), rng.uniform(0.25, 0.52)
    upper_lid, lashes, droop = rng.uniform(0.3, 1.1), rng.uniform(10, 190), rng.uniform(-0.2, 1)
    iris_intensity = rng.uniform(0.25, 0.75)
    for _ in range(_CAPTURES_PER_EYE):
        conditions = replace(
            Conditions.hard(rng, (256, 304)),
            radius=rng.uniform(88, 100),
            dilation=float(np.clip(rng.normal(dilation, 0.06), 0.17, 0.64)),
            upper_lid=max(rng.normal(upper_lid, 0.13), 0.15),
            lower_lid=rng.uniform(0.6, 1.15),
            lashes=int(lashes),
            droop=float(np.clip(rng.normal(droop, 0.15), 0, 1)),
            iris_grey=iris_intensity,
            blur=0.5 * 4 ** rng.random() ** 2,
            noise=0.3,
            spectacles=rng.random() < 0.08,
            window=rng.uniform(0.02, 0.4) * (rng.random() < 0.08),
        )
        yield render_eye(replace(identity, texture=_deform_texture(texture, rng)), conditions)


def _randomize_texture(texture: Array, rng: Generator) -> Array:
    """Weaken the fibers of `texture`, and add multiscale noise and freckles, as in dark irises."""
    radial_profile = texture.mean(axis=1, keepdims=True)
    slope, stretch = rng.uniform(-0.3, 0.4), rng.uniform(3, 6)
    mottling = sum(
        (radial_cycles / 8) ** -slope
        * generate_band_noise(rng, radial_cycles, radial_cycles * stretch)
        for radial_cycles in (1.5, 3, 6, 12, 24)
    )
    freckles = np.clip(generate_band_noise(rng, 9, 60) - rng.uniform(2, 3.5), 0, 0.6) * rng.choice(
        [-8, 5]
    )
    detail = (texture - radial_profile) * rng.uniform(0.1, 0.9) + rng.uniform(
        0.005, 0.026
    ) * mottling
    # Many irises are nearly smooth outside the collarette.
    min_contrast, depth = rng.uniform(0.25, 1), np.linspace(0, 1, len(texture))[:, None]
    detail *= min_contrast + (1 - min_contrast) * np.exp(-((depth / rng.uniform(0.15, 0.6)) ** 2))
    return np.asarray(radial_profile + detail + rng.uniform(0, 0.02) * freckles, np.float32)


def _deform_texture(texture: Array, rng: Generator) -> Array:
    """Apply a random radial and angular deformation to `texture`, as between two captures."""
    grid: list[Array] = list(np.indices(texture.shape, np.float32))
    rows, columns = grid
    mobility = 4 * rows * (len(texture) - 1 - rows) / len(texture) ** 2
    rows += mobility * (rng.normal(0, 0.9) + 0.5 * generate_smooth_noise(rng, texture.shape, 60))
    columns += 0.6 * generate_smooth_noise(rng, texture.shape, 60)
    return cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
