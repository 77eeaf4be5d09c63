"""Run a whole enrollment call: encode the samples, and store them batch by batch."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from itertools import chain, groupby

from osiriskit._compute.progress import track_progress
from osiriskit.capture.frame_assessor import FrameAssessor
from osiriskit.datasets import Dataset
from osiriskit.datasets.samples import LabeledSource
from osiriskit.decision.policy import estimate_false_matches
from osiriskit.decision.reasons import Reason
from osiriskit.errors import IrisError, error_context
from osiriskit.gallery.enrollment import sample_encoding
from osiriskit.gallery.enrollment.duplicate_check import compute_duplicate_thresholds
from osiriskit.gallery.enrollment.enroller import make_receipts
from osiriskit.gallery.enrollment.orientations import ORIENTATIONS
from osiriskit.gallery.enrollment.rules import EnrollmentRules
from osiriskit.gallery.results import Enrolment, Receipt
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.session import GalleryContext
from osiriskit.gallery.storage.state import initialize_gallery
from osiriskit.io import limits
from osiriskit.io.files import FilePath
from osiriskit.profile import Profile

_logger = logging.getLogger(__name__)
_BATCH_SAMPLE_COUNT = 16
_BULK_BATCH_SAMPLE_COUNT = 2048
_MAX_BATCH_BYTES = 2**26


def enroll_samples(
    context: GalleryContext,
    samples: FilePath | Dataset | Iterable[LabeledSource],
    rules: EnrollmentRules,
    best: int | None,
    acknowledge: Callable[[Sequence[Receipt]], None] | None,
) -> Enrolment:
    """Store the `samples` that pass `rules`. `best` and `acknowledge` are as for `enroll_all`."""
    if best is not None:
        best = limits.validate_integer("`best`", best, limits.MAX_BEST_FRAME_COUNT)
    if isinstance(samples, str | os.PathLike | Dataset):
        samples = [
            (sample.source, sample.subject, sample.eye)
            for sample in Dataset.load(samples, videos=bool(best)).samples
        ]
    profile, groups = _encode_groups(context, samples, rules, best)
    batch_size = min(
        _BULK_BATCH_SAMPLE_COUNT if rules.is_bulk else _BATCH_SAMPLE_COUNT,
        _MAX_BATCH_BYTES // math.prod(GalleryMatcher(profile).scheme.planes_shape),
    )
    result, created_subjects = Enrolment(), set[str]()
    for batch in sample_encoding.build_batches(groups, batch_size):
        result.count(receipts := _store_batch(context, batch, profile, rules, created_subjects))
        if acknowledge:
            acknowledge(receipts)
    log_expected_false_matches(context, rules, result.enrolled)
    return result


def log_expected_false_matches(
    context: GalleryContext, rules: EnrollmentRules, enrolled_count: int
) -> None:
    """Log the expected false matches of the duplicate searches for `enrolled_count` samples."""
    if rules.is_bulk:
        _logger.info("Bulk enrolment does not search for duplicates: run `dedupe` afterwards.")
    elif rules.has_duplicate_checks and enrolled_count:
        session = context.open_session()
        sample_count, calibration = session.run_read_transaction(len), session.profile.calibration
        pair_count = enrolled_count * (2 * sample_count - enrolled_count - 1) // 2
        upright_threshold, reoriented_threshold = compute_duplicate_thresholds(
            rules.policy, calibration, sample_count
        )
        estimate_false_matches(calibration, upright_threshold, pair_count)
        if reoriented_threshold is not None:
            estimate_false_matches(
                calibration, reoriented_threshold, pair_count * (len(ORIENTATIONS) - 1)
            )


def _encode_groups(
    context: GalleryContext,
    samples: Iterable[LabeledSource],
    rules: EnrollmentRules,
    best_frame_count: int | None,
) -> tuple[Profile, Iterable[Iterable[sample_encoding.PendingSample]]]:
    """Return the profile, and the encoded `samples` in groups that must not span two batches."""
    sample_count = len(samples) if isinstance(samples, Sized) else 0
    checks_all_subjects = rules.has_identity_checks and not rules.is_bulk
    entries = sample_encoding.parse_samples(samples)
    if is_sorted := isinstance(samples, list | tuple) and (
        bool(best_frame_count) or checks_all_subjects
    ):
        entries = sample_encoding.sort_by_subject(entries)
    if context.database.has_file():
        profile = context.open_session().profile
    elif best_frame_count:  # only images have a quality score, and they imply no profile
        profile = context.pipeline.profile
    else:
        profile, entries = sample_encoding.infer_profile(entries, context.pipeline)
    rules.validate_policy(profile.calibration)
    assessor = FrameAssessor(context.pipeline, profile)
    if best_frame_count:
        return profile, sample_encoding.encode_best_frames(
            track_progress(entries, sample_count, "Enrolling"),
            assessor,
            context.workers,
            best_frame_count,
            include_unusable=Reason.LOW_QUALITY not in rules.enabled_checks,
            is_sorted=is_sorted,
        )
    captures = track_progress(
        sample_encoding.encode_samples(entries, assessor, context.workers),
        sample_count,
        "Enrolling",
    )
    eyes = chain.from_iterable(captures)
    if is_sorted:
        return profile, (group for _, group in groupby(eyes, lambda eye: eye.entry.subject))
    if checks_all_subjects:
        return profile, sample_encoding.group_by_subject(eyes, lambda _: True)
    if rules.has_identity_checks and context.database.has_file():
        session = context.open_session()
        is_existing = session.run_write_transaction(session.enroller.make_existing_subject_filter)
        return profile, sample_encoding.group_by_subject(eyes, is_existing)
    return profile, captures


def _store_batch(
    context: GalleryContext,
    batch: Sequence[sample_encoding.PendingSample],
    profile: Profile,
    rules: EnrollmentRules,
    created_subjects: set[str],
) -> list[Receipt]:
    """Store `batch` in one transaction. The first batch that has a template creates the file."""
    if all(isinstance(sample.template, IrisError) for sample in batch):
        return make_receipts(batch, [])
    database = context.database
    if not database.has_file() and database.create_file(
        partial(initialize_gallery, profile=profile.to_json())
    ):
        _logger.info("Created a new gallery, %s, with the %s profile.", database.path, profile.name)
    session = context.open_session()
    with error_context(database.path):  # another process may have created the file first
        profile.scheme.require(session.profile.scheme, "the templates to enroll")
    return session.run_write_transaction(
        lambda store: session.enroller.enroll_batch(
            store, session.profile, rules, batch, created_subjects
        )
    )
