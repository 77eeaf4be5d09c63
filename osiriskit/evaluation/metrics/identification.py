"""Identification metrics, for searches with one probe or with a left and a right probe."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.decision.fusion import ScoreFusion
from osiriskit.evaluation.metrics.bootstrap import (
    Bootstrap,
    Estimate,
    Metrics,
    build_estimates,
    compute_intervals,
)
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.metrics.score_bins import BinnedScores, ScoreBins
from osiriskit.evaluation.metrics.verification import to_score

FPIR_OPERATING_POINTS = {"fnir_at_fpir_0.01": 1e-2, "fnir_at_fpir_0.001": 1e-3}
_RANKS = {"rank1": 1, "rank10": 10}
_MAX_RANK = 100
_MAX_CANDIDATE_COUNT = 3 * _MAX_RANK
_MAX_CELL_COUNT = 2**20
_MIN_NON_MATED_COUNT = 100  # fewer cannot measure an FPIR of 0.01


class IdentificationMetrics(NamedTuple):
    """In `curve`, mated searches count as genuine pairs and non-mated ones as impostor pairs."""

    curve: ErrorCurve
    metrics: Metrics
    estimates: dict[str, Estimate]


class _SearchOutcomes(NamedTuple):
    """The result of each sample's search.

    The distances are infinite where nothing was compared. `closer_class_counts` counts the classes
    that rank ahead of the mate.
    """

    search_mask: Array
    mate_distances: Array
    impostor_distances: Array
    closer_class_counts: Array


class SearchAccumulator(ABC):
    """Collects search results. `classes` holds each sample's eye id or subject id."""

    def __init__(self, classes: Array, reference_mask: Array, score_bins: ScoreBins) -> None:
        self._classes, self._score_bins = classes, score_bins
        self._enrolled_classes = np.unique(classes[reference_mask])
        # The number of classes that each search was compared with.
        self._class_counts = np.zeros(len(classes), np.int64)

    @abstractmethod
    def add_scores(self, scores: BinnedScores) -> None:
        """Add `scores`. All pairs of one search must be in the same call."""

    @abstractmethod
    def _compute_outcomes(self, verification_curve: ErrorCurve) -> _SearchOutcomes: ...

    def compute_identification(
        self, verification_curve: ErrorCurve, bootstrap: Bootstrap, skip_failures: bool
    ) -> IdentificationMetrics | None:
        """Return the identification metrics, or None if there was no mated search.

        `verification_curve` is the curve of all pairs of the run.
        """
        search_mask, mate_distances, impostor_distances, closer_class_counts = (
            self._compute_outcomes(verification_curve)
        )
        if skip_failures:
            search_mask = np.isfinite(np.minimum(mate_distances, impostor_distances))
        is_enrolled = np.isin(self._classes, self._enrolled_classes)
        mated_indices = np.flatnonzero(
            search_mask & is_enrolled & (np.isfinite(mate_distances) | (not skip_failures))
        )
        if not len(mated_indices):
            return None
        unenrolled_indices = np.flatnonzero(search_mask & ~is_enrolled)
        is_simulated = bool(
            np.isfinite(impostor_distances[unenrolled_indices]).sum() < _MIN_NON_MATED_COUNT
        )
        non_mated_indices = np.flatnonzero(search_mask) if is_simulated else unenrolled_indices
        ranks = np.where(np.isfinite(mate_distances), closer_class_counts + 1, _MAX_RANK + 1)[
            mated_indices
        ]
        distances, distance_indices = np.unique(
            np.concatenate([mate_distances[mated_indices], impostor_distances[non_mated_indices]]),
            return_inverse=True,
        )
        compared_count = np.isfinite(impostor_distances[non_mated_indices]).sum()
        operating_points = {
            name: fpir for name, fpir in FPIR_OPERATING_POINTS.items() if compared_count * fpir >= 1
        }

        def compute_weighted_metrics(weights: Array) -> tuple[ErrorCurve, Metrics]:
            mated_weights, non_mated_weights = weights[mated_indices], weights[non_mated_indices]
            curve = ErrorCurve(
                distances,
                np.bincount(distance_indices[: len(mated_indices)], mated_weights, len(distances)),
                np.bincount(
                    distance_indices[len(mated_indices) :], non_mated_weights, len(distances)
                ),
            )
            if not curve.has_both_classes:
                return curve, {}
            return curve, {
                name: float(mated_weights[ranks <= rank].sum() / mated_weights.sum())
                for name, rank in _RANKS.items()
            } | {name: curve.get_fnmr_at_fmr(fpir) for name, fpir in operating_points.items()}

        curve, metrics = compute_weighted_metrics(np.ones(len(search_mask)))
        estimates = build_estimates(
            metrics,
            [
                compute_weighted_metrics(weights[bootstrap.block_indices])[1]
                for weights in bootstrap.weights
            ],
            dict.fromkeys(metrics, len(mated_indices)),
            [*_RANKS],
        )
        hit_rates = np.cumsum(np.bincount(ranks, minlength=_MAX_RANK + 1)) / len(mated_indices)
        class_counts = self._class_counts[self._class_counts > 0]
        metrics |= {
            **{name: metrics.get(name) for name in FPIR_OPERATING_POINTS},
            "thresholds": dict.fromkeys(FPIR_OPERATING_POINTS)
            | {
                name: to_score(curve.get_threshold_at_fmr(fpir), self._score_bins.similarity)
                for name, fpir in operating_points.items()
            },
            "enrolled": int(np.median(class_counts)) if len(class_counts) else 0,
            "mated_searches": len(mated_indices),
            "non_mated_searches": len(non_mated_indices),
            "non_mated_simulated": is_simulated,
            "intervals": dict.fromkeys(FPIR_OPERATING_POINTS) | compute_intervals(estimates),
            "cmc": hit_rates[1 : min(len(self._enrolled_classes), _MAX_RANK) + 1].tolist(),
        }
        return IdentificationMetrics(curve, metrics, estimates)


