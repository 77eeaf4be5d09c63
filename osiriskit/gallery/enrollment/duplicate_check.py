"""Search for the irises of an enrollment batch among other subjects, in every orientation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import Calibration
from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.decision.reasons import Reason
from osiriskit.decision.results import Match
from osiriskit.gallery.enrollment.orientations import (
    ORIENTATIONS,
    reorient_planes,
)
from osiriskit.gallery.enrollment.rules import EnrollmentRules, Rejection
from osiriskit.gallery.results import get_distance_sort_key
from osiriskit.gallery.search.index import SearchIndex
from osiriskit.gallery.storage.store import Store
from osiriskit.profile import Profile

# The nearest subject can be the sample's own, and the guard can reject the following ones.
_CANDIDATE_COUNT = 5
_UPRIGHT_FPIR_FRACTION = 0.9


def compute_duplicate_thresholds(
    policy: ThresholdPolicy, calibration: Calibration | None, sample_count: int
) -> tuple[float | None, float | None]:
    """Return the thresholds of the upright search and of each reoriented one.

    The four searches divide the FPIR, so that together they do not exceed it.
    """
    reoriented_fraction = (1 - _UPRIGHT_FPIR_FRACTION) / (len(ORIENTATIONS) - 1)
    return (
        policy.get_search_threshold(calibration, math.ceil(sample_count / _UPRIGHT_FPIR_FRACTION)),
        policy.get_search_threshold(calibration, math.ceil(sample_count / reoriented_fraction)),
    )


class DuplicateCheck:
    """Compares the stacked `planes` of a batch with the gallery and with each other."""

    def __init__(
        self,
        store: Store,
        search_index: SearchIndex,
        profile: Profile,
        rules: EnrollmentRules,
        subjects: Sequence[str],
        planes: Array,
        metadata: Sequence[bytes],
    ) -> None:
        self._store, self._matcher, self._rules = store, search_index.gallery_matcher, rules
        self._subjects, self._planes, self._metadata = subjects, planes, metadata
        self._variants = reorient_planes(planes, profile)
        self._scorer = self._matcher.create_scorer(
            planes, self._variants.reshape(-1, *planes.shape[1:])
        )
        self._upright_rankings = search_index.search_subjects(store, planes, _CANDIDATE_COUNT)
        self._reoriented_rankings = search_index.search_subjects(
            store, self._variants[:, 1:].reshape(-1, *planes.shape[1:]), _CANDIDATE_COUNT, fast=True
        )

    def find_rejection(self, index: int, accepted_indices: Sequence[int]) -> Rejection | None:
        """Compare the sample at `index` with the gallery and with those at `accepted_indices`."""
        return next(
            (
                rejection
                for rejection in self._iterate_rejections(index, accepted_indices)
                if rejection.reason_code in self._rules.enabled_checks
            ),
            None,
        )

    def _iterate_rejections(
        self, index: int, accepted_indices: Sequence[int]
    ) -> Iterator[Rejection]:
        upright_threshold, reoriented_threshold = compute_duplicate_thresholds(
            self._rules.policy, self._matcher.calibration, len(self._store) + len(accepted_indices)
        )
        if upright_threshold is None or reoriented_threshold is None:
            return
        variant_count = self._variants.shape[1]
        reference_indices = np.array(accepted_indices, int)
        distances = np.empty((variant_count, 0))
        if len(reference_indices):
            probe_indices = len(self._planes) + index * variant_count + np.arange(variant_count)
            distances = self._scorer.compute_score_matrix(probe_indices, reference_indices).distance

        for orientation in range(variant_count):
            threshold = reoriented_threshold if orientation else upright_threshold
            near_indices = reference_indices[distances[orientation] <= np.float64(threshold)]
            for subject, match in self._find_nearest_matches(
                index, orientation, near_indices.tolist(), threshold
            ):
                match_text = f"subject {subject} at distance {match.distance:.4f}"
                if subject == self._subjects[index] and match.decision != "match":
                    continue
                if orientation:
                    yield Rejection(
                        Reason.POSSIBLE_DUPLICATE,
                        f"when {ORIENTATIONS[orientation]}, it matches {match_text}",
                    )
                elif match.decision == "match":
                    yield Rejection(Reason.DUPLICATE, f"it matches {match_text}")
                else:
                    yield Rejection(
                        Reason.POSSIBLE_DUPLICATE,
                        f"it may match {match_text}, but the decision is undecided"
                        f" ({match.reason})",
                    )

    def _find_nearest_matches(
        self, index: int, orientation: int, near_indices: list[int], threshold: float
    ) -> list[tuple[str, Match]]:
        """Return each subject's best comparison within `threshold`, matches first.

        The upright sample is not compared with its own subject, which `SubjectCheck` does.
        """
        excluded_subject = None if orientation else self._subjects[index]
        reoriented_index = index * (self._variants.shape[1] - 1) + orientation - 1
        ranking = (
            self._reoriented_rankings[reoriented_index]
            if orientation
            else self._upright_rankings[index]
        )
        near_indices = [i for i in near_indices if self._subjects[i] != excluded_subject]
        rows = [
            row
            for distance, _, subject_id in ranking
            if distance <= threshold
            for row in self._store.read_rows_by_subject_id(subject_id)
            if row.entry.subject != excluded_subject
        ]
        if not rows and not near_indices:
            return []
        subjects = [row.entry.subject for row in rows] + [self._subjects[i] for i in near_indices]
        slots = [row.slot for row in rows]
        references = np.concatenate([self._store.read_planes(slots), self._planes[near_indices]])
        metadata = [
            self._metadata[index],
            *self._store.read_metadata(slots),
            *(self._metadata[near_index] for near_index in near_indices),
        ]
        matches = self._matcher.match_references(
            self._variants[index, orientation], references, threshold, metadata
        )
        best_matches: dict[str, Match] = {}
        for subject, match in sorted(
            zip(subjects, matches, strict=True),
            key=lambda pair: (pair[1].decision != "match", get_distance_sort_key(pair[1])),
        ):
            if match.decision == "match" or get_distance_sort_key(match) <= threshold:
                best_matches.setdefault(subject, match)
        return list(best_matches.items())
