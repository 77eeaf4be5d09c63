"""Detect one iris, or the two of a binocular frame, in coarse-to-fine passes."""

import math
from collections.abc import Iterator

from osiriskit.arrays import Array
from osiriskit.errors import NoEyeError
from osiriskit.geometry import Circle, Segmentation
from osiriskit.io.sides import SIDE_NAMES
from osiriskit.segmentation.discs import find_discs
from osiriskit.segmentation.fine_pass import (
    MIN_IRIS_RADIUS_PX,
    IrisCandidate,
    is_near_proposal,
    refine_proposal,
)
from osiriskit.segmentation.network import IRIS_CHANNEL, CompiledSegmenterNetwork
from osiriskit.segmentation.views import View

_MAX_SMALL_FRAME_SIDE_PX = 400
# If an iris has this radius in a view, a second iris would have been detected in that view too.
_MIN_DETECTABLE_RADIUS_VIEW_PX = 5.0
# Image pixels per view pixel at which an iris of `MIN_IRIS_RADIUS_PX` becomes detectable.
_MIN_TILE_STEP_PX = 1.4
_MAX_SMALL_RADIUS_FRAME_FRACTION = 0.08
_MAX_SMALL_DETECTION_UNCERTAINTY_RADII = 0.042
_MAX_PROPOSALS_PER_VIEW = 6
_MIN_FACE_EYE_DISTANCE_RADII = 7.5
_MIN_FACE_DEPTH_EYE_DISTANCES = 1.0
_CROP_ADVICE = "crop its eyes"


def find_irises(
    image: Array, network: CompiledSegmenterNetwork
) -> dict[str, Segmentation | NoEyeError]:
    """Segment the irises of a grayscale `image`, keyed by side: "L" and "R", or "" for a single
    eye.

    If only one of two eyes is usable, the other's value is its error. Raise `NoEyeError` if none is
    usable.
    """
    if min(image.shape) < 2 * (MIN_IRIS_RADIUS_PX - 1):
        raise NoEyeError(
            "no eye found: the image is too small, at {1}x{0} pixels".format(*image.shape)
        )
    candidates: list[IrisCandidate] = []
    for views in _generate_coarse_views(image.shape):
        for proposal in _propose_irises(image, network, views):
            confident_irises = [
                candidate.iris
                for candidate in candidates
                if candidate.is_confident and not _is_outlier(candidate, image.shape)
            ]
            is_known = any(is_near_proposal(proposal, candidate.iris) for candidate in candidates)
            if not is_known and all(_can_be_eye_pair(proposal, iris) for iris in confident_irises):
                candidates += filter(None, [refine_proposal(image, network, proposal)])
        min_radius = _MIN_DETECTABLE_RADIUS_VIEW_PX * views[0].width / views[0].shape[1]
        if any(
            candidate.is_confident
            and candidate.iris.radius > min_radius
            and not _is_outlier(candidate, image.shape)
            for candidate in candidates
        ):
            break
    eyes = _select_distinct_eyes(candidates)
    if not eyes or (len(eyes) == 1 and _is_outlier(eyes[0], image.shape)):
        raise NoEyeError(f"no eye found; if the image shows a whole face, {_CROP_ADVICE}")
    sides = _assign_sides(eyes, len(image)) if len(eyes) > 1 else {"": eyes[0]}
    if not eyes[0].segmentation:
        hint = f". If the image shows a whole face, {_CROP_ADVICE}" * _is_small_detection(
            eyes[0], image.shape
        )
        raise NoEyeError(eyes[0].rejection_reason + hint)
    return {
        side: eye.segmentation or NoEyeError(f"the {SIDE_NAMES[side]}: {eye.rejection_reason}")
        for side, eye in sides.items()
    }


def _generate_coarse_views(frame_shape: tuple[int, ...]) -> Iterator[list[View]]:
    """Yield the views of each pass. Later passes have more resolution, for small irises."""
    long_side = max(frame_shape)
    aspect_scale = min(math.sqrt(max(long_side / min(frame_shape) / 1.5, 1)), 2)
    yield [
        View.from_frame(
            frame_shape, round(aspect_scale * (48 if long_side <= _MAX_SMALL_FRAME_SIDE_PX else 64))
        )
    ]
    yield [View.from_frame(frame_shape, round(aspect_scale * min(128, max(1.2 * long_side, 32))))]
    if long_side > 170 * aspect_scale:
        yield View.make_tiles(frame_shape, max(long_side / (420 * aspect_scale), _MIN_TILE_STEP_PX))


def _propose_irises(
    image: Array, network: CompiledSegmenterNetwork, views: list[View]
) -> list[Circle]:
    """Return the iris proposals in `views`, by descending logit."""
    proposals = []
    for view in views:
        logits = network.predict_logits(image, view)[IRIS_CHANNEL]
        x0, y0, dx, dy = view.map_to_image
        for disc in find_discs(logits, view, _MAX_PROPOSALS_PER_VIEW):
            proposals.append((logits[round((disc.y - y0) / dy), round((disc.x - x0) / dx)], disc))
    return [disc for _, disc in sorted(proposals, reverse=True)[: 2 * _MAX_PROPOSALS_PER_VIEW]]


def _is_small_detection(candidate: IrisCandidate, frame_shape: tuple[int, ...]) -> bool:
    return candidate.iris.radius < _MAX_SMALL_RADIUS_FRAME_FRACTION * math.sqrt(
        frame_shape[0] * frame_shape[1]
    )


def _is_outlier(candidate: IrisCandidate, frame_shape: tuple[int, ...]) -> bool:
    """Return whether `candidate` is both small and uncertain, as round background objects are."""
    return (
        _is_small_detection(candidate, frame_shape)
        and candidate.uncertainty_radii > _MAX_SMALL_DETECTION_UNCERTAINTY_RADII
    )


def _can_be_eye_pair(first: Circle, second: Circle) -> bool:
    are_disjoint = math.dist(first[:2], second[:2]) > 0.95 * (first.radius + second.radius)
    return are_disjoint and 0.55 < first.radius / second.radius < 1.8


def _select_distinct_eyes(candidates: list[IrisCandidate]) -> list[IrisCandidate]:
    """Return the best of `candidates`, and each clear one that can be a second eye."""
    eyes: list[IrisCandidate] = []
    for candidate in sorted(
        candidates, key=lambda candidate: (not candidate.segmentation, candidate.uncertainty_radii)
    ):
        if not eyes or (
            candidate.is_clear and all(_can_be_eye_pair(candidate.iris, eye.iris) for eye in eyes)
        ):
            eyes.append(candidate)
    return eyes


def _assign_sides(eyes: list[IrisCandidate], height: int) -> dict[str, IrisCandidate]:
    """Label two `eyes` by side. The subject's right eye has the smaller x coordinate."""
    if len(eyes) > 2:
        raise NoEyeError(f"the image shows {len(eyes)} eyes; crop it to one person's")
    right, left = sorted(eyes, key=lambda eye: eye.iris.x)
    dx, dy = left.iris.x - right.iris.x, left.iris.y - right.iris.y
    if abs(dy) > dx:
        raise NoEyeError("the image shows two eyes, one above the other; rotate it or crop it")
    height_below_eyes = height - (left.iris.y + right.iris.y) / 2
    if (
        dx > _MIN_FACE_EYE_DISTANCE_RADII * left.iris.radius
        and height_below_eyes > _MIN_FACE_DEPTH_EYE_DISTANCES * dx
    ):
        raise NoEyeError(f"the image shows a whole face; {_CROP_ADVICE}")
    return {"L": left, "R": right}
