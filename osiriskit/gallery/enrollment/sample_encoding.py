"""Encode sources into templates with quality scores, and group them into batches."""

import pickle
import tempfile
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice, tee
from typing import NamedTuple

from osiriskit._compute.workers import Workers
from osiriskit.capture.frame_assessor import EyeAssessment, FrameAssessor
from osiriskit.capture.frame_selection import SelectedFrame, select_best_frames
from osiriskit.capture.frames import Frame, iter_frames
from osiriskit.datasets import subject_names
from osiriskit.datasets.samples import LabeledSource, validate_sample_tuple
from osiriskit.encoding.template import Template
from osiriskit.errors import IrisError, call_catching_errors, error_context
from osiriskit.gallery.storage.store import Entry
from osiriskit.io import sides
from osiriskit.matching.matcher import TemplateOrError
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.sources.loading import get_source_name, get_source_side, load_source, snapshot_source
from osiriskit.sources.types import Eye, Source

type SourceEntry = tuple[Source | IrisError, Entry]
"""A source, or the error that its labels caused, with those labels."""

_PROFILE_LOOKAHEAD_COUNT = 16

_MAX_SPOOL_MEMORY_BYTES = 2**26


class PendingSample(NamedTuple):
    """One encoded eye that is not stored yet.

    `date` is set only for a sample from another gallery, and `advice` only for an unusable image.
    """

    entry: Entry
    template: TemplateOrError
    quality: int | None
    date: int | None = None
    advice: str | None = None


def parse_samples(samples: Iterable[LabeledSource]) -> Iterator[SourceEntry]:
    """Validate the labels of `samples`, and copy any buffer that an iterator may reuse."""
    has_stable_buffers = isinstance(samples, list | tuple)
    for source, subject, eye in map(validate_sample_tuple, samples):
        yield _parse_labels(source if has_stable_buffers else snapshot_source(source), subject, eye)


def sort_by_subject(samples: Iterable[SourceEntry]) -> Iterator[SourceEntry]:
    """Make each subject's samples adjacent, with subjects in the order of first appearance."""
    samples_by_subject = defaultdict(list)
    for sample in samples:
        samples_by_subject[sample[1].subject].append(sample)
    return chain.from_iterable(samples_by_subject.values())


def infer_profile(
    samples: Iterator[SourceEntry], pipeline: Pipeline
) -> tuple[Profile, Iterator[SourceEntry]]:
    """Return the profile that the first `samples` imply, and an iterator over all of them.

    Each of the first samples is loaded before the next is read, since a generator may rewrite one
    file.
    """
    first_samples = [
        (
            source
            if isinstance(source, IrisError)
            else call_catching_errors(load_source, source, pipeline.contours),
            entry,
        )
        for source, entry in islice(samples, _PROFILE_LOOKAHEAD_COUNT)
    ]
    sources = (source for source, _ in first_samples if not isinstance(source, IrisError))
    return pipeline.profile_for(sources), chain(first_samples, samples)


def encode_samples(
    samples: Iterator[SourceEntry], assessor: FrameAssessor, workers: Workers
) -> Iterator[list[PendingSample]]:
    """Yield the encoded eyes of each of `samples`.

    Leading templates of the expected scheme bypass `workers`, since they need no processing.
    """
    scheme = assessor.profile.scheme
    for source, entry in samples:
        if not (isinstance(source, Template) and source.scheme.latest == scheme.latest):
            samples = chain([(source, entry)], samples)
            break
        yield [PendingSample(entry, source, None)]
    samples, samples_to_assess = tee(samples)
    frames = (
        Frame(_attach_side(source, entry.eye), entry.sample) for source, entry in samples_to_assess
    )
    for (_, eyes), (_, entry) in zip(assessor.assess_frames(frames, workers), samples, strict=True):
        yield [_make_pending_sample(entry, eye) for eye in eyes]


