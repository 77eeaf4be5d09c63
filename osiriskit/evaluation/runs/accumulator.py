"""Accumulate the metrics of one run from chunks of scored pairs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.evaluation.metrics.bootstrap import Bootstrap, Metrics
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS, ErrorCurve
from osiriskit.evaluation.metrics.histogram import ScoreHistogram
from osiriskit.evaluation.metrics.identification import (
    OneEyeSearchAccumulator,
    SearchAccumulator,
    TwoEyeSearchAccumulator,
)
from osiriskit.evaluation.metrics.neighbors import (
    FARTHEST_GENUINE,
    NEAREST_IMPOSTOR,
    NeighborTracker,
)
from osiriskit.evaluation.metrics.score_bins import BinnedScores, ScoreBins
from osiriskit.evaluation.metrics.verification import (
    VerificationMetrics,
    compute_discard_curves,
    to_score,
)
from osiriskit.evaluation.protocols.groups import SIDE_GROUP_SLICES, Grouping, group_by_side
from osiriskit.evaluation.protocols.pair_selection import EvaluationProtocol
from osiriskit.evaluation.runs.run import Run, validate_curve


@dataclass(frozen=True, eq=False)
class EvaluationConfig:
    """The settings that all runs share.

    `dataset` is that of `protocol`, possibly with duplicate subject ids merged.
    """

    protocol: EvaluationProtocol
    dataset: Dataset
    skip_failures: bool
    groupings: Mapping[str, Grouping] = field(default_factory=dict)
    quality_measures: Mapping[str, Array] = field(default_factory=dict)


class MetricsAccumulator:
    """Accumulates the histograms, nearest neighbors and search results of one run.

    `threshold` is a distance. A score file with a decision column sets `has_decisions` without a
    `threshold`.
    """

    def __init__(
        self,
        config: EvaluationConfig,
        bins: ScoreBins,
        threshold: float | None,
        has_decisions: bool,
    ) -> None:
        self._config, self._bins = config, bins
        self._threshold, self._has_decisions = threshold, has_decisions
        dataset, protocol = config.dataset, config.protocol
        self._bootstrap = Bootstrap.from_subjects(dataset.subjects)
        self._histograms = [
            (grouping, ScoreHistogram(len(grouping.labels), bins, dataset.eyes, self._bootstrap))
            for grouping in (group_by_side(dataset), *config.groupings.values())
        ]
        self.neighbors = NeighborTracker(dataset, bins, config.skip_failures)
        self._genuine_scores: list[BinnedScores] = []
        self._searches: dict[str, SearchAccumulator] = (
            {}
            if protocol.reference_mask is None
            else {
                "one_eye": OneEyeSearchAccumulator(dataset, protocol.reference_mask, bins),
                "two_eyes": TwoEyeSearchAccumulator(
                    dataset, protocol.two_eye_search_ids, protocol.reference_mask, bins
                ),
            }
        )

    def add_scores(self, scores: BinnedScores) -> None:
        """Add `scores`. All pairs of one search must be passed in the same call."""
        scores = scores._replace(pairs=np.ascontiguousarray(scores.pairs, np.int32))
        for searches in self._searches.values():
            searches.add_scores(scores)
        rows = self._config.protocol.get_verification_rows(scores.pairs)
        scores = BinnedScores(*(column[rows] for column in scores))
        for grouping, histogram in self._histograms:
            histogram.add_scores(scores, grouping.get_group_indices(scores.pairs))
        self.neighbors.add_scores(scores)
        if self._config.quality_measures:
            genuine_rows = np.flatnonzero(np.equal(*self._config.dataset.eyes[scores.pairs].T))
            self._genuine_scores.append(BinnedScores(*(column[genuine_rows] for column in scores)))

    def build_curve(self) -> ErrorCurve:
        """Return the error curve of all pairs, including failed comparisons."""
        return self._histograms[0][1].build_curve(SIDE_GROUP_SLICES["both"])

    def build_run(self, name: str, settings: Metrics, failure_mask: Array | None = None) -> Run:
        """Return the `Run` with all metrics.

        `failure_mask` marks the samples without a template. By default it marks those whose
        comparisons all failed.
        """
        (_, side_histogram), *group_histograms = self._histograms
        results_by_side = {
            side: self._compute_verification(side_histogram, group_slice)
            for side, group_slice in SIDE_GROUP_SLICES.items()
        }
        validate_curve(results_by_side["both"].curve)
        results_by_side = {
            side: result
            for side, result in results_by_side.items()
            if result.curve.has_both_classes
        }
        failure_mask = self.neighbors.has_only_failures if failure_mask is None else failure_mask
        curve = results_by_side["both"].curve
        return Run(
            name,
            {side: result.curve for side, result in results_by_side.items()},
            {
                side: result.metrics | self._compute_sample_metrics(side, failure_mask)
                for side, result in results_by_side.items()
            },
            results_by_side["both"].estimates,
            self._bins.similarity,
            settings,
            metrics_by_group={
                column: self._compute_group_metrics(grouping, histogram)
                for column, (grouping, histogram) in zip(
                    self._config.groupings, group_histograms, strict=True
                )
            },
            identifications={
                mode: identification
                for mode, searches in self._searches.items()
                if (
                    identification := searches.compute_identification(
                        curve, self._bootstrap, self._config.skip_failures
                    )
                )
            },
            discard_metrics=self._compute_discard_metrics(curve) if self._genuine_scores else None,
            pair_checksums=self.neighbors.pair_checksums,
            worst_pairs={
                "genuine": self.neighbors.get_worst_pairs(FARTHEST_GENUINE),
                "impostor": self.neighbors.get_worst_pairs(NEAREST_IMPOSTOR),
            },
        )

    def _compute_verification(
        self, histogram: ScoreHistogram, group_slice: slice
    ) -> VerificationMetrics:
        return histogram.compute_verification(
            group_slice, skip_failures=self._config.skip_failures, has_decisions=self._has_decisions
        )

    def _compute_group_metrics(
        self, grouping: Grouping, histogram: ScoreHistogram
    ) -> dict[str, Metrics]:
        metrics_by_label = {
            label: self._compute_verification(histogram, slice(index, index + 1)).metrics
            for index, label in enumerate(grouping.labels)
        }
        return {
            label: metrics
            for label, metrics in metrics_by_label.items()
            if metrics["genuine_pairs"] or metrics["impostor_pairs"]
        }

    def _compute_sample_metrics(self, side: str, failure_mask: Array) -> Metrics:
        side_mask = (
            np.isin(self._config.dataset.sides, range(3)[SIDE_GROUP_SLICES[side]])
            & self.neighbors.is_paired
        )
        return {
            "rank1": None
            if self._searches
            else self.neighbors.compute_leave_one_out_rank1(side_mask),
            "threshold": to_score(self._threshold, self._bins.similarity),
            "failed_to_acquire": int(failure_mask[side_mask].sum()),
            "failure_to_acquire_rate": float(failure_mask[side_mask].mean()),
        }

    def _compute_discard_metrics(self, curve: ErrorCurve) -> Metrics | None:
        """Return the error-versus-discard curves, or None if no threshold can be measured.

        Without decisions, use the threshold at the lowest measurable rate of
        `FMR_OPERATING_POINTS`.
        """
        fmr = min(filter(curve.can_measure_fmr, FMR_OPERATING_POINTS.values()), default=0)
        if not (self._has_decisions or fmr):
            return None
        pairs, bin_indices, is_match = map(np.concatenate, zip(*self._genuine_scores, strict=True))
        threshold = self._threshold if self._has_decisions else curve.get_threshold_at_fmr(fmr)
        if not self._has_decisions and threshold is not None:
            is_match = self._bins.bin_edges[bin_indices] <= threshold
        is_included = bin_indices <= self._bins.failure_bin - self._config.skip_failures
        return {
            "fmr": None if self._has_decisions else fmr,
            "threshold": to_score(threshold, self._bins.similarity),
            "curves": compute_discard_curves(
                self._config.quality_measures, pairs[is_included], ~is_match[is_included]
            ),
        }
