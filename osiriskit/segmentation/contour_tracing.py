"""Trace contours as OSIRIS does, so that new probes match the templates that it enrolled.

After Othman, Dorizzi and Garcia-Salicetti (2016): each border is the best path through the radial
gradient of the image, unwrapped around the pupil. The points are sparse above and below the iris,
so the path follows the lids there. The segmenter's circles bound the search.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.errors import NoEyeError
from osiriskit.geometry import Contour, Segmentation
from osiriskit.segmentation.osiris_mask import compute_strict_mask

_PUPIL_SEARCH_MARGIN_RADII = 0.1
_MIN_LIMBUS_SEARCH_RADII = 0.8
_MAX_LIMBUS_SEARCH_RADII = 1.15


class Diameters(NamedTuple):
    """The minimum and maximum diameters of the pupil and the iris to trace, in pixels."""

    least_pupil: float = 0
    most_pupil: float = math.inf
    least_iris: float = 0
    most_iris: float = math.inf


def trace(image: Array, found: Segmentation, bounds: Diameters | None = None) -> Segmentation:
    """Trace integer contours, as OSIRIS does, near the borders of the segmentation `found`.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width)
    found : Segmentation
    bounds : Diameters, optional

    Returns
    -------
    Segmentation
        Its `kind` is "osiris".
    """
    bounds = bounds or Diameters()
    pupil, iris = found.pupil.circle, found.iris.circle
    center = math.floor(pupil.x), math.floor(pupil.y)
    # OSIRIS steps by one pixel, which suits a radius of up to 160 pixels.
    step_px = max(1.0, iris.radius / 160)
    margin = _PUPIL_SEARCH_MARGIN_RADII * iris.radius
    radii = _list_search_radii(
        "pupil", pupil.radius - margin, pupil.radius + margin, *bounds[:2], step_px
    )
    angles = _list_search_angles(4 * step_px / max(int(pupil.radius - 0.5), 4), ((45, 135),), 2)
    inner = _trace_border(image, center, radii, angles)

    min_limbus_radius = max(
        pupil.radius / 0.7, bounds.least_iris / 2 or _MIN_LIMBUS_SEARCH_RADII * iris.radius
    )
    radii = _list_search_radii(
        "iris",
        min(min_limbus_radius, 0.9 * iris.radius),
        _MAX_LIMBUS_SEARCH_RADII * iris.radius,
        bounds.least_iris,
        bounds.most_iris * 1.5,
        step_px,
    )
    angles = _list_search_angles(2 * step_px / int(min_limbus_radius), ((-1, 180), (225, 315)), 3)
    outer = _trace_border(image, center, radii, angles)
    return Segmentation(inner, outer, compute_strict_mask(image, found), "osiris")


def _list_search_radii(
    border_name: str,
    low: float,
    high: float,
    min_diameter: float,
    max_diameter: float,
    step_px: float,
) -> Array:
    radii = np.arange(math.floor(max(low, 1)), high + step_px, step_px)
    # The margin of three steps lets the gradient be computed at the bounds.
    radii = radii[
        (radii >= min_diameter / 2 - 3 * step_px) & (radii <= max_diameter / 2 + 3 * step_px)
    ]
    if len(radii) < 3:
        raise NoEyeError(
            f"no {border_name} found within the configuration's diameters,"
            f" {min_diameter:g} to {max_diameter:g} pixels"
        )
    return radii


@lru_cache(256)
def _list_search_angles(
    step: float, sparse_ranges: tuple[tuple[int, int], ...], factor: int
) -> Array:
    """Return angles `step` radians apart, or `factor` times that in `sparse_ranges` (degrees)."""
    angles, angle = [], 0.0
    while angle < 2 * math.pi:
        if any(low < math.degrees(angle) < high for low, high in sparse_ranges):
            angle += (factor - 1) * step
        # Round as a saved file does, so that the saved contour gives the same strip.
        angles.append(float(f"{angle:.6g}"))
        angle += step
    return np.array(angles, np.float32)


def _trace_border(image: Array, center: tuple[int, int], radii: Array, angles: Array) -> Contour:
    unit_vectors = np.array([np.cos(angles), -np.sin(angles)])
    x, y = ((center[k] + radii[:, None] * unit_vectors[k]).astype(np.int32) for k in range(2))
    polar = image[y.clip(0, len(image) - 1), x.clip(0, image.shape[1] - 1)]
    # The median filter removes glints and lashes, and preserves the borders.
    polar = cv2.medianBlur(polar, 3).astype(np.float32)
    polar = cv2.GaussianBlur(polar, (11, 5), 2, None, 1, cv2.BORDER_REPLICATE)
    gradients = np.maximum(cv2.Sobel(polar, -1, 0, 1), 0)
    rows, columns = _find_best_path(np.ascontiguousarray(gradients.T)), np.arange(len(angles))
    return Contour(np.column_stack([x[rows, columns], y[rows, columns]]), angles)


@jit
def _find_best_path(gains: Array) -> Array:
    """Return the row at each angle that maximizes the total gain, by the Viterbi algorithm.

    Adjacent angles differ by at most one row.
    """
    angle_count, row_count = gains.shape
    # Two revolutions make the path's end continuous with its start.
    totals, path = (
        np.zeros((2 * angle_count + 1, row_count + 2), np.float32),
        np.empty(angle_count, np.int64),
    )
    for step in range(2 * angle_count):
        for row in range(row_count):
            best_previous = max(totals[step, row], totals[step, row + 1], totals[step, row + 2])
            totals[step + 1, row + 1] = (
                best_previous + gains[(step + angle_count // 2) % angle_count, row]
            )
    low, high = 1, row_count
    for step in range(2 * angle_count - 1, -1, -1):
        best_row = (low + high) // 2
        for row in range(low, high + 1):
            best_row = row if totals[step + 1, row] > totals[step + 1, best_row] else best_row
        if angle_count <= step + angle_count // 2 < 2 * angle_count:
            path[step + angle_count // 2 - angle_count] = best_row - 1
        low, high = max(best_row - 1, 1), min(best_row + 1, row_count)
    return path