def encode_best_frames(
    samples: Iterable[SourceEntry],
    assessor: FrameAssessor,
    workers: Workers,
    frame_count: int,
    *,
    include_unusable: bool,
    is_sorted: bool,
) -> Iterator[list[PendingSample]]:
    """Yield each subject's best `frame_count` frames of each side, out of all of their sources.

    A source's frames are read before the next sample is taken, since they may share one camera.
    Unless each subject's samples are adjacent (`is_sorted`), nothing is yielded before the end.
    """
    frame_subjects: deque[str] = deque()
    selections_by_subject: dict[str, list[SelectedFrame]] = {}

    def read_frames() -> Iterator[Frame]:
        for source, entry in samples:
            burst = _attach_side(source, entry.eye) if entry.sample else source
            for frame in [Frame(burst)] if isinstance(burst, IrisError) else iter_frames(burst):
                frame_subjects.append(entry.subject)
                yield frame._replace(source=_attach_side(frame.source, entry.eye))

    def pop_selection(subject: str) -> list[PendingSample]:
        return [
            _make_pending_sample(Entry(subject, "", frame.name), eye)
            for frame, eye in selections_by_subject.pop(subject)
        ]

    assessed_frames = assessor.assess_frames(read_frames(), workers)
    for subject, results in groupby(assessed_frames, lambda _: frame_subjects.popleft()):
        previous_selection = [
            (frame, [eye]) for frame, eye in selections_by_subject.get(subject, ())
        ]
        selection = select_best_frames(
            chain(previous_selection, results), frame_count, include_unusable=include_unusable
        )
        # An empty source releases the frame's pixels.
        selections_by_subject[subject] = [
            (frame._replace(source=b""), eye) for frame, eye in selection
        ]
        if is_sorted:
            yield pop_selection(subject)
    yield from map(pop_selection, list(selections_by_subject))


def _make_pending_sample(entry: Entry, eye: EyeAssessment) -> PendingSample:
    entry = entry._replace(eye=eye.side) if eye.side else entry
    if not (assessment := eye.assessment):
        return PendingSample(entry, eye.template_or_error, None)
    return PendingSample(
        entry,
        eye.template_or_error,
        int(assessment.score),
        advice=None if assessment.usable else assessment.advice,
    )


def _attach_side(source: Source | IrisError, side: str) -> Source | IrisError:
    return Eye(source, side) if side and not isinstance(source, IrisError | Template) else source


def _parse_labels(source: Source, subject: str, eye: str) -> SourceEntry:
    name = get_source_name(source)
    try:
        return source, Entry(
            subject_names.normalize_subject_name(subject),
            sides.parse_side(eye) or get_source_side(source),
            name,
        )
    except IrisError as error:
        error.path = name or None
        return error, Entry(str(subject), str(eye), name)


def group_by_subject(
    samples: Iterable[PendingSample], is_deferred: Callable[[str], bool]
) -> Iterator[list[PendingSample]]:
    """Yield all samples of each deferred subject as one group, after `samples` is exhausted.

    Any other sample is yielded immediately, as a group of one. Deferred samples are spooled to an
    anonymous temporary file, so that only their offsets stay in memory.
    """
    offsets_by_subject: dict[str, array[int]] = defaultdict(partial(array, "q"))
    with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
        for sample in samples:
            if not is_deferred(subject := sample.entry.subject):
                yield [sample]
                continue
            offsets_by_subject[subject].append(spool.tell())
            with error_context(tempfile.gettempdir()):
                spool.write(pickle.dumps(tuple(sample)))
                spool.flush()
        for subject_offsets in offsets_by_subject.values():
            group = []
            for offset in subject_offsets:
                spool.seek(offset)
                group.append(PendingSample(*pickle.load(spool)))
            yield group


def build_batches(
    groups: Iterable[Iterable[PendingSample]], batch_size: int
) -> Iterator[list[PendingSample]]:
    """Concatenate `groups` into batches. A batch exceeds `batch_size` only to complete a group."""
    batch: list[PendingSample] = []
    for group in groups:
        batch += group
        if len(batch) >= batch_size:
            yield batch
            batch = []
    if batch:
        yield batch