class OneEyeSearchAccumulator(SearchAccumulator):
    """Each probe is a search, and an eye is a class.

    The other eye of the probe's subject is neither a mate nor an impostor, because a gallery that
    returned it would identify the correct subject.
    """

    def __init__(self, dataset: Dataset, reference_mask: Array, score_bins: ScoreBins) -> None:
        super().__init__(dataset.eyes, reference_mask, score_bins)
        self._subjects, self._unset_bin = dataset.subjects, score_bins.failure_bin + 1
        self._mate_bins, self._impostor_bins = np.full((2, len(dataset)), self._unset_bin, np.int32)
        self._closer_class_counts = np.zeros(len(dataset), np.int64)

    def add_scores(self, scores: BinnedScores) -> None:
        search_ids, bin_indices = scores.pairs[:, 0], scores.bin_indices
        classes = self._classes[scores.pairs[:, 1]]
        compared_pairs = np.flatnonzero(bin_indices < self._score_bins.failure_bin)
        order = compared_pairs[np.argsort(search_ids[compared_pairs], kind="stable")]
        _count_classes(search_ids[order], classes[order], self._class_counts)
        is_mated = classes == self._classes[search_ids]
        is_impostor = self._subjects[scores.pairs[:, 1]] != self._subjects[search_ids]
        np.minimum.at(self._mate_bins, search_ids[is_mated], bin_indices[is_mated])
        np.minimum.at(
            self._impostor_bins,
            search_ids,
            np.where(is_impostor, bin_indices, np.int32(self._unset_bin)),
        )
        # A tie counts against the mate. A mate that failed has no rank.
        mate_bins = np.where(self._mate_bins < self._score_bins.failure_bin, self._mate_bins, -1)
        closer_pairs = np.flatnonzero((bin_indices <= mate_bins[search_ids]) & is_impostor)
        sample_count = len(self._classes)
        closer_class_keys = np.unique(
            search_ids[closer_pairs].astype(np.int64) * sample_count + classes[closer_pairs]
        )
        np.add.at(self._closer_class_counts, closer_class_keys // sample_count, 1)

    def _compute_outcomes(self, verification_curve: ErrorCurve) -> _SearchOutcomes:
        mate_distances, impostor_distances = self._score_bins.bin_edges.take(
            [self._mate_bins, self._impostor_bins], mode="clip"
        )
        return _SearchOutcomes(
            np.minimum(self._mate_bins, self._impostor_bins) < self._unset_bin,
            mate_distances,
            impostor_distances,
            self._closer_class_counts,
        )


class TwoEyeSearchAccumulator(SearchAccumulator):
    """A left and a right probe form one search, and a subject is a class.

    `search_ids` holds the index of the left probe of each sample's search, or -1. Fusion needs the
    run's impostor rates, which are known only after all scores. Until then each search stores its
    mate, and the other classes with the smallest product of left and right rank.
    """

    def __init__(
        self, dataset: Dataset, search_ids: Array, reference_mask: Array, score_bins: ScoreBins
    ) -> None:
        super().__init__(dataset.subjects, reference_mask, score_bins)
        self._search_ids, self._sides = search_ids, dataset.sides
        self._reference_counts = np.zeros((3, len(dataset)), np.int64)
        np.add.at(
            self._reference_counts,
            (dataset.sides[reference_mask], dataset.subjects[reference_mask]),
            1,
        )
        self._candidates: list[Array] = []  # (4, n): search id, class, left bin, right bin

    def add_scores(self, scores: BinnedScores) -> None:
        probes, references = scores.pairs.T
        selected = np.flatnonzero(
            (self._search_ids[probes] >= 0) & (self._sides[probes] == self._sides[references])
        )
        # Process in chunks: a pair list with many sparse searches would not fit one dense table.
        chunk_indices = _factorize_integers(self._search_ids[probes[selected]])[1] // max(
            1, _MAX_CELL_COUNT // len(self._enrolled_classes)
        )
        order = selected[np.argsort(chunk_indices, kind="stable")]
        for chunk in np.split(order, np.cumsum(np.bincount(chunk_indices)))[:-1]:
            self._store_candidates(probes[chunk], references[chunk], scores.bin_indices[chunk])

    def _store_candidates(self, probes: Array, references: Array, pair_bins: Array) -> None:
        """Store the mate and the best-ranked classes of each search in these pairs."""
        search_ids, rows = _factorize_integers(self._search_ids[probes])
        classes, columns = _factorize_integers(self._classes[references])
        failure_bin = self._score_bins.failure_bin
        bin_indices = np.full((2, len(search_ids), len(classes)), failure_bin + 1, np.int32)
        cell_indices = np.ravel_multi_index((self._sides[probes], rows, columns), bin_indices.shape)
        np.minimum.at(bin_indices.reshape(-1), cell_indices, pair_bins)
        nearest_bins = bin_indices.min(axis=0)
        self._class_counts[search_ids] = (nearest_bins < failure_bin).sum(axis=1)
        is_candidate = nearest_bins <= failure_bin
        if len(classes) > _MAX_CANDIDATE_COUNT:
            ranks = 1 + bin_indices.argsort(axis=2).argsort(axis=2)
            # For a class with one enrolled eye, use a constant as the other eye's rank.
            rank_products = np.where(bin_indices > failure_bin, len(classes) // 8, ranks).prod(
                axis=0
            )
            max_products = np.partition(rank_products, _MAX_CANDIDATE_COUNT, axis=1)[
                :, _MAX_CANDIDATE_COUNT, None
            ]
            is_candidate &= (rank_products <= max_products) | (
                classes == self._classes[search_ids][:, None]
            )
        rows, columns = np.nonzero(is_candidate)
        self._candidates.append(
            np.array([search_ids[rows], classes[columns], *bin_indices[:, rows, columns]], np.int32)
        )

    def _compute_outcomes(self, verification_curve: ErrorCurve) -> _SearchOutcomes:
        sample_count, fuse_distances = len(self._classes), _make_fusion_function(verification_curve)
        search_mask, closer_class_counts = (
            np.zeros(sample_count, bool),
            np.zeros(sample_count, np.int64),
        )
        mate_distances, impostor_distances = np.full((2, sample_count), np.inf)
        for search_ids, classes, *bin_indices in self._candidates:
            left_distances, right_distances = self._score_bins.bin_edges.take(
                bin_indices, mode="clip"
            )
            left_counts, right_counts = self._reference_counts[:2, classes]
            has_both_eyes = (left_counts > 0) & (right_counts > 0)
            primary, secondary = (
                np.where(left_counts, left_distances, right_distances),
                np.where(has_both_eyes, right_distances, np.nan),
            )
            distances = fuse_distances(
                primary,
                secondary,
                np.where(
                    has_both_eyes, left_counts * right_counts / (left_counts + right_counts), 1
                ),
            )
            is_mated, search_mask[search_ids] = classes == self._classes[search_ids], True
            mate_distances[search_ids[is_mated]] = distances[is_mated]
            np.minimum.at(impostor_distances, search_ids[~is_mated], distances[~is_mated])
            np.add.at(
                closer_class_counts,
                search_ids[~is_mated & (distances <= mate_distances[search_ids])],
                1,
            )
        return _SearchOutcomes(search_mask, mate_distances, impostor_distances, closer_class_counts)


