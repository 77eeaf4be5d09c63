"""Score-level fusion of a person's two eyes.

An eye's evidence is -ln of the false match rate at its distance. The sum of the two is converted
to the distance at which one eye would have the sum's false match rate. A threshold therefore has
the same FMR for one probe or two, and for subjects with one enrolled eye or two.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain, islice, product
from typing import NamedTuple, Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import Calibration
from osiriskit.decision.hamming_matcher import find_conflicts, get_conflict_distance
from osiriskit.decision.policy import (
    MATCH,
    MIN_UNGUARDED_FMR,
    Decision,
    convert_margin_to_fmr,
    decide_pairs,
    decide_scores,
    decide_with_guard,
)
from osiriskit.decision.reasons import Reason
from osiriskit.decision.results import Match, MatchTable
from osiriskit.matching.matcher import GuardedScorer, Scorer
from osiriskit.matching.scores import Scores

WEAKER_EYE_WEIGHT = 0.7
"""The weight of the eye with less evidence. A weight below 1 limits both the cost of an unusable
eye and the effect of an artifact that both eyes share."""
SAME_EYE_FMR = 1e-3
"""Two probes that match each other at this FMR are treated as one eye, and are not fused."""
_MIN_DISTANCE_STEP = 1e-5  # separates equal thresholds, so that the calibration is invertible
_UNPAIRED = -1


class ScoreFusion:
    """The fusion formula, on arrays of distances. An infinite distance is a failed comparison."""

    def __init__(self, calibration: Calibration) -> None:
        thresholds = np.array(calibration.distances)
        steps = _MIN_DISTANCE_STEP * np.arange(len(thresholds))[::-1]
        self._distances = np.maximum.accumulate((thresholds - steps)[::-1])[::-1] + steps
        self._evidence_levels = -np.log(calibration.rates)
        extrapolated_threshold = calibration.get_threshold(calibration.rates[-1] / math.e)
        self._slope = 1 / max(thresholds[-1] - extrapolated_threshold, _MIN_DISTANCE_STEP)

    def compute_evidence(self, distances: Array) -> Array:
        """Return -ln of the FMR at `distances`, or 0 beyond the largest calibrated threshold."""
        distances = np.asarray(distances, float)
        interpolated = np.interp(-distances, -self._distances, self._evidence_levels, left=0)
        return np.asarray(
            interpolated + self._slope * np.maximum(self._distances[-1] - distances, 0)
        )

    def combine_evidence(
        self, first_evidence: Array, second_evidence: Array, trial_counts: Array
    ) -> Array:
        """Return the joint evidence of two eyes. `second_evidence` is NaN for a single eye.

        The best of `trial_counts` trials per sample loses ln(`trial_counts`) of evidence.
        """
        weighted_sum = np.fmax(first_evidence, second_evidence) + WEAKER_EYE_WEIGHT * np.fmin(
            first_evidence, second_evidence
        )
        # An impostor's evidence is exponential, so its weighted sum adds two exponentials with
        # the means 1 and `mean`. That distribution gives the sum's false match rate.
        mean = (1 + WEAKER_EYE_WEIGHT) / 2
        two_eye_evidence = weighted_sum - np.log(
            (1 - mean * np.exp(weighted_sum - weighted_sum / mean)) / (1 - mean)
        )
        one_eye_evidence = first_evidence - np.log(np.maximum(trial_counts, 1))
        return np.where(
            np.isnan(second_evidence), one_eye_evidence, two_eye_evidence - np.log(trial_counts)
        )

    def fuse_distances(
        self, first_distances: Array, second_distances: Array, trial_counts: Array
    ) -> Array:
        """Return the fused distances, which may be negative. See `combine_evidence`."""
        second_evidence = np.where(
            np.isnan(second_distances),
            np.nan,
            self.compute_evidence(np.nan_to_num(second_distances)),
        )
        evidence = self.combine_evidence(
            self.compute_evidence(first_distances), second_evidence, trial_counts
        )
        fused_distances = np.interp(evidence, self._evidence_levels, self._distances)
        fused_distances -= np.maximum(evidence - self._evidence_levels[-1], 0) / self._slope
        # Below the calibrated range, or for one trial of one eye, rank by the smaller distance.
        is_uninformative = (evidence <= self._evidence_levels[0]) | (
            np.isnan(second_distances) & (trial_counts <= 1)
        )
        min_distances = np.fmin(first_distances, second_distances)
        return np.where(
            is_uninformative,
            np.where(
                evidence > self._evidence_levels[0],
                min_distances,
                fused_distances.clip(min_distances),
            ),
            fused_distances,
        )


_create_fusion = cache(ScoreFusion)


class FusedResult(NamedTuple):
    """A subject's result. `eyes` holds each fused sample's index and `Match`, nearest first."""

    distance: float | None
    decision: Decision
    reason: Reason | None
    eyes: list[tuple[int, Match]]

    @classmethod
    def from_match(cls, match: Match, eyes: list[tuple[int, Match]]) -> Self:
        return cls(
            match.distance,
            match.decision,
            Reason(match.reason_code) if match.reason_code else None,
            eyes,
        )

    def withhold_decision(self, reason: Reason) -> Self:
        """Return this result as undecided, with `reason`."""
        return self._replace(decision="undecided", reason=reason)


def fuse_eyes(
    scorer: Scorer,
    probe_sides: Sequence[str],
    sides_by_subject: Sequence[Sequence[str]],
    threshold: float | None,
    calibration: Calibration | None,
    max_result_count: int,
) -> list[FusedResult]:
    """Return the nearest subjects to one person's eyes, by their fused distance.

    `scorer` indexes the probes, and then the samples of `sides_by_subject`. A result's sample
    indices start at the first sample. Without `calibration`, the smaller distance is used.
    At most one subject is a match: if the eyes indicate several, all of those are undecided.
    """
    ranker = _SubjectRanker(scorer, len(probe_sides), sides_by_subject, threshold, calibration)
    results = ranker.rank_subjects(probe_sides, max_result_count)
    indicated_results = {
        subject_index: result.withhold_decision(Reason.CONFLICTING_EYES)
        for subject_index, result in results.items()
        if result.decision == "match" or result.reason == Reason.CONFLICTING_EYES
    }
    if len(indicated_results) > 1:
        results |= indicated_results
    elif not indicated_results and sorted(probe_sides) == ["L", "R"] and ranker.has_close_pair():
        for subject_index, result in islice(ranker.rank_subjects(probe_sides[::-1], 1).items(), 1):
            if result.decision == "match":
                results.pop(subject_index, None)
                results = {subject_index: result.withhold_decision(Reason.SIDES_SWAPPED)} | results
    return list(results.values())[:max_result_count]


@lru_cache(256)
def _enumerate_combinations(
    probe_sides: tuple[str, ...],
    distinct_probe_pairs: tuple[tuple[int, int], ...],
    sample_sides: tuple[str, ...],
) -> Array:
    """Return the `(n, 2, 2)` combinations of two (probe, sample) comparisons for one subject.

    A left eye is never compared with a right eye. Two comparisons are combined only if both their
    probes and their samples can be different eyes. Any other comparison is padded with `_UNPAIRED`.
    """
    sides_by_probe = [
        {
            sample_index: sample_side or probe_side
            for sample_index, sample_side in enumerate(sample_sides)
            if {sample_side, probe_side} != {"L", "R"}
        }
        for probe_side in probe_sides
    ]
    comparison_pairs = [
        ((first_probe, first_sample), (second_probe, second_sample))
        for first_probe, second_probe in distinct_probe_pairs
        for first_sample, first_side in sides_by_probe[first_probe].items()
        for second_sample, second_side in sides_by_probe[second_probe].items()
        if first_sample != second_sample and not (first_side and first_side == second_side)
    ]
    paired_comparisons = set(chain.from_iterable(comparison_pairs))
    comparison_pairs += [
        ((probe_index, sample_index), (_UNPAIRED, _UNPAIRED))
        for probe_index, sides in enumerate(sides_by_probe)
        for sample_index in sides
        if (probe_index, sample_index) not in paired_comparisons
    ]
    return np.array(comparison_pairs, np.int64).reshape(-1, 2, 2)


class _SubjectRanker:
    """Compares every probe with every sample. A combination is two indices of those comparisons."""

    def __init__(
        self,
        scorer: Scorer,
        probe_count: int,
        sides_by_subject: Sequence[Sequence[str]],
        threshold: float | None,
        calibration: Calibration | None,
    ) -> None:
        self._scorer, self._threshold, self._calibration = scorer, threshold, calibration
        self._fusion, self._probe_count = calibration and _create_fusion(calibration), probe_count
        self._sides_by_subject = sides_by_subject
        self._subject_offsets = [0, *accumulate(map(len, sides_by_subject))]
        self._sample_count = self._subject_offsets[-1]
        indices = np.arange(probe_count + self._sample_count)
        scores = scorer.compute_score_matrix(indices[:probe_count], indices)
        self._scores = scores.map_arrays(lambda array: array[..., probe_count:]).flatten_pairs()
        self._pairs = np.argwhere(np.ones((probe_count, self._sample_count)))
        self._pairs[:, 1] += probe_count
        self._probe_distances = scores.distance[:, :probe_count]
        self._capped_evidence: dict[int, tuple[float, int]] = {}
        same_eye_threshold = calibration.get_threshold(SAME_EYE_FMR) if calibration else np.inf
        self._distinct_probe_pairs = tuple(
            pair
            for pair in product(range(probe_count), repeat=2)
            if pair[0] < pair[1] and scores.distance[pair] > same_eye_threshold
        )

    def has_close_pair(self) -> bool:
        """Return whether any probe is within the threshold of any sample, of either side."""
        return MATCH in decide_scores(self._scores, self._threshold)

    def rank_subjects(self, probe_sides: Sequence[str], min_count: int) -> dict[int, FusedResult]:
        """Return the `min_count` nearest subjects and all within the threshold, by their index."""
        parts, trials_per_sample, subject_index_list = [np.empty((0, 2), np.int64)], [], []
        for subject_index, sides in enumerate(self._sides_by_subject):
            probe_indices, sample_indices = _enumerate_combinations(
                tuple(probe_sides), self._distinct_probe_pairs, tuple(sides)
            ).transpose(2, 0, 1)
            offsets = probe_indices * self._sample_count + self._subject_offsets[subject_index]
            parts.append(np.where(probe_indices == _UNPAIRED, _UNPAIRED, offsets + sample_indices))
            trials_per_sample += [len(offsets) / len(sides)] * len(offsets)
            subject_index_list += [subject_index] * len(offsets)
        combinations, trial_counts = np.concatenate(parts), np.array(trials_per_sample)
        subject_indices = np.array(subject_index_list)
        eye_distances = np.where(
            combinations == _UNPAIRED, np.nan, self._scores.distance[combinations]
        ).T
        distances = (
            self._fusion.fuse_distances(eye_distances[0], eye_distances[1], trial_counts)
            if self._fusion
            else eye_distances[0]
        )
        order = np.lexsort((np.fmin(*eye_distances), distances))
        is_within = decide_scores(Scores(distances), self._threshold) == MATCH
        result_count = max(min_count, len(set(subject_indices[is_within])))
        results = {}
        for subject_index in islice(dict.fromkeys(subject_indices[order].tolist()), result_count):
            rows = order[subject_indices[order] == subject_index]
            # The guard may reject a subject's nearest combination and accept another.
            accepted_rows = (
                row
                for row in rows[is_within[rows]]
                if not self._find_guard_reason(combinations[row], trial_counts[row])
            )
            row = next(accepted_rows, rows[0])
            result = self._decide_combination(combinations[row], distances[row], trial_counts[row])
            if result.decision == "match" and (
                reason := self._find_inconsistency(combinations[row], probe_sides, subject_index)
            ):
                result = result.withhold_decision(reason)
            results[subject_index] = result
        return results

    def _sort_comparisons(self, combination: Array) -> Array:
        """Return the one or two comparison indices of `combination`, nearest first."""
        indices = combination[combination != _UNPAIRED]
        return np.asarray(indices[np.argsort(self._scores.distance[indices], kind="stable")])

    def _find_inconsistency(
        self, combination: Array, probe_sides: Sequence[str], subject_index: int
    ) -> Reason | None:
        """Return why another probe invalidates the match of `combination`, or None."""
        sides, offset = self._sides_by_subject[subject_index], self._subject_offsets[subject_index]
        threshold, columns = self._threshold or 0, slice(offset, offset + len(sides))
        min_distance = get_conflict_distance(threshold, self._calibration)
        distances = self._scores.distance.reshape(-1, self._sample_count)[:, columns]
        pairs = self._pairs.reshape(-1, self._sample_count, 2)[:, columns]
        nearest_index = self._sort_comparisons(combination)[0]
        probe, sample = divmod(nearest_index - offset, self._sample_count)
        side, labels = sides[sample] or probe_sides[probe], np.array(sides)
        # Without both labels, a sample is of the other eye if it conflicts with the matching probe.
        is_labeled = (labels != "") & bool(side)
        is_other_eye = is_labeled & (labels != side)
        is_other_eye[~is_labeled] = find_conflicts(
            self._scorer,
            pairs[probe, ~is_labeled],
            distances[probe, ~is_labeled],
            threshold,
            self._calibration,
        )
        for other_probe in set(range(self._probe_count)) - {probe}:
            other_distances = distances[other_probe, is_other_eye]
            has_same_label = probe_sides[other_probe] == probe_sides[probe] != ""
            if (other_distances <= min_distance).any() and not has_same_label:
                continue
            is_similar = self._probe_distances[probe, other_probe] <= threshold
            if has_same_label or is_similar or distances[other_probe, sample] <= threshold:
                if self._probe_count == 2:
                    return Reason.SAME_EYE_TWICE
            elif find_conflicts(
                self._scorer,
                pairs[other_probe, is_other_eye],
                other_distances,
                threshold,
                self._calibration,
            ).any():
                return Reason.CONFLICTING_EYES
        return None

    def _decide_combination(
        self, combination: Array, distance: float, trial_count: float
    ) -> FusedResult:
        """Decide each comparison of `combination`, and then their fused `distance`."""
        indices, scorer = self._sort_comparisons(combination), self._scorer
        pairs, threshold = self._pairs[indices], self._threshold
        scores = decide_pairs(
            scorer, pairs, threshold, self._calibration, self._scores.select_pairs(indices)
        )
        eyes = list(
            zip(
                (pairs[:, 1] - self._probe_count).tolist(),
                MatchTable.from_scores(("",), np.zeros_like(pairs), scores, threshold),
                strict=True,
            )
        )
        if not self._fusion or threshold is None or distance == np.inf:
            return FusedResult.from_match(eyes[0][1], eyes)
        scores = decide_with_guard(
            Scores(np.array([distance])),
            threshold,
            isinstance(scorer, GuardedScorer) and bool(scorer.find_noisy_pairs(pairs).any()),
            lambda _: self._find_guard_reason(combination, trial_count),
        )
        (match,) = MatchTable.from_scores(("",), np.zeros((1, 2), int), scores, threshold)
        # `match` holds a float32 distance, and the fused distance is rounded from float64.
        fused_distance = float(f"{max(distance, 0):.6g}")
        return FusedResult.from_match(match, eyes)._replace(distance=fused_distance)

    def _find_guard_reason(self, combination: Array, trial_count: float) -> int:
        """Return the guard's `Reason.ordinal` for a `combination` within the threshold, or 0.

        Each eye's evidence is capped at what the guard accepts from that eye alone, so an artifact
        that makes both of an impostor's eyes agree adds no evidence.
        """
        scorer, threshold, fusion = self._scorer, self._threshold, self._fusion
        if threshold is None or not isinstance(scorer, GuardedScorer):
            return 0
        if not fusion:
            pairs, scores = self._pairs[combination[:1]], self._scores.select_pairs(combination[:1])
            ordinals = decide_pairs(scorer, pairs, threshold, None, scores).reason_ordinals
            return 0 if ordinals is None else int(ordinals[0])
        required_evidence = float(fusion.compute_evidence(np.array(threshold)))
        if required_evidence <= -math.log(MIN_UNGUARDED_FMR):
            return 0
        indices = self._sort_comparisons(combination).tolist()
        for index in indices - self._capped_evidence.keys():
            self._capped_evidence[index] = self._cap_evidence(scorer, fusion, index)
        evidence, reason_ordinals = zip(
            *map(self._capped_evidence.__getitem__, indices), strict=True
        )
        nearer_evidence, farther_evidence = np.array([*evidence, np.nan][:2])
        total = fusion.combine_evidence(nearer_evidence, farther_evidence, np.array(trial_count))
        return 0 if total >= required_evidence else next(filter(None, reason_ordinals), 0)

    def _cap_evidence(
        self, scorer: GuardedScorer, fusion: ScoreFusion, index: int
    ) -> tuple[float, int]:
        """Return the evidence that the guard accepts from comparison `index`, and its reason."""
        scores = self._scores.select_pairs(slice(index, index + 1))
        if not (evidence := float(fusion.compute_evidence(scores.distance)[0])):
            return 0.0, 0
        (margin,), (ordinal,) = scorer.compute_margins(self._pairs[index : index + 1], scores)
        fmr = convert_margin_to_fmr(margin)
        return (-math.log(fmr), int(ordinal)) if fmr > math.exp(-evidence) else (evidence, 0)
