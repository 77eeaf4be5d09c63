"""Track each sample's nearest and farthest neighbors, and the closest impostor pairs."""

from typing import NamedTuple

import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset, Sample
from osiriskit.evaluation.metrics.score_bins import BinnedScores, ScoreBins

NEAREST_GENUINE, NEAREST_IMPOSTOR, FARTHEST_GENUINE = range(3)
_MAX_IMPOSTOR_PAIR_COUNT = 200_000
_MAX_WORST_PAIR_COUNT = 8


class ScoredPair(NamedTuple):
    first: Sample
    second: Sample
    distance: float


class NeighborTracker:
    """Tracks each sample's extreme pairs.

    `pair_checksums` holds a checksum of the samples that each one was compared with, which shows
    whether two runs scored the same pairs.
    """

    def __init__(self, dataset: Dataset, score_bins: ScoreBins, skip_failures: bool) -> None:
        self.dataset, self.score_bins, self._skip_failures = dataset, score_bins, skip_failures
        self._extreme_bins = np.full((3, len(dataset)), score_bins.failure_bin + 1, np.int32)
        self._extreme_bins[FARTHEST_GENUINE] = -1
        self._neighbor_indices = np.full((3, len(dataset)), -1, np.int32)
        self._checksum_keys = np.random.default_rng(0).integers(
            2**64, size=len(dataset), dtype=np.uint64
        )
        self.pair_checksums = np.zeros(len(dataset), np.uint64)
        self._impostor_chunks = [(np.empty((0, 2), np.int32), np.empty(0, np.int32))]
        self._cutoff_bin, self._impostor_count = score_bins.failure_bin, 0

    def add_scores(self, scores: BinnedScores) -> None:
        pairs, bin_indices, eyes = scores.pairs, scores.bin_indices, self.dataset.eyes
        max_counted_bin = self.score_bins.failure_bin - self._skip_failures
        _update_neighbors(
            pairs,
            bin_indices,
            eyes,
            max_counted_bin,
            self._checksum_keys,
            self.pair_checksums,
            self._extreme_bins,
            self._neighbor_indices,
        )
        close_indices = np.flatnonzero(bin_indices < self._cutoff_bin)
        close_indices = close_indices[
            eyes[pairs[close_indices, 0]] != eyes[pairs[close_indices, 1]]
        ]
        self._impostor_chunks.append((pairs[close_indices], bin_indices[close_indices]))
        self._impostor_count += len(close_indices)
        if self._impostor_count > 2 * _MAX_IMPOSTOR_PAIR_COUNT:
            self._cutoff_bin = int(self._trim_impostors()[1][-1])

    def get_closest_impostors(self) -> tuple[Array, Array]:
        """Return the closest impostor pairs and their distances, in ascending order."""
        pairs, bin_indices = self._trim_impostors()
        return pairs, self.score_bins.bin_edges[bin_indices]

    def get_extreme_distances(self, neighbor_type: int) -> Array:
        """Return each sample's distance to its neighbor of `neighbor_type`, or infinity."""
        return self.score_bins.bin_edges[
            self._extreme_bins[neighbor_type].clip(-1, self.score_bins.failure_bin)
        ]

    @property
    def has_mate(self) -> Array:
        return self._neighbor_indices[NEAREST_GENUINE] >= 0

    @property
    def is_paired(self) -> Array:
        return self._neighbor_indices.max(axis=0) >= 0

    @property
    def has_only_failures(self) -> Array:
        """A mask of the samples whose pairs all failed."""
        return self.is_paired & (
            self._extreme_bins[:FARTHEST_GENUINE].min(axis=0) == self.score_bins.failure_bin
        )

    def compute_leave_one_out_rank1(self, sample_mask: Array) -> float | None:
        """Return the fraction of mated samples in `sample_mask` whose nearest sample is a mate."""
        genuine_distances, impostor_distances = map(
            self.get_extreme_distances, (NEAREST_GENUINE, NEAREST_IMPOSTOR)
        )
        probe_mask = sample_mask & (
            np.isfinite(genuine_distances) if self._skip_failures else self.has_mate
        )
        return (
            float((genuine_distances < impostor_distances)[probe_mask].mean())
            if probe_mask.any()
            else None
        )

    def get_worst_pairs(self, neighbor_type: int) -> list[ScoredPair]:
        """Return the worst pairs of `neighbor_type`, using each image at most once.

        One low-quality image would otherwise fill the list.
        """
        distances = self.get_extreme_distances(neighbor_type)
        order = np.argsort(-distances if neighbor_type == FARTHEST_GENUINE else distances)
        neighbors = self._neighbor_indices[neighbor_type, order]
        samples, listed_indices, pairs = self.dataset.samples, {-1}, list[ScoredPair]()
        for index, neighbor in zip(order.tolist(), neighbors.tolist(), strict=True):
            if len(pairs) < _MAX_WORST_PAIR_COUNT and listed_indices.isdisjoint((index, neighbor)):
                listed_indices |= {index, neighbor}
                pairs.append(ScoredPair(samples[index], samples[neighbor], float(distances[index])))
        return pairs

    def _trim_impostors(self) -> tuple[Array, Array]:
        pairs, bin_indices = map(np.concatenate, zip(*self._impostor_chunks, strict=True))
        order = np.argsort(bin_indices, kind="stable")[:_MAX_IMPOSTOR_PAIR_COUNT]
        self._impostor_chunks = [(pairs[order], bin_indices[order])]
        self._impostor_count = len(order)
        return self._impostor_chunks[0]


@jit
def _update_neighbors(
    pairs: Array,
    bin_indices: Array,
    eyes: Array,
    max_counted_bin: int,
    checksum_keys: Array,
    pair_checksums: Array,
    extreme_bins: Array,
    neighbor_indices: Array,
) -> None:
    for index in range(len(pairs)):
        bin_index = bin_indices[index]
        is_genuine = eyes[pairs[index, 0]] == eyes[pairs[index, 1]]
        neighbor_type = NEAREST_GENUINE if is_genuine else NEAREST_IMPOSTOR
        for column in range(2):
            sample, neighbor = pairs[index, column], pairs[index, 1 - column]
            if bin_index <= max_counted_bin:
                pair_checksums[sample] += checksum_keys[neighbor]
            if bin_index < extreme_bins[neighbor_type, sample]:
                extreme_bins[neighbor_type, sample] = bin_index
                neighbor_indices[neighbor_type, sample] = neighbor
            if is_genuine and bin_index > extreme_bins[FARTHEST_GENUINE, sample]:
                extreme_bins[FARTHEST_GENUINE, sample] = bin_index
                neighbor_indices[FARTHEST_GENUINE, sample] = neighbor
