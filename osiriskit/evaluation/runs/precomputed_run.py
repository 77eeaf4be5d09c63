"""Runs whose scores were precomputed, by osiriskit or by another program."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from osiriskit.arrays import Array
from osiriskit.datasets import Dataset, PairList
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.evaluation.metrics.bootstrap import Metrics
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.metrics.label_audit import audit_labels
from osiriskit.evaluation.metrics.score_bins import BinnedScores, ScoreBins
from osiriskit.evaluation.metrics.verification import MatchCounts, compute_verification, to_score
from osiriskit.evaluation.protocols.pair_selection import (
    EvaluationProtocol,
    MissingImages,
    PairIndex,
    make_all_pairs,
    resolve_pair_indices,
)
from osiriskit.evaluation.runs import score_columns, score_files
from osiriskit.evaluation.runs.accumulator import EvaluationConfig, MetricsAccumulator
from osiriskit.evaluation.runs.run import Run, validate_curve
from osiriskit.io.files import FilePath

_log = logging.getLogger(__name__)
_MAX_SCORE_MAGNITUDE = 1e100  # the square of a score must be finite
_MIN_AUC = 0.4  # a lower AUC indicates inverted scores
UnlabeledScores = FilePath | ArrayLike
"""A file with one score per line, or an array of scores."""
PairScores = FilePath | ArrayLike | tuple[Sequence[FilePath], Sequence[FilePath], ArrayLike]
"""A score file, a matrix of probes by references, or columns of probes, references and scores."""


class ScoreOptions(NamedTuple):
    """The options for reading one run's scores and deciding on them.

    `similarity_parameter` is the parameter that error messages name for marking similarities.
    """

    name: str
    similarity: bool
    threshold: float | None
    fmr: float | None
    similarity_parameter: str
    score_column: score_columns.ScoreColumn | None = None

    def to_distances(self, scores: Array) -> Array:
        if len(
            oversized_scores := scores[
                np.isfinite(scores) & (np.abs(scores) > _MAX_SCORE_MAGNITUDE)
            ]
        ):
            raise InvalidInputError(
                f"score magnitude must be at most {_MAX_SCORE_MAGNITUDE:g},"
                f" got {oversized_scores[0]:g}; write nan for a failed comparison"
            )
        return np.where(np.isfinite(scores), -scores if self.similarity else scores, np.inf)

    def get_distance_threshold(self, curve: ErrorCurve) -> float | None:
        """Return the largest matching distance for `threshold` or `fmr`, or None."""
        if self.fmr is None:
            return to_score(self.threshold, self.similarity)
        if not curve.can_measure_fmr(self.fmr):
            _log.warning(
                "%s has no threshold: `fmr` %g needs at least %d impostor pairs.",
                self.name,
                self.fmr,
                math.ceil(1 / self.fmr),
            )
            return None
        threshold = curve.get_threshold_at_fmr(self.fmr)
        return float(np.nextafter(curve.distances[0], -np.inf)) if threshold is None else threshold

    def validate_curve(self, curve: ErrorCurve, hint: str = "") -> None:
        """Raise if `curve` lacks a class or has inverted scores. The message includes `hint`."""
        validate_curve(curve)
        compared_curve = curve.exclude_failures()
        if compared_curve.has_both_classes and compared_curve.auc < _MIN_AUC:
            advice = "distances, omit" if self.similarity else "similarities, pass"
            raise InvalidInputError(
                f"genuine pairs score worse than impostor pairs (AUC {compared_curve.auc:.2f})."
                f" {hint}If the scores are {advice} {self.similarity_parameter}"
            )

    def get_settings(self, **sources: object) -> Metrics:
        settings = {key: get_file_path(source) or "an array" for key, source in sources.items()}
        if self.score_column is not None:
            settings["score_column"] = str(self.score_column)
        return settings | {
            "similarity": self.similarity,
            "threshold": self.threshold,
            "fmr": self.fmr,
        }


def get_file_path(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def evaluate_unlabeled_runs(
    sources: Mapping[str, tuple[object, object]],
    options: Mapping[str, ScoreOptions],
    skip_failures: bool,
) -> list[Run]:
    """Return a run for each pair of genuine and impostor `sources`, with `options` by run name."""
    return [
        _evaluate_unlabeled_scores(options[name], *pair, skip_failures)
        for name, pair in sources.items()
    ]


def _evaluate_unlabeled_scores(
    options: ScoreOptions, genuine: object, impostor: object, skip_failures: bool
) -> Run:
    """Return the verification metrics. Without image names there is no bootstrap or grouping."""
    class_distances = [_load_unlabeled_distances(source, options) for source in (genuine, impostor)]
    curve = ErrorCurve.from_distances(*class_distances)
    curve = curve.exclude_failures() if skip_failures else curve
    options.validate_curve(
        curve,
        f"Check whether {get_file_path(genuine) or '`genuine`'} and"
        f" {get_file_path(impostor) or '`impostor`'} are swapped. ",
    )
    threshold = options.get_distance_threshold(curve)
    match_counts = (
        None
        if threshold is None
        else MatchCounts(*(int((distances <= threshold).sum()) for distances in class_distances))
    )
    _, metrics, estimates = compute_verification(curve, options.similarity, match_counts)
    metrics |= {
        "rank1": None,
        "threshold": to_score(threshold, options.similarity),
        "failed_to_acquire": None,
        "failure_to_acquire_rate": None,
    }
    return Run(
        options.name,
        {"both": curve},
        {"both": metrics},
        estimates,
        options.similarity,
        options.get_settings(genuine=genuine, impostor=impostor),
    )


def _load_unlabeled_distances(source: object, options: ScoreOptions) -> Array:
    with error_context((file := get_file_path(source)) or options.name):
        return options.to_distances(
            score_files.read_scores(
                file, named=False, similarity=options.similarity, score_column=options.score_column
            ).scores
            if file
            else _to_float_array(source, 1, "a file or a list of scores")
        )


@dataclass(frozen=True, eq=False)
class PrecomputedRun:
    """The scores of `pairs`, an `(n, 2)` array of full-dataset indices; -1 is a missing image."""

    score_options: ScoreOptions
    file: str | None
    pairs: Array
    distances: Array
    decisions: Array
    missing_images: MissingImages
    is_matrix: bool  # if so, `pairs` are already those of the protocol

    @classmethod
    def from_source(
        cls,
        options: ScoreOptions,
        source: object,
        full_dataset: Dataset,
        protocol: EvaluationProtocol,
    ) -> PrecomputedRun:
        file = get_file_path(source)
        missing_images, decisions, is_matrix = MissingImages(), np.empty(0, np.int8), False
        with error_context(file or options.name):
            if file:
                pair_list, scores, decisions = score_files.read_scores(
                    file,
                    named=True,
                    similarity=options.similarity,
                    score_column=options.score_column,
                )
                pairs, missing_images = resolve_pair_indices(full_dataset, pair_list)
            elif isinstance(source, tuple) and len(source) == 3:
                pairs, missing_images, scores = _parse_score_columns(full_dataset, *source)
            else:
                matrix = _to_float_array(
                    source, 2, "a file, a matrix or the tuple (probes, references, scores)"
                )
                pairs, scores = _extract_matrix_scores(matrix, full_dataset, protocol)
                is_matrix = True
            distances = options.to_distances(scores)
        if missing_images.names:
            _log.warning("%s: %s", file or options.name, missing_images.format_message())
        return cls(options, file, pairs, distances, decisions, missing_images, is_matrix)

    def compute_run(self, config: EvaluationConfig) -> Run:
        """Return the run's metrics and its label audit."""
        pairs, rows = self._select_pairs(config.protocol)
        run, accumulator = self._accumulate_metrics(config, pairs, rows)
        pair_index, distances = PairIndex(pairs), np.append(self.distances[rows], np.inf)

        def get_audit_distances(probes: Array, references: Array, threshold: float) -> Array:
            pair_distances = distances[pair_index.find_rows(make_all_pairs(probes, references))]
            return np.where(np.isfinite(pair_distances), pair_distances, np.nan).reshape(
                len(probes), -1
            )

        return replace(
            run, audit=audit_labels(accumulator.neighbors, run.curves["both"], get_audit_distances)
        )

    def compute_metrics(self, config: EvaluationConfig) -> Run:
        """Return the run's metrics, without the label audit."""
        return self._accumulate_metrics(config, *self._select_pairs(config.protocol))[0]

    def _select_pairs(self, protocol: EvaluationProtocol) -> tuple[Array, Array]:
        """Return the pairs that `protocol` selects, as indices of its samples, and their rows."""
        index_map = np.full(max(self.pairs.max(), protocol.dataset_indices.max()) + 2, -1, np.int32)
        index_map[protocol.dataset_indices] = np.arange(len(protocol.dataset_indices))
        pairs = index_map[self.pairs]
        return (pairs, np.arange(len(pairs))) if self.is_matrix else protocol.select_pairs(pairs)

    def _accumulate_metrics(
        self, config: EvaluationConfig, pairs: Array, rows: Array
    ) -> tuple[Run, MetricsAccumulator]:
        options = self.score_options
        distances, is_genuine = self.distances[rows], np.equal(*config.dataset.eyes[pairs].T)
        score_bins, bin_indices = ScoreBins.from_distances(
            distances, is_genuine, options.similarity
        )
        verification_rows = config.protocol.get_verification_rows(pairs)
        is_genuine = is_genuine[verification_rows]
        curve = ErrorCurve(
            score_bins.bin_edges,
            *(
                np.bincount(
                    bin_indices[verification_rows][class_mask], None, score_bins.failure_bin + 1
                )
                for class_mask in (is_genuine, ~is_genuine)
            ),
        )
        curve = curve.exclude_failures() if config.skip_failures else curve
        with error_context(self.file or options.name):
            options.validate_curve(curve)
        threshold = options.get_distance_threshold(curve)
        file_decisions = (
            self.decisions[rows]
            if len(self.decisions)
            else np.full(len(rows), score_files.NO_DECISION)
        )
        is_match = (
            (file_decisions == score_files.MATCH) & np.isfinite(distances)
            if threshold is None
            else (distances <= threshold) & (file_decisions != score_files.WITHHELD)
        )
        has_decisions = threshold is not None or bool(
            (file_decisions != score_files.NO_DECISION).any()
        )
        accumulator = MetricsAccumulator(config, score_bins, threshold, has_decisions)
        accumulator.add_scores(BinnedScores(pairs, bin_indices, is_match))
        run = accumulator.build_run(options.name, options.get_settings(scores=self.file))
        return replace(run, missing_images=self.missing_images), accumulator


