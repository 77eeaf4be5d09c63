"""Decode a loaded source, and segment its images into one `EyeResult` for each eye."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError, NoEyeError, call_catching_errors
from osiriskit.geometry import Segmentation
from osiriskit.io import sides
from osiriskit.normalization.strip import OSIRIS_ID, Strip
from osiriskit.segmentation import Segmenter, segment_eyes, trace
from osiriskit.sources.types import EyeImage, EyeResult, LoadedSource, OsirisCode


class EyeCandidates(NamedTuple):
    """The decoded alternatives for one side of an ISO record, or for any other source.

    `results` is ordered by descending quality, and is lazy so that unused images are not decoded.
    `selected_side` selects an eye if an image shows two.
    """

    results: Iterable[EyeResult]
    selected_side: str = ""


def decode_source(
    loaded: LoadedSource, scheme: Scheme, follows_osiris: bool
) -> list[EyeCandidates]:
    """Return the content of `loaded`. An OSIRIS code is decoded as a template of `scheme`."""
    match loaded:
        case Template():
            return [EyeCandidates([EyeResult(template=loaded)])]
        case Strip():
            return [EyeCandidates([EyeResult(strip=loaded)])]
        case OsirisCode():
            if not scheme.bank_id:
                raise InvalidInputError(
                    f"the encoder '{scheme.encoder}' needs an eye image or a strip, got an OSIRIS"
                    " code"
                )
            scheme = scheme if follows_osiris else replace(scheme, normalizer=OSIRIS_ID)
            template = Template.from_code_image(scheme, loaded.code, loaded.mask)
            return [EyeCandidates([EyeResult(template=template)])]
    images_by_side = loaded.group_by_side()
    if loaded.segmentation and (image_count := sum(map(len, images_by_side.values()))) > 1:
        raise InvalidInputError(f"`contours` apply to 1 image, but the record has {image_count}")
    return [
        EyeCandidates(map(partial(_decode_image, side, follows_osiris), images), images[0].side)
        for side, images in images_by_side.items()
    ]


def segment_candidates(
    candidate_groups: list[EyeCandidates], segmenter: Segmenter, follows_osiris: bool
) -> list[EyeResult]:
    """Return the segmented eyes. One of two eyes may have an `error`; other errors are raised."""
    groups = [_segment_first_usable(group, segmenter, follows_osiris) for group in candidate_groups]
    if len(groups[0]) > 1:  # one image that shows two eyes
        return groups[0]
    eyes = [eye for (eye,) in groups]
    for eye in eyes:
        if eye.error:
            # A corrupt image fails its record, but a closed eye does not fail the other eye.
            if all(other.error for other in eyes) or not isinstance(eye.error, NoEyeError):
                raise eye.error
            eye.error = NoEyeError(f"the {sides.SIDE_NAMES[eye.side]}: {eye.error}")
    return eyes


def _decode_image(side: str, luminance: bool, image: EyeImage) -> EyeResult:
    try:
        return EyeResult(side, image.to_gray(luminance=luminance), image.segmentation)
    except IrisError as error:
        return EyeResult(side, error=error)


def _segment_first_usable(
    candidates: EyeCandidates, segmenter: Segmenter, follows_osiris: bool
) -> list[EyeResult]:
    """Return the eyes of the first candidate that can be segmented, or else the first error."""
    failed_eyes = []
    for candidate in candidates.results:
        try:
            return _segment_image(candidate, candidates.selected_side, segmenter, follows_osiris)
        except IrisError as error:
            failed_eyes.append(EyeResult(candidate.side, error=error))
    return failed_eyes[:1]


def _segment_image(
    candidate: EyeResult, selected_side: str, segmenter: Segmenter, follows_osiris: bool
) -> list[EyeResult]:
    """Return the eyes in `candidate.image`. Raise the error of a single unusable eye."""
    if candidate.error:
        raise candidate.error
    if candidate.image is None or candidate.segmentation:
        return [candidate]
    segmentations = segment_eyes(candidate.image, segmenter)
    if segmentation := segmentations.get(selected_side) or segmentations.get(""):
        segmentations = {candidate.side: segmentation}
    eyes = [
        _make_eye_result(side, candidate.image, segmentation, follows_osiris)
        for side, segmentation in segmentations.items()
    ]
    if len(eyes) == 1 and eyes[0].error:
        raise eyes[0].error
    return eyes


def _make_eye_result(
    side: str, image: Array, segmentation: Segmentation | IrisError, follows_osiris: bool
) -> EyeResult:
    """Convert a value of `segment_eyes`, and trace its contours if `follows_osiris`."""
    if follows_osiris and isinstance(segmentation, Segmentation) and segmentation.kind != "osiris":
        segmentation = call_catching_errors(trace, image, segmentation)
    if isinstance(segmentation, IrisError):
        return EyeResult(side, error=segmentation)
    return EyeResult(side, image, segmentation)
