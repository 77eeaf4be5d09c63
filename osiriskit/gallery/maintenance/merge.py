"""Enroll all samples of another gallery in one transaction."""

import logging
import math
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import compress

from osiriskit._compute.progress import track_progress
from osiriskit.datasets.subject_names import normalize_subject_name
from osiriskit.decision.reasons import Reason
from osiriskit.errors import InvalidInputError, IrisError, RefusedError, error_context, format_count
from osiriskit.gallery.enrollment.enroller import Enroller
from osiriskit.gallery.enrollment.operations import log_expected_false_matches
from osiriskit.gallery.enrollment.rules import EnrollmentRules
from osiriskit.gallery.enrollment.sample_encoding import (
    PendingSample,
    build_batches,
    group_by_subject,
)
from osiriskit.gallery.pagination import iterate_pages
from osiriskit.gallery.results import Enrolment
from osiriskit.gallery.session import GalleryContext, GallerySession
from osiriskit.gallery.storage.store import Store

_logger = logging.getLogger(__name__)
_BATCH_SAMPLE_COUNT = 64
_BULK_BATCH_SAMPLE_COUNT = 1024
_MAX_LISTED_REFUSAL_COUNT = 1000


class MergeRefusedError(RefusedError):
    """Nothing was merged. `refused` holds the errors of the first 1,000 refused samples."""

    refused: list[IrisError]


def merge_galleries(
    context: GalleryContext,
    source_context: GalleryContext,
    rules: EnrollmentRules,
    prefix: str,
    include_erased: bool,
) -> Enrolment:
    """Enroll every sample of `source_context` into `context`, with its date and a new id."""
    if not isinstance(prefix, str):
        raise InvalidInputError(f"`prefix` must be a string, got {prefix!r:.40}")
    session, source = context.open_session(), source_context.open_session()
    with error_context(source.database.path):
        if session.database.is_same_file(source.database):
            raise InvalidInputError(
                f"`other` is the same file as {session.database.path}; a gallery cannot be merged"
                " into itself"
            )
        session.profile.scheme.require(source.profile.scheme, str(session.database.path))
    rules.validate_policy(session.profile.calibration)

    def add_samples(store: Store) -> Enrolment:
        # The session's enroller must not cache the ids of subjects that may be rolled back.
        enroller, result, created_subjects = Enroller(session.index), Enrolment(), set[str]()
        is_existing = enroller.make_existing_subject_filter(store)
        erased_subjects = set() if include_erased else _find_erased_subjects(store, source)
        pending_ids: dict[str, list[int]] = defaultdict(list)
        groups = group_by_subject(
            _read_samples(source, prefix, erased_subjects, result, pending_ids),
            lambda subject: (
                rules.has_identity_checks and (not rules.is_bulk or is_existing(subject))
            ),
        )
        batch_size = _BATCH_SAMPLE_COUNT if rules.has_duplicate_checks else _BULK_BATCH_SAMPLE_COUNT
        batch_count = math.ceil(source.run_read_transaction(len) / batch_size)
        for batch in track_progress(build_batches(groups, batch_size), batch_count, "Merging"):
            reported_receipts = []
            for receipt in enroller.enroll_batch(
                store, session.profile, rules, batch, created_subjects
            ):
                subject = receipt.entry.subject
                sample_id = pending_ids[subject].pop(0)  # grouping preserves each subject's order
                if not pending_ids[subject]:
                    del pending_ids[subject]
                if error := receipt.error:
                    error.path = f"{source.database.path}, sample {sample_id} of {subject}"
                if not error or error.reason_code != Reason.RELATED_SAMPLE_REFUSED:
                    reported_receipts.append(receipt)
            result.count(reported_receipts)
            if len(result.refused) > _MAX_LISTED_REFUSAL_COUNT:
                break
        if result.refused:
            raise _make_merge_error(result.refused)
        return result

    result = session.run_write_transaction(add_samples)
    if result.skipped_erased:
        _logger.warning(
            "Left out %s of erased subjects; `include_erased` merges them.",
            format_count(result.skipped_erased, "sample"),
        )
    log_expected_false_matches(context, rules, result.enrolled)
    return result


def _find_erased_subjects(store: Store, source: GallerySession) -> set[str]:
    """Return the subjects of `source` that have a template of a subject erased from `store`."""
    return {
        subject
        for page in (iterate_pages(source, include_planes=True) if store.erased_digests else ())
        if page.planes is not None
        for subject in compress(page.subjects, store.find_erased_templates(page.planes))
    }


def _read_samples(
    source: GallerySession,
    prefix: str,
    erased_subjects: Container[str],
    result: Enrolment,
    pending_ids: dict[str, list[int]],
) -> Iterator[PendingSample]:
    """Yield each sample of `source`, and append its id to its subject's list in `pending_ids`.

    The samples of `erased_subjects` are only counted in `result`.
    """
    for page in iterate_pages(source, include_planes=True):
        columns = (
            page.ids,
            page.entries,
            page.build_templates(source.profile.scheme),
            page.qualities,
            page.unix_timestamps,
        )
        for sample_id, entry, template, quality, timestamp in zip(*columns, strict=True):
            if entry.subject in erased_subjects:
                result.skipped_erased += 1
                continue
            if prefix:
                entry = entry._replace(subject=normalize_subject_name(prefix + entry.subject))
            pending_ids[entry.subject].append(sample_id)
            yield PendingSample(entry, template, quality, timestamp)


def _make_merge_error(errors: list[IrisError]) -> MergeRefusedError:
    listed_errors = errors[:_MAX_LISTED_REFUSAL_COUNT]
    count_text = f"{'over ' * (len(errors) > len(listed_errors))}{len(listed_errors):,}"
    error = MergeRefusedError(
        f"nothing was merged, since {count_text} of the samples were refused. {errors[0]}",
        reason_code=errors[0].reason_code,
    )
    error.refused = listed_errors
    return error
