"""Check that the samples of one subject show one person, with one iris on each side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.reasons import Reason
from osiriskit.gallery.enrollment.rules import EnrollmentRules, Rejection
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.storage.store import SampleRow
from osiriskit.io.sides import SIDE_NAMES

LENIENT_FMR = 1e-3
"""A sample must match another of its eye at this FMR, as nearly all low-quality mates do."""


@dataclass(eq=False, slots=True)
class SubjectSample:
    """One distinct template of a subject. It has a `row` if it is already stored.

    `indices` lists the batch samples that add it or change its side. `is_resubmitted` is true if
    the batch repeats a stored template.
    """

    eye: str
    planes: Array
    metadata: bytes
    row: SampleRow | None = None
    indices: list[int] = field(default_factory=list)
    is_resubmitted: bool = False
    rejection: Rejection | None = None


class SubjectCheck:
    """Compares the new and relabeled `samples` of one subject with its other samples."""

    def __init__(
        self,
        matcher: GalleryMatcher,
        rules: EnrollmentRules,
        subject: str,
        samples: Sequence[SubjectSample],
    ) -> None:
        self._matcher, self._rules, self._subject, self._samples = matcher, rules, subject, samples
        self._stored_samples = [sample for sample in samples if sample.row]

    def mark_rejections(self) -> None:
        """Set the `rejection` of each new or relabeled sample that fails an enabled check."""
        candidates = [sample for sample in self._samples if sample.indices and not sample.rejection]
        accepted_samples = [sample for sample in self._stored_samples if not sample.indices]
        pending_samples = candidates
        # A rejected sample is retried, since a low-quality mate can match one that is accepted
        # later.
        while pending_samples:
            for sample in pending_samples:
                sample.rejection = next(
                    (
                        conflict
                        for conflict in self._iterate_conflicts(sample, accepted_samples)
                        if conflict.reason_code in self._rules.enabled_checks
                    ),
                    None,
                )
                if not sample.rejection:
                    accepted_samples.append(sample)
            rejected_samples = [sample for sample in pending_samples if sample.rejection]
            pending_samples = (
                rejected_samples if len(rejected_samples) < len(pending_samples) else []
            )

        additions = [sample for sample in candidates if not sample.row and not sample.rejection]
        if (
            Reason.UNVERIFIED_SIDE in self._rules.enabled_checks
            and self._stored_samples
            and additions
            and not self._has_matching_eye()
        ):
            for sample in additions:
                sample.rejection = self._find_unverified_rejection(sample)

    def _iterate_conflicts(
        self, sample: SubjectSample, accepted_samples: Sequence[SubjectSample]
    ) -> Iterator[Rejection]:
        opposite_samples = [
            reference for reference in accepted_samples if {reference.eye, sample.eye} == {"L", "R"}
        ]
        if (
            opposite_samples
            and (threshold := self._get_match_threshold(len(opposite_samples))) is not None
        ):
            distance = self._compute_min_distance(sample, opposite_samples)
            if distance <= threshold:
                yield Rejection(
                    Reason.SIDE_CONFLICT,
                    f"it is labeled as the {SIDE_NAMES[sample.eye]}, but matches subject"
                    f" {self._subject}'s {SIDE_NAMES[opposite_samples[0].eye]} at distance"
                    f" {distance:.4f}",
                )
        if rejection := self._find_mismatch(sample, accepted_samples):
            yield rejection

    def _find_mismatch(
        self, sample: SubjectSample, references: Sequence[SubjectSample]
    ) -> Rejection | None:
        """Return a rejection if `sample` matches no mate among `references` at the lenient
        threshold.

        A sample without a side is compared with every reference. The first sample of a side passes.
        """
        mates = _select_mates(sample, references)
        if not mates or (sample.eye and all(mate.eye != sample.eye for mate in mates)):
            return None
        if (threshold := self._get_lenient_threshold(len(mates))) is None:
            return None
        distance = self._compute_min_distance(sample, mates)
        if not threshold < distance < np.inf:
            return None
        advice = "" if sample.eye else ". If it is the other eye, pass its side as `eye`"
        return Rejection(
            Reason.SUBJECT_MISMATCH,
            f"it does not match subject {self._subject}'s {SIDE_NAMES[sample.eye]}"
            f" (distance {distance:.4f}, threshold {threshold:.4f}){advice}",
        )

    def _has_matching_eye(self) -> bool:
        """Return whether the batch repeats a stored template, or has one that `verify` accepts."""
        if any(sample.is_resubmitted for sample in self._stored_samples):
            return True
        threshold = self._get_match_threshold(len(self._stored_samples))
        return any(
            self._has_match(sample, self._stored_samples, threshold)
            for sample in self._samples
            if not sample.row
        )

    def _find_unverified_rejection(self, sample: SubjectSample) -> Rejection | None:
        """Return a rejection unless `sample` matches a stored mate.

        It is called only if the batch has no matching eye.
        """
        if Reason.SUBJECT_MISMATCH not in self._rules.enabled_checks and self._find_mismatch(
            sample, self._stored_samples
        ):
            return None
        if self._rules.is_merge:
            return Rejection(
                Reason.UNVERIFIED_SIDE,
                f"both galleries have a subject {self._subject}, but no eye matches between them."
                " If they are different people, pass a `prefix`",
            )
        if mates := _select_mates(sample, self._stored_samples):
            threshold = self._get_lenient_threshold(len(mates))
            # no comparison can be decided, so only the sides are checked
            if threshold is None:
                if any(mate.eye == sample.eye for mate in mates):
                    return None
            elif self._has_match(sample, mates, threshold):
                return None
        return Rejection(
            Reason.UNVERIFIED_SIDE,
            f"subject {self._subject} exists, and no sample in this call matches their stored"
            " samples. Add an image of an eye that is already enrolled",
        )

    def _get_match_threshold(self, reference_count: int) -> float | None:
        policy, calibration = self._rules.policy, self._matcher.calibration
        if policy.threshold is not None or not calibration:
            return policy.threshold
        return calibration.get_threshold((policy.fmr or calibration.default_fmr) / reference_count)

    def _get_lenient_threshold(self, reference_count: int) -> float | None:
        threshold, calibration = self._rules.policy.threshold, self._matcher.calibration
        return (
            max(calibration.get_threshold(LENIENT_FMR / reference_count), threshold or 0)
            if calibration
            else threshold
        )

    def _compute_min_distance(
        self, sample: SubjectSample, references: Sequence[SubjectSample]
    ) -> float:
        return float(
            self._matcher.compute_distances(sample.planes, _stack_planes(references)).min()
        )

    def _has_match(
        self, sample: SubjectSample, references: Sequence[SubjectSample], threshold: float | None
    ) -> bool:
        metadata = [compared_sample.metadata for compared_sample in (sample, *references)]
        matches = self._matcher.match_references(
            sample.planes, _stack_planes(references), threshold, metadata
        )
        return any(match.decision == "match" for match in matches)


def _select_mates(
    sample: SubjectSample, references: Sequence[SubjectSample]
) -> list[SubjectSample]:
    """Return the `references` that have the side of `sample`, or where either side is unknown."""
    return [
        reference for reference in references if not sample.eye or reference.eye in (sample.eye, "")
    ]


def _stack_planes(samples: Sequence[SubjectSample]) -> Array:
    return np.stack([sample.planes for sample in samples])
