"""Encode and assess frames in one pass, on any workers."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from osiriskit._compute.workers import Workers
from osiriskit.capture.advice import diagnose_missing_eye
from osiriskit.capture.assessment import Assessment, assess_image
from osiriskit.capture.frames import Frame
from osiriskit.errors import InvalidInputError, IrisError, NoEyeError, call_catching_errors
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.sources.loading import get_source_side, load_source
from osiriskit.sources.types import EyeImage, EyeResult, LoadedSource


@dataclass(eq=False, slots=True)
class EyeAssessment(EyeResult):
    """An `EyeResult` without segmentation and strip. An encoded image also has an `assessment`."""

    assessment: Assessment | None = None


@dataclass(frozen=True)
class FrameAssessor:
    """Runs `Pipeline.process` and assesses each eye. `include_image` keeps the grayscale image."""

    pipeline: Pipeline
    profile: Profile
    include_image: bool = False

    def __call__(self, loaded: LoadedSource) -> list[EyeAssessment]:
        """Return each eye of `loaded`. A failure is returned as an eye that has an `error`."""
        if isinstance(loaded, EyeImage) and self.pipeline.contours and not loaded.segmentation:
            message = "`contours` are looked up by file name, but the frame has no path"
            return [EyeAssessment(error=InvalidInputError(message))]
        eyes = call_catching_errors(self.pipeline.process, loaded, self.profile)
        if isinstance(eyes, IrisError):
            return [_diagnose_failure(eyes, loaded)]
        return [self._assess_eye(eye) for eye in eyes]

    def assess_frames(
        self, frames: Iterable[Frame], workers: Workers
    ) -> Iterator[tuple[Frame, list[EyeAssessment]]]:
        """Yield each of `frames`, in order, with its eyes. An error's path is the frame's name."""
        pending_frames: deque[Frame] = deque()

        def load_frame(frame: Frame) -> LoadedSource | IrisError:
            pending_frames.append(frame)
            if isinstance(frame.source, IrisError):
                return frame.source
            return call_catching_errors(load_source, frame.source, self.pipeline.contours)

        for eyes in workers.executor.map_batched(
            _assess_source, map(load_frame, frames), workers.executor.broadcast_value(self)
        ):
            frame = pending_frames.popleft()
            side = "" if isinstance(frame.source, IrisError) else get_source_side(frame.source)
            for eye in eyes:
                eye.side = eye.side or side
                if eye.error:
                    eye.error.path = eye.error.path or frame.name or None
            yield frame, eyes

    def _assess_eye(self, eye: EyeResult) -> EyeAssessment:
        if eye.image is None:
            return EyeAssessment(eye.side, template=eye.template, error=eye.error)
        assessment = call_catching_errors(assess_image, *eye.get_stages())
        if isinstance(assessment, IrisError):
            return EyeAssessment(eye.side, error=assessment)
        image = eye.image if self.include_image else None
        return EyeAssessment(eye.side, image, template=eye.template, assessment=assessment)


def _assess_source(
    loaded: LoadedSource | IrisError, assessor: FrameAssessor
) -> list[EyeAssessment]:
    return [EyeAssessment(error=loaded)] if isinstance(loaded, IrisError) else assessor(loaded)


def _diagnose_failure(error: IrisError, loaded: LoadedSource) -> EyeAssessment:
    """Return `error` as an eye. If no eye was found, add advice from the entire frame."""
    with suppress(IrisError):
        is_missing_eye = type(error) is NoEyeError
        images_by_side = (
            loaded.group_by_side() if is_missing_eye and isinstance(loaded, EyeImage) else {}
        )
        if len(images_by_side) == 1:
            side, images = images_by_side.popitem()
            advice = diagnose_missing_eye(images[0].to_gray(luminance=False), error.reason)
            return EyeAssessment(side, error=NoEyeError(advice))
    return EyeAssessment(error=error)
