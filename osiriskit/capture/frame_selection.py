"""Select the best frames of each eye from a stream of any length."""

from bisect import insort
from collections.abc import Iterable

from osiriskit.capture.frame_assessor import EyeAssessment
from osiriskit.capture.frames import Frame
from osiriskit.errors import InvalidInputError, NoEyeError
from osiriskit.io import limits
from osiriskit.sources.types import NOT_AN_IMAGE_MESSAGE

SelectedFrame = tuple[Frame, EyeAssessment]


def select_best_frames(
    results: Iterable[tuple[Frame, list[EyeAssessment]]],
    max_count: int,
    *,
    include_unusable: bool = False,
) -> list[SelectedFrame]:
    """Return each side's `max_count` best usable eyes in order, then the unreadable frames.

    A side without a usable frame gets its best frame, for the advice. With `include_unusable`, any
    frame that has a template may be selected.
    """
    max_count = limits.validate_integer("`best`", max_count, limits.MAX_BEST_FRAME_COUNT)
    frames_by_side: dict[str, list[SelectedFrame]] = {}
    unreadable_frames: list[SelectedFrame] = []
    for frame, eyes in results:
        for eye in eyes:
            if eye.assessment or isinstance(eye.error, NoEyeError):
                insort(
                    side_frames := frames_by_side.setdefault(eye.side, []),
                    (frame, eye),
                    key=_get_sort_key,
                )
                del side_frames[max_count:]
            else:
                unreadable_frames.append(
                    (
                        frame,
                        EyeAssessment(
                            eye.side,
                            error=eye.error or InvalidInputError(NOT_AN_IMAGE_MESSAGE, frame.name),
                        ),
                    )
                )
    selected_frames = []
    for side, side_frames in sorted(frames_by_side.items()):
        usable_frames = [
            (frame, eye)
            for frame, eye in side_frames
            if eye.assessment and (include_unusable or eye.assessment.usable)
        ]
        # In a binocular burst, a blink has no side, and must not count as a third eye.
        selected_frames += usable_frames or (
            [] if not side and len(frames_by_side) > 1 else side_frames[:1]
        )
    return selected_frames + unreadable_frames


def _get_sort_key(selected_frame: SelectedFrame) -> float:
    assessment = selected_frame[1].assessment
    return -assessment.score if assessment else 1
