"""Render what surrounds and occludes a synthetic iris: lids, skin, lashes, brow and spectacles."""

import numpy as np

from osiriskit.arrays import Array
from osiriskit.synthetic.canvas import Canvas, blend_layers, compute_gaussian


class Eyelids:
    """Two skewed arcs between the eye's corners."""

    def __init__(self, canvas: Canvas) -> None:
        sample_uniform, conditions = canvas.sample_uniform, canvas.conditions
        self.center_u, self.half_width = (
            sample_uniform(-1, 1) * sample_uniform(0.1, 0.9),
            sample_uniform(1.8, 2.7),
        )
        corner_offset = -np.sign(conditions.gaze) * (self.half_width - 0.85)
        self.center_u += abs(conditions.gaze) ** 0.5 * float(corner_offset - self.center_u)
        corner = (conditions.lower_lid - conditions.upper_lid) / 2
        corner += sample_uniform(0, 0.38) * (conditions.lower_lid + conditions.upper_lid)
        self._knots = np.linspace(-3, 3, 241)
        slope = sample_uniform(-0.15, 0.15) * self._knots
        self._upper = corner + slope - (corner + conditions.upper_lid) * self._sample_arc(canvas)
        self._lower = corner + slope + (conditions.lower_lid - corner) * self._sample_arc(canvas)
        self.position = (canvas.u - self.center_u) / self.half_width
        self.below_upper = canvas.v - self.interpolate_upper(self.position).astype(np.float32)
        self.above_lower = self.interpolate_lower(self.position).astype(np.float32) - canvas.v

    def interpolate_upper(self, lid_position: Array) -> Array:
        """Return the upper lid's v at `lid_position`, which is from -1 to 1 between the corners."""
        return np.asarray(np.interp(lid_position, self._knots, self._upper))

    def interpolate_lower(self, lid_position: Array) -> Array:
        return np.asarray(np.interp(lid_position, self._knots, self._lower))

    def to_u_coordinate(self, lid_position: Array) -> Array:
        return self.center_u + lid_position * self.half_width

    def _sample_arc(self, canvas: Canvas) -> Array:
        t = self._knots
        arc = (1 - np.abs(t) ** canvas.sample_uniform(1.7, 2.6)) * (
            1 + canvas.sample_uniform(-0.3, 0.3) * np.tanh(t)
        )
        # The lower bound limits the opening where the iris lies in a corner.
        return np.asarray(arc / max(np.interp(-self.center_u / self.half_width, t, arc), 0.55))


def render_skin(canvas: Canvas, lids: Eyelids) -> Array:
    """Return the skin's intensity, about 1, with its creases and the lids' margins."""
    sample_uniform = canvas.sample_uniform
    eye_weight = 1 - canvas.compute_smoothstep(np.abs(lids.position) - 1.05, 0.2)
    intensity = (
        1
        + sample_uniform(0, 0.09) * canvas.generate_noise(1.5)
        + sample_uniform(0, 0.04) * canvas.generate_noise(0.25)
    )
    intensity += sample_uniform(0, 0.05) * canvas.generate_noise(0.03)
    shade = sample_uniform(0, 0.4) * compute_gaussian(lids.below_upper, sample_uniform(0.1, 0.7))
    for _ in range(canvas.rng.integers(0, 3)):
        shade += sample_uniform(0.05, 0.45) * compute_gaussian(
            lids.below_upper + sample_uniform(0.15, 1.1), sample_uniform(0.015, 0.12)
        )
    shade += sample_uniform(0, 0.25) * compute_gaussian(
        lids.above_lower + sample_uniform(0.4, 1.4), sample_uniform(0.05, 0.3)
    )
    rim = sample_uniform(0.04, 0.12)
    shade += sample_uniform(-0.2, 0.25) * compute_gaussian(lids.above_lower + rim, rim)
    shade += sample_uniform(0, 0.25) * compute_gaussian(lids.above_lower + 2.4 * rim, rim)
    intensity *= 1 - np.minimum(shade, 0.85) * eye_weight
    if canvas.sample_bernoulli(0.3):  # Moles and nostrils: dark discs that are not pupils.
        radii = canvas.rng.uniform(0.04, 0.35, (3, 1)) * canvas.rng.uniform(0.7, 1.3, (3, 2))
        moles = canvas.draw_ellipses(canvas.rng.uniform(-6, 6, (3, 2)), radii)
        intensity *= 1 - sample_uniform(0.3, 0.9) * canvas.blur_layer(moles, 0.03)
    return intensity


def render_lash_line(canvas: Canvas, lids: Eyelids) -> Array:
    """Return the coverage of the dark band at the roots of the upper lashes."""
    thickness = canvas.sample_uniform(0.01, 0.16)
    band = compute_gaussian(lids.below_upper + 0.5 * thickness, thickness)
    band *= 1 - canvas.compute_smoothstep(np.abs(lids.position) - 1, 0.15)
    strength = canvas.sample_uniform(0, 1.3) * (1 + 0.2 * canvas.generate_noise(0.1))
    return np.asarray(np.clip(band * strength, 0, 1))


