"""The public functions that assess images and bursts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.capture.frame_assessor import EyeAssessment, FrameAssessor
from osiriskit.capture.frame_selection import select_best_frames
from osiriskit.capture.frames import Frame, iter_frames
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError, NoEyeError
from osiriskit.pipeline import Pipeline
from osiriskit.sources.types import NOT_AN_IMAGE_MESSAGE, Source


@dataclass(frozen=True, eq=False)
class Checked:
    """The assessment of one eye in one frame.

    Attributes
    ----------
    path : str or None
        The file, if the frame came from one.
    frame : int or None
        Its one-based number in a file of several images, or among in-memory frames.
    eye : {"L", "R", ""}
        Its side, if the frame shows two eyes or is labelled.
    score : float
        From 0 to 100: the higher, the better it will match.
    usable : bool
        Whether it can be enrolled, which requires a score of at least 30.
    advice : str
        What to change. It is empty if no defect was found, and never for an unusable frame.
    template : Template or None
        Ready to enrol or to match.
    error : IrisError or None
        Why there is no template: a `NoEyeError`, or another if the frame could not be read.
    image : ndarray of uint8 or None
        The grayscale frame. Only `best_frames` sets it.
    """

    path: str | None
    frame: int | None
    eye: str
    score: float
    usable: bool
    advice: str
    template: Template | None = field(default=None, repr=False)
    error: IrisError | None = field(default=None, repr=False)
    image: Array | None = field(default=None, repr=False)

    @property
    def unread(self) -> bool:
        """Whether the frame could not be read as an image."""
        return self.error is not None and not isinstance(self.error, NoEyeError)


def check(
    frames: Source | Iterable[Source],
    pipeline: Pipeline | None = None,
    *,
    workers: Workers | None = None,
) -> Iterator[Checked]:
    """Assess how well each of `frames` will match, lazily and in constant memory.

    Parameters
    ----------
    frames : source, or any iterable of sources
        A path may also be a directory, a manifest, a multi-page TIFF or a video. A camera may
        reuse its buffer.
    pipeline : Pipeline, optional
        Segments the frames, and makes their templates.
    workers : Workers, optional
        Workers prefetch frames. Without them, each result is yielded before the next frame is read.

    Yields
    ------
    Checked
        One for each eye of each frame, in order. A frame that cannot be read is unusable.

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> frames = (render_eye(Identity.from_seed(1), Conditions(blur=b)).image for b in (1, 8))
    >>> [(result.usable, result.advice[:12]) for result in check(frames)]
    [(True, ''), (False, 'out of focus')]
    """
    for frame, eyes in _assess_sources(frames, pipeline, workers, include_image=False):
        yield from (_to_checked(frame, eye) for eye in eyes)


def best_frames(
    frames: Source | Iterable[Source],
    best: int = 1,
    pipeline: Pipeline | None = None,
    *,
    workers: Workers | None = None,
) -> list[Checked]:
    """Return the best of `frames`, and keep no other frames in memory.

    Parameters
    ----------
    frames, pipeline, workers
        As for `check`.
    best : int
        The maximum number of frames for each side.

    Returns
    -------
    list of Checked
        The usable frames of each side with their images, by descending score. A side without one
        gets its best frame, for the advice. Frames that could not be read come last.

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> frames = (render_eye(Identity.from_seed(1), Conditions(blur=b)).image for b in (3, 1, 8))
    >>> [result.frame for result in best_frames(frames, 2)]
    [2, 1]
    """
    selected_frames = select_best_frames(
        _assess_sources(frames, pipeline, workers, include_image=True), best
    )
    return [_to_checked(frame, eye) for frame, eye in selected_frames]


def _assess_sources(
    frames: Source | Iterable[Source],
    pipeline: Pipeline | None,
    workers: Workers | None,
    *,
    include_image: bool,
) -> Iterator[tuple[Frame, list[EyeAssessment]]]:
    pipeline = pipeline or Pipeline()
    assessor = FrameAssessor(pipeline, pipeline.profile, include_image)
    return assessor.assess_frames(iter_frames(frames), workers or Workers(1))


def _to_checked(frame: Frame, eye: EyeAssessment) -> Checked:
    location = frame.path or None, frame.frame_number, eye.side
    if eye.assessment:
        return Checked(*location, *eye.assessment, eye.template, None, eye.image)
    error = eye.error or InvalidInputError(NOT_AN_IMAGE_MESSAGE, frame.name)
    return Checked(*location, 0.0, False, error.reason, None, error)
