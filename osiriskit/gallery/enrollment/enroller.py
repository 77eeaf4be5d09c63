"""Decide which samples of a batch are accepted, and store them inside a write transaction."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import cached_property

import numpy as np

from osiriskit.capture.assessment import MIN_USABLE_BIT_FRACTION
from osiriskit.decision.guard import get_rejection_reason
from osiriskit.decision.reasons import REASON_MESSAGES, Reason
from osiriskit.encoding.template import Template
from osiriskit.errors import IrisError
from osiriskit.gallery.enrollment.duplicate_check import DuplicateCheck
from osiriskit.gallery.enrollment.rules import IDENTITY_CHECKS, EnrollmentRules, Rejection
from osiriskit.gallery.enrollment.sample_encoding import PendingSample
from osiriskit.gallery.enrollment.subject_check import SubjectCheck, SubjectSample
from osiriskit.gallery.results import Receipt
from osiriskit.gallery.search.index import SearchIndex
from osiriskit.gallery.storage.store import NewSample, SampleRow, Store
from osiriskit.io.sides import SIDE_NAMES
from osiriskit.matching.packed_codes import compute_usable_fractions
from osiriskit.profile import Profile


class Enroller:
    """Stores batches, and caches subject ids between them, since the file has no name index."""

    def __init__(self, search_index: SearchIndex) -> None:
        self._search_index = search_index
        self._subject_ids: dict[str, int] = {}
        self._last_subject_id = 0
        self._empty_slot_count = -1
        self._log_position = (0, object())

    def make_existing_subject_filter(self, store: Store) -> Callable[[str], bool]:
        """Return a predicate that is true for the subjects that `store` holds now."""
        self._refresh_subject_ids(store)
        subject_ids, last_id = self._subject_ids, self._last_subject_id
        return lambda subject: 0 < subject_ids.get(subject, 0) <= last_id

    def enroll_batch(
        self,
        store: Store,
        profile: Profile,
        rules: EnrollmentRules,
        batch: Sequence[PendingSample],
        created_subjects: set[str],
    ) -> list[Receipt]:
        """Check and store `batch`, and add the names of its new subjects to `created_subjects`.

        At least one sample of `batch` must have a template.
        """
        encoded_samples = [
            pending_sample
            for pending_sample in batch
            if not isinstance(pending_sample.template, IrisError)
        ]
        self._refresh_subject_ids(store)
        subject_rows: dict[str, SampleRow] = {}

        def read_rows(subject: str) -> list[SampleRow]:
            subject_id = self._subject_ids.get(subject)
            if rows := store.read_rows_by_subject_id(subject_id) if subject_id else []:
                subject_rows[subject] = rows[0]
            return rows

        plan = _EnrollmentPlan(store, self._search_index, profile, rules, encoded_samples)
        plan.decide_subjects(read_rows, created_subjects)
        for sample in plan.corrections:
            if sample.row:
                store.correct_side(sample.row, sample.eye)
        new_samples = []
        for sample in plan.additions:
            pending_sample = encoded_samples[sample.indices[0]]
            entry = (
                pending_sample.entry
                if pending_sample.entry.eye == sample.eye
                else pending_sample.entry._replace(eye=sample.eye)
            )
            if entry.subject not in subject_rows:
                subject_rows[entry.subject] = store.add_subject(entry.subject)
                created_subjects.add(entry.subject)
            new_samples.append(
                NewSample(
                    subject_rows[entry.subject],
                    entry,
                    sample.planes.tobytes(),
                    pending_sample.date,
                    pending_sample.quality,
                    sample.metadata,
                )
            )
        if new_samples:
            store.append_samples(new_samples, "merge" if rules.is_merge else "enroll")
        return make_receipts(batch, plan.receipts)

    def _refresh_subject_ids(self, store: Store) -> None:
        """Update the cache from `store`.

        Only ids that are read back are cached, since a write can be rolled back.
        """
        state = store.state
        if (
            state.empty_slot_count != self._empty_slot_count
            or state.read_log_position(self._log_position[0]) != self._log_position
        ):
            self._subject_ids, self._last_subject_id = {}, 0
        new_ids = dict(store.iterate_subjects(after_id=self._last_subject_id))
        self._subject_ids |= new_ids
        self._last_subject_id = max(new_ids.values(), default=self._last_subject_id)
        self._empty_slot_count = state.empty_slot_count
        self._log_position = state.read_log_position()


def make_receipts(
    batch: Sequence[PendingSample], encoded_receipts: Sequence[Receipt]
) -> list[Receipt]:
    """Return a receipt for each sample of `batch`: its error, or the next of `encoded_receipts`."""
    receipt_iterator = iter(encoded_receipts)
    return [
        Receipt(pending_sample.entry, "refused", pending_sample.template)
        if isinstance(pending_sample.template, IrisError)
        else next(receipt_iterator)
        for pending_sample in batch
    ]


class _EnrollmentPlan:
    """The outcome of a `batch` in which every sample has a template. Nothing is written here.

    `receipts` has one element for each sample. `additions` holds the new samples to store, and
    `corrections` the stored ones whose side changes.
    """

    def __init__(
        self,
        store: Store,
        search_index: SearchIndex,
        profile: Profile,
        rules: EnrollmentRules,
        batch: Sequence[PendingSample],
    ) -> None:
        self._store, self._search_index, self._profile = store, search_index, profile
        self._rules, self._batch = rules, batch
        self._templates = [
            pending_sample.template
            for pending_sample in batch
            if isinstance(pending_sample.template, Template)
        ]
        self._planes = np.stack([template.planes for template in self._templates])
        self._metadata = [template.packed_metadata for template in self._templates]
        self._usable_fractions = compute_usable_fractions(store.scheme, self._planes).tolist()
        self.receipts = [Receipt(pending_sample.entry, "enrolled") for pending_sample in batch]
        self.additions: list[SubjectSample] = []
        self.corrections: list[SubjectSample] = []

    def decide_subjects(
        self, read_rows: Callable[[str], Sequence[SampleRow]], created_subjects: Container[str]
    ) -> None:
        """Decide each subject's samples. `created_subjects` were added earlier in the same call."""
        indices_by_subject = defaultdict(list)
        for index, pending_sample in enumerate(self._batch):
            indices_by_subject[pending_sample.entry.subject].append(index)
        for subject, indices in indices_by_subject.items():
            rows = read_rows(subject)
            is_compared = not self._rules.is_bulk or (
                bool(rows) and subject not in created_subjects
            )
            self._decide_subject(subject, indices, rows, is_compared)
        self.additions.sort(key=lambda sample: sample.indices[0])

    def _decide_subject(
        self, subject: str, indices: Sequence[int], rows: Sequence[SampleRow], is_compared: bool
    ) -> None:
        samples, has_identity_rejection = self._collect_samples(indices, rows)
        changed_samples = [sample for sample in samples if sample.indices]
        new_samples = [sample for sample in changed_samples if not sample.row]
        if Reason.LOW_QUALITY in self._rules.enabled_checks:
            for sample in new_samples:
                sample.rejection = self._find_quality_rejection(sample.indices[0])
        if self._rules.has_duplicate_checks:
            self._mark_duplicates(new_samples)
        if is_compared and self._rules.has_identity_checks:
            SubjectCheck(
                self._search_index.gallery_matcher, self._rules, subject, samples
            ).mark_rejections()
            has_identity_rejection |= any(
                sample.rejection.reason_code in IDENTITY_CHECKS
                for sample in changed_samples
                if sample.rejection
            )
        for sample in changed_samples:
            if has_identity_rejection and not sample.rejection:
                sample.rejection = Rejection(
                    Reason.RELATED_SAMPLE_REFUSED,
                    f"another sample of subject {subject} failed an identity check",
                )
            if sample.rejection:
                for index in sample.indices:
                    self._set_refused_receipt(index, sample.rejection)
            else:
                (self.corrections if sample.row else self.additions).append(sample)

    def _collect_samples(
        self, indices: Sequence[int], rows: Sequence[SampleRow]
    ) -> tuple[list[SubjectSample], bool]:
        """Return a subject's distinct templates, and whether a change of side was refused."""
        samples: list[SubjectSample] = []
        samples_by_content: dict[bytes, SubjectSample] = {}
        if rows:
            slots = [row.slot for row in rows]
            for row, planes, metadata in zip(
                rows, self._store.read_planes(slots), self._store.read_metadata(slots), strict=True
            ):
                samples.append(SubjectSample(row.entry.eye, planes, metadata, row))
                samples_by_content.setdefault(planes.tobytes(), samples[-1])
        has_side_conflict = False
        for index in indices:
            entry, planes = self._batch[index].entry, self._planes[index]
            new_sample = SubjectSample(entry.eye, planes, self._metadata[index], None, [index])
            sample = samples_by_content.setdefault(planes.tobytes(), new_sample)
            if sample is new_sample:
                samples.append(sample)
                continue
            sample.is_resubmitted = True
            changes_side = entry.eye not in ("", sample.eye)
            if changes_side and sample.eye and not self._rules.can_relabel:
                message = f"the same template is subject {entry.subject}'s {SIDE_NAMES[sample.eye]}"
                if sample.row and not self._rules.is_merge:
                    message += ". If that label is wrong, pass `correct_side`"
                self._set_refused_receipt(index, Rejection(Reason.SIDE_CONFLICT, message))
                has_side_conflict = True
                continue
            self.receipts[index] = Receipt(entry, "corrected" if changes_side else "unchanged")
            sample.eye = entry.eye or sample.eye
            if changes_side or sample.indices:
                sample.indices.append(index)
        return samples, has_side_conflict

    def _find_quality_rejection(self, index: int) -> Rejection | None:
        message, usable_fraction = self._batch[index].advice, self._usable_fractions[index]
        if not message and usable_fraction < MIN_USABLE_BIT_FRACTION:
            message = (
                f"the usable fraction of the iris is {usable_fraction:.0%}, below the minimum of"
                f" {MIN_USABLE_BIT_FRACTION:.0%}"
            )
        if not message and not self._rules.is_bulk:
            reason = get_rejection_reason(self._templates[index])
            message = REASON_MESSAGES[reason] if reason else None
        return Rejection(Reason.LOW_QUALITY, message) if message else None

    def _mark_duplicates(self, new_samples: Sequence[SubjectSample]) -> None:
        """Set the `rejection` of each duplicate among `new_samples`.

        A quality rejection is replaced only by a definite match.
        """
        accepted_indices = [sample.indices[0] for sample in self.additions]
        for sample in new_samples:
            rejection = self._duplicate_check.find_rejection(sample.indices[0], accepted_indices)
            if rejection and (not sample.rejection or rejection.reason_code == Reason.DUPLICATE):
                sample.rejection = rejection
            if not sample.rejection:
                accepted_indices.append(sample.indices[0])

    @cached_property
    def _duplicate_check(self) -> DuplicateCheck:
        return DuplicateCheck(
            self._store,
            self._search_index,
            self._profile,
            self._rules,
            [pending_sample.entry.subject for pending_sample in self._batch],
            self._planes,
            self._metadata,
        )

    def _set_refused_receipt(self, index: int, rejection: Rejection) -> None:
        entry = self._batch[index].entry
        self.receipts[index] = Receipt(entry, "refused", rejection.to_error(entry.sample))
