"""Rebuild a gallery with another profile, from the images of its samples."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.capture.frame_assessor import FrameAssessor
from osiriskit.capture.frames import Frame, parse_frame_name, read_frame
from osiriskit.datasets import Dataset, Sample
from osiriskit.datasets.samples import LabeledSource
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.gallery.enrollment.sample_encoding import (
    PendingSample,
    encode_samples,
    parse_samples,
)
from osiriskit.gallery.enrollment.subject_check import LENIENT_FMR
from osiriskit.gallery.maintenance.output_files import (
    create_gallery_output,
    read_source_gallery_id,
    reject_other_gallery_output,
)
from osiriskit.gallery.pagination import iterate_pages
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage import state
from osiriskit.gallery.storage.database import Database, open_transaction
from osiriskit.gallery.storage.legacy_formats import open_store
from osiriskit.gallery.storage.page import Page, Record
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD
from osiriskit.gallery.storage.store import FIRST_SAMPLE_ID, Entry, NewSample, SampleRow, Store
from osiriskit.gallery.storage.tombstones import Tombstone
from osiriskit.io import osiris_files
from osiriskit.io.images.bursts import VIDEO_SUFFIXES
from osiriskit.matching.matcher import TemplateOrError
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.profiles.resolver import resolve_profile
from osiriskit.sources.loading import get_source_name
from osiriskit.sources.types import Eye

_COMPARED_SLOT_COUNT = 16 * SLOTS_PER_SHARD
_WRITE_BATCH_SIZE = 256
_DEFAULT_MAX_DISTANCE = 0.35
"""The maximum distance from an image to its stored template, for a profile without calibration."""


class MissingSample(NamedTuple):
    """A sample that could not be re-encoded, and the reason."""

    record: Record
    reason: str


@dataclass
class Reencoding:
    """The result of re-encoding a gallery.

    Attributes
    ----------
    reencoded : int
        The number of samples in the new gallery.
    missing : list of MissingSample
        The samples that could not be re-encoded. Each has a `record` and a `reason`.
    lost_subjects : list of str
        The subjects that have no sample in the new gallery, and must be enrolled again.
    """

    reencoded: int = 0
    missing: list[MissingSample] = field(default_factory=list)
    lost_subjects: list[str] = field(default_factory=list)


def reencode_gallery(
    gallery: GallerySession,
    dataset: Dataset,
    path: Path,
    pipeline: Pipeline,
    workers: Workers,
    force: bool,
) -> Reencoding:
    """Write a new gallery to `path`, by encoding the images in `dataset` with `pipeline`.

    Samples keep their ids and dates. Only the images of stored samples are used, so removed
    subjects stay removed.
    """
    overrides = pipeline.overrides
    profile = resolve_profile(replace(overrides, profile=overrides.profile or gallery.profile))
    GalleryMatcher(profile)  # raises if a gallery cannot use the profile
    pipeline.source_settings.require_images(sample.source for sample in dataset.samples)
    input_paths = chain(
        [dataset.file], pipeline.source_settings.iter_input_files(s.source for s in dataset.samples)
    )
    reencoder, result = _Reencoder(gallery, dataset, pipeline, profile, workers), Reencoding()
    with (
        create_gallery_output(
            path, "gallery reencode", gallery.database, input_paths, force
        ) as connection,
        open_transaction(connection),
    ):
        if not force and (old_output := Database(path)).has_content():
            reject_other_gallery_output(
                path,
                "a re-encoding",
                read_source_gallery_id(path),
                gallery.database,
                lambda: (
                    not _read_sample_keys(old_output, gallery).isdisjoint(
                        _read_sample_keys(gallery.database, gallery)
                    )
                ),
            )
        state.initialize_gallery(connection, profile.to_json())
        store, subject_rows = open_store(connection, profile.scheme), dict[str, SampleRow]()
        slot_count, sample_count, erased_digests = gallery.run_read_transaction(
            lambda old_store: (old_store.state.slot_count, len(old_store), old_store.erased_digests)
        )
        store.tombstones.insert_tombstones(map(Tombstone, erased_digests))
        for batch in batched(
            track_progress(reencoder.encode_samples(), sample_count, "Encoding"),
            _WRITE_BATCH_SIZE,
            strict=False,
        ):
            samples_by_slot: dict[int, NewSample] = {}
            for record, outcome in batch:
                if isinstance(outcome, str):
                    result.missing.append(MissingSample(record, outcome))
                    continue
                entry, template, quality, date, _ = outcome
                assert isinstance(template, Template)
                if entry.subject not in subject_rows:
                    subject_rows[entry.subject] = store.add_subject(entry.subject)
                samples_by_slot[record.id - FIRST_SAMPLE_ID] = NewSample(
                    subject_rows[entry.subject],
                    entry,
                    template.planes.tobytes(),
                    date,
                    quality,
                    template.packed_metadata,
                )
            if samples_by_slot:
                slots = range(min(samples_by_slot), max(samples_by_slot) + 1)
                store.append_empty_slots(slots.start, "reencode")
                store.append_samples(list(map(samples_by_slot.get, slots)), "reencode")
        if result.missing and not len(store):
            record, reason = result.missing[0]
            raise InvalidInputError(
                f"no sample could be encoded; subject '{record.subject}': {reason}"
            )
        store.append_empty_slots(slot_count, "reencode")
    affected_subjects = dict.fromkeys(record.subject for record, _ in result.missing)
    result.reencoded = len(store)
    result.lost_subjects = [subject for subject in affected_subjects if subject not in subject_rows]
    return result


def _read_sample_keys(database: Database, gallery: GallerySession) -> set[tuple[int, str, int]]:
    """Return the id, subject and date of the first samples in `database`, without templates."""

    def read_keys(connection: sqlite3.Connection) -> set[tuple[int, str, int]]:
        store = open_store(connection, gallery.profile.scheme)
        page = Page.from_rows(
            store.read_rows(range(min(store.state.slot_count, _COMPARED_SLOT_COUNT)))
        )
        return set(zip(page.ids, page.subjects, page.unix_timestamps, strict=True))

    return database.run_read_transaction(read_keys)


class _Reencoder:
    def __init__(
        self,
        gallery: GallerySession,
        dataset: Dataset,
        pipeline: Pipeline,
        profile: Profile,
        workers: Workers,
    ) -> None:
        self._gallery, self._pipeline = gallery, pipeline
        self._profile, self._workers = profile, workers
        self._images_by_subject = defaultdict[str, list[Sample]](list)
        for sample in dataset.samples:
            self._images_by_subject[sample.subject].append(sample)
        calibration = gallery.profile.calibration
        self._max_distance = (
            calibration.get_threshold(LENIENT_FMR) if calibration else _DEFAULT_MAX_DISTANCE
        )

    def encode_samples(self) -> Iterator[tuple[Record, PendingSample | str]]:
        """Yield each stored sample with its new template, or with the reason why it has none."""
        for page in iterate_pages(self._gallery, include_planes=True):
            images = self._gallery.run_read_transaction(partial(self._find_images, page))
            entries_with_images = [
                (e, image) for e, image in zip(page.entries, images, strict=True) if image
            ]
            encoded_images = list(
                encode_samples(
                    parse_samples(_label_sources(entries_with_images)),
                    FrameAssessor(self._pipeline, self._profile),
                    self._workers,
                )
            )
            results = zip(
                encoded_images,
                self._encode_with_old_scheme(_label_sources(entries_with_images), encoded_images),
                strict=True,
            )
            stored_templates = page.build_templates(self._gallery.profile.scheme)
            for record, image, stored_template, date in zip(
                page.iterate_records(), images, stored_templates, page.unix_timestamps, strict=True
            ):
                if not image:
                    yield record, "the dataset has no image of this sample"
                    continue
                (pending_sample, *other_eyes), comparable_template = next(results)
                if isinstance(pending_sample.template, IrisError):
                    yield record, str(pending_sample.template)
                elif other_eyes:
                    yield record, f"{image.name} shows two eyes, and no side is named"
                elif self._is_different_eye(comparable_template, stored_template.planes):
                    yield record, f"{image.name} does not match the stored template"
                else:
                    name = pending_sample.entry.sample or _make_frame_name(image, record.sample)
                    yield (
                        record,
                        pending_sample._replace(
                            entry=Entry(pending_sample.entry.subject, record.eye, name),
                            date=date,
                            advice=None,
                        ),
                    )

    def _find_images(self, page: Page, store: Store) -> list[Sample | None]:
        """Return the image of each sample in `page`, by file name.

        If no sample of an eye matches by name, its nth sample gets the nth image of that eye.
        """
        matched_images = []
        for slot, entry in zip(page.slots.tolist(), page.entries, strict=True):
            images = self._images_by_subject.get(entry.subject, [])
            image = _find_image_by_name(entry, images)
            if not image and images and (row := store.read_row(slot)):
                eye_rows = [
                    other_row
                    for other_row in store.read_rows_by_subject_id(row.subject_id)
                    if other_row.entry.eye == entry.eye
                ]
                if not any(_find_image_by_name(eye_row.entry, images) for eye_row in eye_rows):
                    still_images = [
                        i for i in images if i.path.suffix.lower() not in VIDEO_SUFFIXES
                    ]
                    candidates = [i for i in still_images if i.eye == entry.eye] or [
                        i for i in still_images if _is_side_compatible(entry, i)
                    ]
                    sample_index = sum(eye_row.slot < slot for eye_row in eye_rows)
                    image = next(iter(candidates[sample_index:]), None)
            matched_images.append(image)
        return matched_images

    def _encode_with_old_scheme(
        self, labeled_sources: Iterable[LabeledSource], encoded_images: list[list[PendingSample]]
    ) -> list[TemplateOrError]:
        """Return templates of `labeled_sources` that are comparable with the stored templates."""
        old_profile = self._gallery.profile
        if old_profile.scheme.latest == self._profile.scheme.latest:
            return [eyes[0].template for eyes in encoded_images]
        return list(
            self._pipeline.encode_all(
                (source for source, _, _ in labeled_sources), self._workers, old_profile
            )
        )

    def _is_different_eye(self, template: TemplateOrError, stored_planes: Array) -> bool:
        """Return whether `template` is of another eye, as in another dataset with the same
        names.
        """
        if isinstance(template, IrisError):
            return False  # for example, the old profile's encoder is unavailable
        distance = self._gallery.gallery_matcher.compute_distances(
            template.planes, stored_planes[None]
        )[0]
        return bool(self._max_distance < distance < np.inf)


def _label_sources(entries_with_images: Iterable[tuple[Entry, Sample]]) -> Iterator[LabeledSource]:
    """Yield each image with its labels. A sample from a burst gets the same frame as before."""
    for entry, image in entries_with_images:
        side, frame_number = image.eye or entry.eye, parse_frame_name(entry.sample)[1]
        frame = read_frame(image.path, frame_number) if frame_number else None
        yield Eye(image.source if frame is None else frame, side), entry.subject, side


def _make_frame_name(image: Sample, stored_name: str) -> str:
    path = get_source_name(image.source)
    return path and Frame(image.source, path, parse_frame_name(stored_name)[1]).name


def _find_image_by_name(entry: Entry, images: Sequence[Sample]) -> Sample | None:
    """Return the one of `images` whose path has the longest common suffix with `entry.sample`.

    File suffixes are ignored, so the name of a template matches its image.
    """
    if not entry.sample:
        return None
    path = parse_frame_name(entry.sample)[0]
    expected_parts, best_image, best_rank = _split_path_reversed(path), None, (0, False, False)
    for image in images:
        parts, is_compatible = (
            _split_path_reversed(get_source_name(image.source)),
            _is_side_compatible(entry, image),
        )
        common_part_count = sum(
            takewhile(bool, map(str.__eq__, expected_parts, parts, strict=False))
        )
        # A record of two eyes is listed once for each side, so the side breaks ties.
        rank = common_part_count, is_compatible, path.endswith(image.path.suffix)
        # A side that was corrected in the gallery may still be wrong in the dataset.
        if common_part_count and rank > best_rank and (is_compatible or expected_parts == parts):
            best_image, best_rank = image, rank
    return best_image


def _is_side_compatible(entry: Entry, image: Sample) -> bool:
    return {entry.eye, image.eye} != {"L", "R"}


def _split_path_reversed(name: str) -> list[str]:
    return osiris_files.strip_kind_suffix(name).replace("\\", "/").split("/")[::-1]
