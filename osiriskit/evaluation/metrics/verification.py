"""The verification metrics of one set of pairs, and its error-versus-discard curves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.evaluation.metrics.bootstrap import (
    Estimate,
    Metrics,
    build_estimates,
    compute_intervals,
)
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS, ErrorCurve
from osiriskit.evaluation.protocols.groups import DILATION_DIFFERENCE, compute_dilation_difference

_DISCARD_PERCENTAGES = np.arange(51)


class MatchCounts(NamedTuple):
    """The number of genuine and of impostor pairs with the decision `match`."""

    genuine: float
    impostor: float

    def compute_rates(self, curve: ErrorCurve) -> dict[str, float | None]:
        """Return the FMR and the FNMR of these decisions, over the pairs in `curve`."""
        genuine_count, impostor_count = (
            float(curve.genuine_counts.sum()),
            float(curve.impostor_counts.sum()),
        )
        return {
            "fmr_at_threshold": min(max(self.impostor / impostor_count, 0), 1)
            if impostor_count
            else None,
            "fnmr_at_threshold": 1 - self.genuine / genuine_count if genuine_count else None,
        }


class VerificationMetrics(NamedTuple):
    curve: ErrorCurve
    metrics: Metrics
    estimates: dict[str, Estimate]


def compute_verification(
    curve: ErrorCurve,
    similarity: bool,
    match_counts: MatchCounts | None,
    resamples: Sequence[Mapping[str, float | None]] = (),
) -> VerificationMetrics:
    """Return the rates, thresholds and intervals of `curve`.

    Thresholds are scores, which are negated distances if `similarity`.
    """
    operating_points = curve.get_operating_points()
    metrics: Metrics = {
        **curve.compute_metrics(),
        "eer_threshold": to_score(curve.eer_threshold, similarity),
        "thresholds": dict.fromkeys(FMR_OPERATING_POINTS)
        | {
            name: to_score(curve.get_threshold_at_fmr(fmr), similarity)
            for name, fmr in operating_points.items()
        },
        **(
            match_counts.compute_rates(curve)
            if match_counts
            else {"fmr_at_threshold": None, "fnmr_at_threshold": None}
        ),
    }
    genuine_count, impostor_count = metrics["genuine_pairs"], metrics["impostor_pairs"]
    trial_counts = {
        "eer": min(genuine_count, impostor_count),
        "d_prime": 0,
        "auc": min(genuine_count, impostor_count),
        **dict.fromkeys(operating_points, genuine_count),
        "fmr_at_threshold": impostor_count,
        "fnmr_at_threshold": genuine_count,
    }
    estimates = build_estimates(metrics, resamples, trial_counts, ["auc"])
    metrics["intervals"] = dict.fromkeys(FMR_OPERATING_POINTS) | compute_intervals(estimates)
    return VerificationMetrics(curve, metrics, estimates)


def to_score(distance: float | None, similarity: bool) -> float | None:
    """Return `distance` as a score: negated if `similarity`."""
    return 0.0 - distance if similarity and distance is not None else distance


def compute_discard_curves(
    measures: Mapping[str, Array], pairs: Array, non_match_mask: Array
) -> Metrics:
    """Return a curve for each of `measures`. `pairs` holds the genuine pairs' sample indices."""
    return {
        name: _compute_discard_curve(quality, non_match_mask)
        for name, quality in _iterate_pair_qualities(measures, pairs)
    }


def _iterate_pair_qualities(
    measures: Mapping[str, Array], pairs: Array
) -> Iterator[tuple[str, Array]]:
    """Yield each measure's name, and the worse of its two values in each of `pairs`."""
    for name, values in measures.items():
        if np.isnan(values).all():
            continue
        if name == "dilation":  # both extremes are low quality
            yield name, -np.abs(values - np.nanmedian(values))[pairs].max(axis=1)
            yield DILATION_DIFFERENCE, -compute_dilation_difference(values, pairs)
        else:
            yield name, values[pairs].min(axis=1)


def _compute_discard_curve(quality: Array, non_match_mask: Array) -> dict[str, list[float]]:
    """Return the FNMR by discarded fraction.

    NaN `quality` is discarded first, and ties together.
    """
    quality = np.where(np.isnan(quality), -np.inf, quality)
    order, pair_count = np.argsort(quality), len(quality)
    sorted_quality = quality[order]
    discard_counts = np.unique(
        np.searchsorted(sorted_quality, sorted_quality[_DISCARD_PERCENTAGES * pair_count // 100])
    )
    remaining_error_counts = np.cumsum(non_match_mask[order][::-1])[::-1]
    return {
        "discarded": (discard_counts / pair_count).tolist(),
        "fnmr": (remaining_error_counts[discard_counts] / (pair_count - discard_counts)).tolist(),
    }
