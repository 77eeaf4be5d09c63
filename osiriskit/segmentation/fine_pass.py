"""Refine an iris proposal into contours and a mask, or into the reason for rejecting it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Contour, Segmentation, compute_unit_directions
from osiriskit.segmentation.borders import correct_gaze_angles, fit_iris_border, fit_pupil_border
from osiriskit.segmentation.discs import estimate_border_uncertainty, find_discs
from osiriskit.segmentation.network import (
    EYE_OPENING_CHANNEL,
    IRIS_CHANNEL,
    PUPIL_CHANNEL,
    CompiledSegmenterNetwork,
)
from osiriskit.segmentation.rays import sample_circle
from osiriskit.segmentation.views import InnerView, View

MIN_IRIS_RADIUS_PX = 7
# Lower than `MIN_IRIS_RADIUS_PX`, to allow for the error of the measurement.
_MIN_MEASURED_RADIUS_PX = 5.5
_MAX_CENTERING_PASSES = 4
_MIN_IRIS_PEAK_LOGIT = 10.0
# Limits on the standard deviation of a border, in iris radii.
_STABLE_LIMBUS_UNCERTAINTY_RADII = 0.03
_CONFIDENT_LIMBUS_UNCERTAINTY_RADII = 0.05
_USABLE_LIMBUS_UNCERTAINTY_RADII = 0.08
_MAX_LIMBUS_UNCERTAINTY_RADII = 0.11
_CONFIDENT_PUPIL_UNCERTAINTY_RADII = 0.025
_MAX_PUPIL_UNCERTAINTY_RADII = 0.07
# Added to the limit above, since the pupil of a small iris has a radius of 1 or 2 pixels.
_PUPIL_UNCERTAINTY_TOLERANCE_PX = 0.3
_MIN_BRIGHT_PUPIL_INTENSITY_RATIO = 0.8
_MIN_INNER_VIEW_RADIUS_PX = 18
_MIN_VISIBLE_FRACTION = 0.04

_SMALL_IRIS_MESSAGE = f"the iris's radius is under {MIN_IRIS_RADIUS_PX} pixels; move closer"
_UNCERTAIN_LIMBUS_MESSAGE = (
    "the iris's outer border cannot be seen; open the eye wider, and check the focus"
)
_UNCERTAIN_PUPIL_MESSAGE = (
    "the pupil cannot be seen; light the iris better, and keep reflections off it"
)
_OCCLUDED_IRIS_MESSAGE = "the iris is hidden; open the eye wider"
_MIN_UNOCCLUDED_LOGIT = 1.0


class IrisCandidate(NamedTuple):
    """A refined proposal. It has either a segmentation or a rejection reason.

    Its uncertainty is the standard deviation of the limbus, in iris radii.
    """

    iris: Circle
    uncertainty_radii: float
    segmentation: Segmentation | None = None
    rejection_reason: str = ""

    @property
    def is_clear(self) -> bool:
        """Whether an iris is certainly present, even if it is not usable."""
        return self.uncertainty_radii < (
            1.3 * _CONFIDENT_LIMBUS_UNCERTAINTY_RADII
            if self.segmentation
            else _STABLE_LIMBUS_UNCERTAINTY_RADII
        )

    @property
    def is_confident(self) -> bool:
        """Whether the iris is usable, and certain enough to end the search."""
        return (
            self.segmentation is not None
            and self.uncertainty_radii < _CONFIDENT_LIMBUS_UNCERTAINTY_RADII
        )


def refine_proposal(
    image: Array, network: CompiledSegmenterNetwork, proposal: Circle
) -> IrisCandidate | None:
    """Segment the iris near `proposal`. Return None if there is none."""
    if not (centered := _center_view(image, network, proposal)):
        return None
    view, maps, iris = centered
    uncertainty_radii = estimate_border_uncertainty(maps[IRIS_CHANNEL], view) / iris.radius
    if uncertainty_radii > 1.2 * _MAX_LIMBUS_UNCERTAINTY_RADII:
        return None
    if uncertainty_radii > _STABLE_LIMBUS_UNCERTAINTY_RADII:
        maps = network.predict_flip_averaged_logits(image, view := View.from_iris(iris))
    pupil = _locate_pupil(image, network, view, maps, iris)
    pupil_intensity, iris_intensity = (
        _measure_pupil_and_iris_intensity(image, pupil.circle, iris) if pupil else (0, 0)
    )
    if (
        pupil
        and pupil_intensity > _MIN_BRIGHT_PUPIL_INTENSITY_RATIO * iris_intensity
        and iris.radius >= _MIN_INNER_VIEW_RADIUS_PX
    ):
        # The network locates the limbus more accurately around a dark pupil.
        corners = np.rint(16 * pupil.points).astype(np.int32)
        darkened = cv2.fillConvexPoly(image.copy(), corners, iris_intensity / 4, cv2.LINE_AA, 4)
        if recentered := _center_view(darkened, network, iris):
            maps = network.predict_flip_averaged_logits(
                darkened, view := View.from_iris(recentered[2])
            )
    if maps[IRIS_CHANNEL].max() < _MIN_IRIS_PEAK_LOGIT:
        return None
    limbus = fit_iris_border(maps, view, find_discs(maps[IRIS_CHANNEL], view)[0])
    iris = limbus.circle
    candidate = IrisCandidate(
        iris, estimate_border_uncertainty(maps[IRIS_CHANNEL], view) / max(iris.radius, 1)
    )
    if candidate.uncertainty_radii > _MAX_LIMBUS_UNCERTAINTY_RADII:
        return None
    if iris.radius < _MIN_MEASURED_RADIUS_PX:
        return candidate._replace(rejection_reason=_SMALL_IRIS_MESSAGE)
    if candidate.uncertainty_radii > _USABLE_LIMBUS_UNCERTAINTY_RADII:
        return candidate._replace(rejection_reason=_UNCERTAIN_LIMBUS_MESSAGE)
    if not (pupil and _is_pupil_inside_iris(pupil.circle, iris)):
        return candidate._replace(rejection_reason=_UNCERTAIN_PUPIL_MESSAGE)
    mask, visible_area = compute_visible_mask(
        image.shape, maps[EYE_OPENING_CHANNEL], view, pupil, limbus
    )
    if visible_area <= _MIN_VISIBLE_FRACTION * math.pi * (iris.radius**2 - pupil.circle.radius**2):
        return candidate._replace(rejection_reason=_OCCLUDED_IRIS_MESSAGE)
    return candidate._replace(segmentation=Segmentation(*correct_gaze_angles(pupil, limbus), mask))


def is_near_proposal(iris: Circle, proposal: Circle) -> bool:
    """Return whether `iris` has nearly the center and the radius of `proposal`."""
    offset_radii = math.dist(iris[:2], proposal[:2]) / proposal.radius
    return offset_radii < 0.15 and abs(math.log(iris.radius / proposal.radius)) < 0.13


def _center_view(
    image: Array, network: CompiledSegmenterNetwork, proposal: Circle
) -> tuple[View, Array, Circle] | None:
    """Move the view until the detected iris agrees with it. Return None if that fails."""
    max_radius = min(max(image.shape), 2 * min(image.shape))
    for _ in range(_MAX_CENTERING_PASSES):
        if not _MIN_MEASURED_RADIUS_PX / 2 < proposal.radius <= max_radius:
            return None
        view = View.from_iris(proposal)
        maps = network.predict_logits(image, view)
        if not (circles := find_discs(maps[IRIS_CHANNEL], view)):
            return None
        if is_near_proposal(circles[0], proposal):
            return view, maps, circles[0]
        proposal = circles[0]
    return None


def _locate_pupil(
    image: Array, network: CompiledSegmenterNetwork, view: View, maps: Array, iris: Circle
) -> Contour | None:
    uncertainty_px = (
        estimate_border_uncertainty(maps[PUPIL_CHANNEL], view)
        if maps[PUPIL_CHANNEL].max() > 0
        else math.inf
    )
    if (
        uncertainty_px > _CONFIDENT_PUPIL_UNCERTAINTY_RADII * iris.radius
        and iris.radius >= _MIN_INNER_VIEW_RADIUS_PX
    ):
        inner_maps = network.predict_logits(image, inner_view := InnerView.from_iris(iris))
        if (
            inner_maps[PUPIL_CHANNEL].max() > 0
            and (
                inner_uncertainty_px := estimate_border_uncertainty(
                    inner_maps[PUPIL_CHANNEL], inner_view
                )
            )
            < uncertainty_px
        ):
            view, maps, uncertainty_px = inner_view, inner_maps, inner_uncertainty_px
    if (
        uncertainty_px
        > _MAX_PUPIL_UNCERTAINTY_RADII * iris.radius + _PUPIL_UNCERTAINTY_TOLERANCE_PX
    ):
        return None
    return fit_pupil_border(image, maps, view, find_discs(maps[PUPIL_CHANNEL], view)[0], iris)


def _is_pupil_inside_iris(pupil: Circle, iris: Circle) -> bool:
    outer_extent = math.dist(pupil[:2], iris[:2]) + pupil.radius
    return 0.06 * iris.radius < pupil.radius and outer_extent < 0.97 * iris.radius


def _measure_pupil_and_iris_intensity(image: Array, pupil: Circle, iris: Circle) -> list[float]:
    """Return the intensity just inside `pupil`, and that of the iris around it."""
    radii = 0.8 * pupil.radius, 0.7 * pupil.radius + 0.3 * iris.radius
    rings = (
        sample_circle(to_readonly(image), pupil.x, pupil.y, r, compute_unit_directions(16)[1])
        for r in radii
    )
    return [sorted(ring.tolist())[6] for ring in rings]


def compute_visible_mask(
    shape: tuple[int, ...], opening: Array, view: View, pupil: Contour, iris: Contour
) -> tuple[Array, int]:
    """Return the mask of unoccluded pixels between two convex contours, and its area.

    OpenCV's polygon filling differs between versions, so `_fill_annulus` rasterizes them.
    """
    mask, corner = np.zeros(shape, bool), (view.left, view.top)
    logits = cv2.resize(opening, (view.width, view.height))
    return mask, _fill_annulus(
        mask, logits, *corner, np.stack([pupil.points, iris.points]) - corner
    )


@jit
def _fill_annulus(mask: Array, logits: Array, left: int, top: int, contours: Array) -> int:
    height, width = logits.shape
    # For each contour and row, the range of columns inside the contour.
    starts, stops = np.full((2, height), width), np.zeros((2, height), np.int64)
    for contour_index in range(2):
        for point in range(contours.shape[1]):
            x0, y0 = contours[contour_index, point - 1, 0], contours[contour_index, point - 1, 1]
            x1, y1 = contours[contour_index, point, 0], contours[contour_index, point, 1]
            for row in range(
                max(int(np.ceil(min(y0, y1))), 0), min(int(np.ceil(max(y0, y1))), height)
            ):
                column = int(np.ceil(x0 + (x1 - x0) * (row - y0) / (y1 - y0)))
                starts[contour_index, row], stops[contour_index, row] = (
                    min(starts[contour_index, row], column),
                    max(stops[contour_index, row], column),
                )
    area = 0
    for row in range(max(-top, 0), min(height, mask.shape[0] - top)):
        start = max(starts[1, row], -left, 0)
        stop = min(stops[1, row], width, mask.shape[1] - left)
        pupil_start, pupil_stop = starts[0, row], stops[0, row]
        for column in range(start, stop):  # No branches, so that LLVM vectorizes it.
            is_visible = (logits[row, np.uint64(column)] > _MIN_UNOCCLUDED_LOGIT) & (
                (column < pupil_start) | (column >= pupil_stop)
            )
            mask[top + row, np.uint64(left + column)] = is_visible
            area += is_visible
    return area