def _parse_score_columns(
    dataset: Dataset, probes: object, references: object, scores: object
) -> tuple[Array, MissingImages, Array]:
    """Return the pairs, missing images and scores of three columns.

    `probes` and `references` hold file names, as in a score file, or indices into `dataset`.
    """
    probe_column, reference_column = np.asarray(probes), np.asarray(references)
    values = _to_float_array(scores, 1, "a column of scores")
    if not probe_column.shape == reference_column.shape == values.shape:
        raise InvalidInputError(
            f"the columns of `scores` must have equal shapes, got {probe_column.shape},"
            f" {reference_column.shape} and {values.shape}"
        )
    pairs = np.column_stack([probe_column, reference_column])
    if pairs.dtype.kind not in "iu":
        names = [str(name) for name in pairs.ravel().tolist()]
        return *resolve_pair_indices(dataset, PairList.of(names)), values
    if pairs.min() < 0 or pairs.max() >= len(dataset):
        raise InvalidInputError(
            f"sample indices in `scores` must be from 0 to {len(dataset) - 1},"
            f" got {pairs.min()} to {pairs.max()}"
        )
    return pairs.astype(np.int32), MissingImages(), values


def _extract_matrix_scores(
    matrix: Array, full_dataset: Dataset, protocol: EvaluationProtocol
) -> tuple[Array, Array]:
    """Return the pairs of `protocol` and their scores in `matrix`.

    `matrix` is samples by samples, or probes by references.
    """
    pairs, shapes = protocol.list_pairs(), [(len(full_dataset), len(full_dataset))]
    if matrix.shape == shapes[0]:
        return protocol.dataset_indices[pairs], matrix[tuple(protocol.dataset_indices[pairs].T)]
    if protocol.reference_mask is not None and not isinstance(protocol.pairs, np.ndarray):
        rows, columns = np.cumsum(protocol.probe_mask), np.cumsum(protocol.reference_mask)
        shapes.append((int(rows[-1]), int(columns[-1])))
        if matrix.shape == shapes[1]:
            return protocol.dataset_indices[pairs], matrix[
                rows[pairs[:, 0]] - 1, columns[pairs[:, 1]] - 1
            ]
    expected_shapes = " or ".join("{}x{}".format(*shape) for shape in shapes)
    raise InvalidInputError(
        "the `scores` matrix must be {}, got {}x{}".format(expected_shapes, *matrix.shape)
    )


def _to_float_array(values: object, dimension_count: int, expected_form: str) -> Array:
    """Return `values` as a non-empty float array, or raise an error that names `expected_form`."""
    try:
        array = np.asarray(values, float)
    except TypeError, ValueError:
        raise InvalidInputError(f"expected {expected_form}, got {values!r:.40}") from None
    if array.ndim != dimension_count or not array.size:
        raise InvalidInputError(f"expected {expected_form}, got an array of shape {array.shape}")
    return array
