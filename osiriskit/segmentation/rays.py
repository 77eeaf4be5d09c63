"""Measure borders along rays from a center, in the network's maps and in the image."""

import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal
from osiriskit.arrays import Array

# The majority, as a fraction of all rays, that decides whether the pupil is dark or bright.
_MIN_POLARITY_MAJORITY_FRACTION = 0.2


@jit
def trace_outline(
    disc: Array, opening: Array, transform: Array, x: float, y: float, unit_vectors: Array
) -> tuple[Array, Array]:
    """Return the distance in image pixels at which `disc` turns negative, along each unit vector.

    Also return the logit of `opening` at that point. `transform` is the view's `map_to_image`.
    """
    radii, opening_logits = np.empty(len(unit_vectors)), np.empty(len(unit_vectors))
    column, row = (x - transform[0]) / transform[2], (y - transform[1]) / transform[3]
    length = 0.0
    for ray in range(len(unit_vectors)):
        dx, dy = unit_vectors[ray, 0], unit_vectors[ray, 1] * transform[2] / transform[3]
        # Adjacent rays have similar lengths, so start near the end of the previous one.
        length = max(np.floor(length) - 2, 0.0)
        inner_logit = _sample_bilinear(disc, column + dx * length, row + dy * length)
        if not inner_logit > 0:
            inner_logit, length = _sample_bilinear(disc, column, row), 0.0
        while inner_logit > 0 and length < disc.shape[1]:
            outer_logit = _sample_bilinear(
                disc, column + dx * (length + 1), row + dy * (length + 1)
            )
            length += 1 if outer_logit > 0 else inner_logit / (inner_logit - outer_logit)
            inner_logit = outer_logit
        radii[ray] = length * transform[2]
        opening_logits[ray] = _sample_bilinear(opening, column + dx * length, row + dy * length)
    return radii, opening_logits


@jit
def find_edges(
    image: Array,
    x: float,
    y: float,
    unit_vectors: Array,
    radii: Array,
    step: float,
    max_steps: int,
    window_size: int,
) -> tuple[Array, Array]:
    """Return the radius and the strength of the strongest edge within `max_steps` of each radius.

    Only edges of the majority's polarity count: rising from a dark pupil, or falling from a bright
    one. Without a majority, every strength is 0. An edge is the difference of `window_size` samples
    on each side, and its radius has subpixel precision.
    """
    edge_radii, strength = np.empty(len(unit_vectors)), np.empty(len(unit_vectors))
    intensities, gradients = (
        np.zeros((len(unit_vectors), 2 * (max_steps + window_size))),
        np.empty(2 * max_steps + 1),
    )
    polarity_votes = 0
    for ray in range(len(unit_vectors)):
        dx, dy, radial_difference = unit_vectors[ray, 0], unit_vectors[ray, 1], 0.0
        for i in range(intensities.shape[1]):
            offset = i - max_steps - window_size + 0.5
            radius = radii[ray] + offset * step
            for side in range(-1, 2):
                lateral_offset = 1.5 * side * step
                intensities[ray, i] += _sample_bilinear(
                    image,
                    x + dx * radius - dy * lateral_offset,
                    y + dy * radius + dx * lateral_offset,
                )
            radial_difference += intensities[ray, i] if offset > 0 else -intensities[ray, i]
        polarity_votes += 1 if radial_difference > 0 else -1
    sign = (
        np.sign(polarity_votes)
        if abs(polarity_votes) > _MIN_POLARITY_MAJORITY_FRACTION * len(unit_vectors)
        else 0
    )
    for ray in range(len(unit_vectors)):
        peak_index = 0
        for i in range(len(gradients)):
            gradients[i] = 0
            for k in range(window_size):
                gradients[i] += sign * (
                    intensities[ray, i + window_size + k] - intensities[ray, i + k]
                )
            peak_index = i if gradients[i] > gradients[peak_index] else peak_index
        edge_radii[ray], strength[ray] = radii[ray], 0
        if 0 < peak_index < 2 * max_steps:
            left, peak, right = (
                gradients[peak_index - 1],
                gradients[peak_index],
                gradients[peak_index + 1],
            )
            edge_radii[ray] += (
                peak_index - max_steps + 0.5 * (left - right) / (left - 2 * peak + right)
            ) * step
            strength[ray] = max(peak, 0.0) / (3 * window_size)
    return edge_radii, strength


@jit
def sample_circle(image: Array, x: float, y: float, radius: float, unit_vectors: Array) -> Array:
    """Return the nearest pixel at `radius` along each unit vector."""
    intensities = np.empty(len(unit_vectors))
    for ray in range(len(unit_vectors)):
        column, row = (
            int(x + 0.5 + unit_vectors[ray, 0] * radius),
            int(y + 0.5 + unit_vectors[ray, 1] * radius),
        )
        intensities[ray] = image[
            min(max(row, 0), len(image) - 1), min(max(column, 0), image.shape[1] - 1)
        ]
    return intensities


@jit_internal
def _sample_bilinear(image: Array, x: float, y: float) -> float:
    x = min(max(x, 0.0), image.shape[1] - 1.001)
    y = min(max(y, 0.0), image.shape[0] - 1.001)
    column, row = int(x), int(y)
    x_fraction, y_fraction = x - column, y - row
    upper = image[row, column] * (1 - x_fraction) + image[row, column + 1] * x_fraction
    lower = image[row + 1, column] * (1 - x_fraction) + image[row + 1, column + 1] * x_fraction
    value: float = upper * (1 - y_fraction) + lower * y_fraction
    return value