@jit
def _count_classes(search_ids: Array, classes: Array, class_counts: Array) -> None:
    """Add each search's count of distinct `classes` to `class_counts`. `search_ids` is sorted."""
    last_search_ids = np.full(len(class_counts), -1, np.int64)
    for index in range(len(search_ids)):
        if last_search_ids[classes[index]] != search_ids[index]:
            last_search_ids[classes[index]] = search_ids[index]
            class_counts[search_ids[index]] += 1


def _make_fusion_function(verification_curve: ErrorCurve) -> Callable[[Array, Array, Array], Array]:
    """Return a gallery's fusion function, calibrated on `verification_curve`, for any score range.

    If there are too few impostor pairs to calibrate, the function returns the smaller distance.
    """
    curve = verification_curve.exclude_failures()
    min_distance, distance_range = curve.distances[0], np.ptp(curve.distances) or 1

    def rescale_distances(distances: Array) -> Array:
        return np.asarray(0.5 + (distances - min_distance) / distance_range / 2)

    calibration = replace(curve, distances=rescale_distances(curve.distances)).compute_calibration()
    if not calibration:
        return lambda primary, secondary, _: np.fmin(primary, secondary)
    fusion = ScoreFusion(calibration)
    return lambda distances_a, distances_b, comparison_counts: (
        min_distance
        + (
            fusion.fuse_distances(
                rescale_distances(distances_a), rescale_distances(distances_b), comparison_counts
            )
            - 0.5
        )
        * 2
        * distance_range
    )


def _factorize_integers(values: Array) -> tuple[Array, Array]:
    """Return `np.unique(values, return_inverse=True)` for small integers, without sorting."""
    is_present = np.bincount(values) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[values]