def render_lashes(canvas: Canvas, lids: Eyelids) -> Array:
    """Return the coverage of the lashes of both lids."""
    rng, conditions, sample_uniform = canvas.rng, canvas.conditions, canvas.sample_uniform
    count, divergence, tilt = conditions.lashes, sample_uniform(0.3, 1.3), sample_uniform(-0.4, 0.4)
    # Lashes grow in tufts that share a direction.
    tuft_indices = rng.integers(0, count // 3 + 1, count)
    lid_position = rng.uniform(-0.95, 0.95, count + 1)[tuft_indices] + rng.normal(0, 0.025, count)
    spread = (
        divergence * lid_position
        + tilt
        + rng.normal(0, 0.16, count + 1)[tuft_indices]
        + rng.normal(0, 0.1, count)
    )
    points_down = rng.random(count) < conditions.droop
    roots = np.column_stack(
        [
            lids.to_u_coordinate(lid_position),
            lids.interpolate_upper(lid_position) - rng.uniform(0, 0.14, count),
        ]
    )
    lengths = sample_uniform(0.25, 1.1) * rng.uniform(0.4, 1.2, count)
    upper = _generate_hair_curves(
        rng, roots, np.where(points_down, spread, np.pi - spread), lengths
    )

    count = int(count * sample_uniform(0.05, 0.45))
    lid_position = rng.uniform(-0.9, 0.9, count)
    roots = np.column_stack(
        [
            lids.to_u_coordinate(lid_position),
            lids.interpolate_lower(lid_position) + rng.uniform(0.12, 0.3, count),
        ]
    )
    lengths = sample_uniform(0.15, 0.55) * rng.uniform(0.4, 1.2, count)
    lower = _generate_hair_curves(
        rng, roots, divergence * lid_position + rng.normal(0, 0.35, count), lengths
    )

    hairs, width = np.concatenate([upper, lower]), sample_uniform(0.009, 0.024)
    coverage = np.maximum(
        canvas.draw_strokes(hairs[:, :4], width), canvas.draw_strokes(hairs, 0.55 * width)
    )
    return canvas.blur_layer(coverage, sample_uniform(0.002, 0.012) * sample_uniform(1, 2.2))


def render_brow(canvas: Canvas) -> Array:
    """Return the coverage of an eyebrow and, at random, of hair over the face."""
    rng, sample_uniform = canvas.rng, canvas.sample_uniform
    count, height = int(rng.integers(0, 500)), sample_uniform(1.7, 3.8)
    u = rng.uniform(-3.5, 3.5, count)
    v = (
        -height
        + 0.06 * u**2
        + sample_uniform(-0.15, 0.15) * u
        + rng.normal(0, sample_uniform(0.1, 0.3), count)
    )
    heading = rng.choice([-1, 1]) * rng.normal(1.8, 0.25, count)
    hairs = _generate_hair_curves(
        rng, np.column_stack([u, v]), heading, rng.uniform(0.3, 0.9, count)
    )
    if canvas.sample_bernoulli(0.15):
        roots = rng.normal([sample_uniform(-5, 5), -3.5], 0.7, (60, 2))
        fringe = _generate_hair_curves(rng, roots, rng.normal(0, 0.2, 60), rng.uniform(1, 3.5, 60))
        hairs = np.concatenate([hairs, fringe])
    return canvas.blur_layer(
        canvas.draw_strokes(hairs, sample_uniform(0.01, 0.03)), sample_uniform(0.003, 0.04)
    )


def add_spectacles(canvas: Canvas, image: Array) -> tuple[Array, Array]:
    """Add a lens and its rim to `image`. Also return the coverage of what they occlude."""
    rng, sample_uniform = canvas.rng, canvas.sample_uniform
    u, v = (
        (canvas.u - sample_uniform(-0.7, 0.7)) / sample_uniform(2.8, 4.5),
        (canvas.v - sample_uniform(0, 0.9)) / sample_uniform(2, 3.2),
    )
    edge = np.sqrt(np.sqrt(np.square(u * u) + np.square(v * v))) - 1
    rim = canvas.compute_smoothstep(
        sample_uniform(0.015, 0.09) - np.abs(edge), sample_uniform(0.004, 0.02)
    )
    count = int(rng.integers(1, 4))
    centers = rng.normal(0, 1.4, (count, 2))
    radii = rng.uniform(0.08, 0.4, (count, 1)) * rng.uniform(0.7, 1.3, (count, 2))
    glare = canvas.blur_layer(canvas.draw_ellipses(centers, radii), sample_uniform(0.01, 0.06))
    image = image + sample_uniform(0, 0.15) * np.maximum(canvas.generate_noise(1.5), 0)
    image = blend_layers(
        blend_layers(image, sample_uniform(0.02, 1.2), rim), 1.6 / canvas.conditions.exposure, glare
    )
    return image, np.maximum(rim, glare)


def _generate_hair_curves(
    rng: np.random.Generator, roots: Array, heading: Array, lengths: Array
) -> Array:
    """Return `(n, 6, 2)` slightly curved polylines. A `heading` of 0 points down."""
    headings = heading[:, None] + rng.normal(0, 0.4, (len(roots), 1)) * np.linspace(0, 1, 6)
    steps = np.stack([np.sin(headings), np.cos(headings)], axis=2) * lengths[:, None, None] / 5
    return roots[:, None] + np.cumsum(steps, axis=1) - steps[:, :1]
