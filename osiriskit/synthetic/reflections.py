"""Render corneal reflections: lamps, ring lights and windows."""

import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import compute_unit_directions
from osiriskit.synthetic.canvas import Canvas, compute_gaussian
from osiriskit.synthetic.face import Eyelids


def render_glints(canvas: Canvas, lids: Eyelids) -> Array:
    """Return the coverage of the specular reflections."""
    rng, sample_uniform = canvas.rng, canvas.sample_uniform
    cluster_center = rng.normal(0, 0.13 if canvas.sample_bernoulli(0.7) else 0.35, 2)
    if canvas.sample_bernoulli(0.25):
        centers = cluster_center + sample_uniform(0.1, 0.2) * compute_unit_directions(8)[1]
        radii = np.full((8, 2), sample_uniform(0.02, 0.042))
    else:
        count = int(rng.integers(0, 5))
        centers = cluster_center + rng.normal(0, 0.16, (count, 2))
        radii = sample_uniform(0.02, 0.1) * rng.uniform(0.6, 1.4, (count, 2))
    if canvas.sample_bernoulli(0.5):  # Reflections in the tear film of the lower lid.
        count = int(rng.integers(1, 9))
        lid_positions = rng.normal(sample_uniform(-0.3, 0.3), 0.12, count)
        tears = np.column_stack(
            [
                lids.to_u_coordinate(lid_positions),
                lids.interpolate_lower(lid_positions) + rng.normal(0, 0.015, count),
            ]
        )
        centers = np.concatenate([centers, tears])
        radii = np.concatenate([radii, rng.uniform(0.3, 1, (count, 2)) * [0.05, 0.018]])
    spots = canvas.blur_layer(canvas.draw_ellipses(centers, radii), sample_uniform(0.003, 0.02))
    if not canvas.conditions.ring_light:
        return spots
    return np.maximum(_render_ring_light(canvas), spots * canvas.sample_bernoulli(0.3))


def render_window(canvas: Canvas) -> Array:
    """Return the intensity that a window's reflection adds, distorted by the cornea."""
    rng, sample_uniform, brightness = canvas.rng, canvas.sample_uniform, canvas.conditions.window
    light = np.zeros_like(canvas.u)
    for _ in range(rng.integers(1, 4) if brightness else 0):
        x, y, softness = (
            sample_uniform(-0.75, 0.75),
            sample_uniform(-0.45, 0.35),
            sample_uniform(0.008, 0.06),
        )
        u, v = (
            canvas.u - x + 0.7 * x * np.square(canvas.v),
            canvas.v - y + sample_uniform(-0.3, 0.3) * canvas.u,
        )
        half_width, half_height = sample_uniform(0.04, 0.28), sample_uniform(0.06, 0.42)
        pane = canvas.compute_smoothstep(
            half_width - np.abs(u), softness
        ) * canvas.compute_smoothstep(half_height - np.abs(v), softness)
        bars = np.maximum(
            compute_gaussian(u + sample_uniform(-0.2, 0.2), 0.025),
            compute_gaussian(v + sample_uniform(-0.3, 0.3), 0.025),
        )
        scene = np.clip(1 + sample_uniform(0, 0.5) * canvas.generate_noise(0.12), 0, 2)
        light += (
            brightness * sample_uniform(0.3, 1) * pane * (1 - sample_uniform(0, 1) * bars) * scene
        )
    return light


def _render_ring_light(canvas: Canvas) -> Array:
    """Return the coverage of a ring light's reflection and its halo."""
    radius, sample_uniform = canvas.conditions.ring_light, canvas.sample_uniform
    u, v = canvas.rng.normal(0, 0.055, 2).tolist()
    distance = np.hypot(canvas.u - u, canvas.v - v)
    ring = canvas.compute_smoothstep(
        sample_uniform(0.008, 0.03) - np.abs(distance - radius), sample_uniform(0.003, 0.012)
    )
    return np.maximum(
        ring,
        sample_uniform(0, 0.5) ** 2
        * compute_gaussian(distance, radius + sample_uniform(0.05, 0.2)),
    )
