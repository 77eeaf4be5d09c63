"""Histograms of distances by group, whose memory use is independent of the pair count."""

from collections.abc import Iterator, Mapping

import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.evaluation.metrics.bootstrap import Bootstrap
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.metrics.score_bins import BinnedScores, ScoreBins
from osiriskit.evaluation.metrics.verification import (
    MatchCounts,
    VerificationMetrics,
    compute_verification,
)

_MAX_BIN_COUNT = 2**23  # over all groups; adjacent bins are merged to stay below it
_MAX_RESAMPLED_GROUP_COUNT = 24


class ScoreHistogram:
    """Pair counts by group, class (genuine or impostor) and distance bin.

    `eyes` holds each sample's eye id.
    """

    def __init__(
        self, group_count: int, score_bins: ScoreBins, eyes: Array, bootstrap: Bootstrap
    ) -> None:
        self._score_bins, self._eyes = score_bins, eyes
        if group_count > _MAX_RESAMPLED_GROUP_COUNT:
            bootstrap = Bootstrap(np.zeros_like(bootstrap.block_indices), np.empty((0, 1), int))
        self._bootstrap, block_count = bootstrap, bootstrap.weights.shape[1]
        # The three side groups always keep exact bins.
        max_bin_count = max(_MAX_BIN_COUNT, 3 * score_bins.failure_bin)
        self._bin_shift = (
            max(group_count * score_bins.failure_bin - 1, 0) // max_bin_count
        ).bit_length()
        bin_count = -(-score_bins.failure_bin >> self._bin_shift)
        self._fine_counts = np.zeros((group_count, 2, bin_count + 1), np.int64)
        # A pair counts once in the block of each of its two subjects.
        self._coarse_counts = np.zeros(
            (group_count, 2, block_count, len(score_bins.coarse_bin_ends)), np.int64
        )
        self._match_counts = np.zeros((group_count, 2, block_count), np.int64)

    def add_scores(self, scores: BinnedScores, group_indices: Array) -> None:
        """Count `scores`. `group_indices` holds each pair's group index."""
        _accumulate_counts(
            *scores,
            group_indices,
            self._eyes,
            self._bootstrap.block_indices,
            self._score_bins.coarse_bin_indices,
            self._bin_shift,
            self._fine_counts,
            self._coarse_counts,
            self._match_counts,
        )

    def build_curve(self, groups: slice) -> ErrorCurve:
        counts = self._fine_counts[groups].sum(axis=0)
        nonempty_bins = np.flatnonzero(counts[0] + counts[1])
        failure_bin = self._score_bins.failure_bin
        bin_indices = np.minimum(((nonempty_bins + 1) << self._bin_shift) - 1, failure_bin - 1)
        bin_indices[nonempty_bins == counts.shape[1] - 1] = failure_bin
        return ErrorCurve(self._score_bins.bin_edges[bin_indices], *counts[:, nonempty_bins])

    def compute_verification(
        self, groups: slice, *, skip_failures: bool, has_decisions: bool
    ) -> VerificationMetrics:
        """Return the metrics of `groups` combined. `has_decisions` requires a threshold."""
        curve = self.build_curve(groups)
        curve = curve.exclude_failures() if skip_failures else curve
        match_counts = self._match_counts[groups].sum(axis=(0, 2)) // 2
        return compute_verification(
            curve,
            self._score_bins.similarity,
            MatchCounts(*match_counts.tolist()) if has_decisions else None,
            list(
                self._iterate_resampled_rates(groups, skip_failures, curve.get_operating_points())
            ),
        )

    def _iterate_resampled_rates(
        self, groups: slice, skip_failures: bool, operating_points: Mapping[str, float]
    ) -> Iterator[dict[str, float | None]]:
        counts = self._coarse_counts[groups].sum(axis=0)[..., : -1 if skip_failures else None]
        nonempty_bins = np.flatnonzero(counts.any(axis=(0, 1)))
        if not len(nonempty_bins):
            return
        # An impostor pair is drawn w1 w2 times, which is w1 + w2 - 1 to first order. That needs
        # only each subject's counts, and not those of each pair of subjects.
        weights = self._bootstrap.weights - np.array([0, 0.5])[:, None, None]
        resampled_counts = weights @ np.cumsum(counts[..., nonempty_bins], axis=2, dtype=float)
        resampled_counts = np.diff(
            np.maximum.accumulate(resampled_counts.clip(0), axis=2), prepend=0
        )
        match_counts = (weights @ self._match_counts[groups].sum(axis=0)[..., None])[..., 0]
        distances = self._score_bins.bin_edges[self._score_bins.coarse_bin_ends[nonempty_bins]]
        for genuine_counts, impostor_counts, decision_counts in zip(
            *resampled_counts, match_counts.T.tolist(), strict=True
        ):
            curve = ErrorCurve(distances, genuine_counts, impostor_counts)
            yield curve.compute_rates(operating_points) | MatchCounts(
                *decision_counts
            ).compute_rates(curve)


@jit
def _accumulate_counts(
    pairs: Array,
    bin_indices: Array,
    match_mask: Array,
    group_indices: Array,
    eyes: Array,
    block_indices: Array,
    coarse_bin_indices: Array,
    bin_shift: int,
    fine_counts: Array,
    coarse_counts: Array,
    match_counts: Array,
) -> None:
    """Add `pairs` to `fine_counts`, `coarse_counts` and `match_counts`."""
    failure_bin = len(coarse_bin_indices) - 1
    for index in range(len(pairs)):
        probe, reference = pairs[index, 0], pairs[index, 1]
        bin_index, group = bin_indices[index], group_indices[index]
        pair_class = 0 if eyes[probe] == eyes[reference] else 1
        fine_bin = fine_counts.shape[2] - 1 if bin_index == failure_bin else bin_index >> bin_shift
        fine_counts[group, pair_class, fine_bin] += 1
        coarse_counts[group, pair_class, block_indices[probe], coarse_bin_indices[bin_index]] += 1
        coarse_counts[
            group, pair_class, block_indices[reference], coarse_bin_indices[bin_index]
        ] += 1
        if match_mask[index]:
            match_counts[group, pair_class, block_indices[probe]] += 1
            match_counts[group, pair_class, block_indices[reference]] += 1
