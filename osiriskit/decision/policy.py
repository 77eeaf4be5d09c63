"""Convert a threshold, an FMR or an FPIR into decisions, for every caller."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import DEFAULT_FMR, Calibration
from osiriskit.decision.reasons import Reason
from osiriskit.errors import InvalidInputError, format_count
from osiriskit.matching.matcher import GuardedScorer, Scorer
from osiriskit.matching.pairs import score_probe_groups
from osiriskit.matching.scores import Scores

Decision = Literal["match", "no match", "undecided", "not compared"]
DECISIONS: tuple[Decision, ...] = ("match", "no match", "undecided", "not compared")
MATCH, NO_MATCH, UNDECIDED, NOT_COMPARED = range(4)
DEFAULT_FPIR = 1e-4
MIN_UNGUARDED_FMR = 0.1  # The guard is disabled at this FMR and above.

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ThresholdPolicy:
    """The requested operating point: at most one of the three fields, or else the defaults.

    `threshold` is the largest distance that matches. `fmr` is the chance that an impostor's claim
    matches, and `fpir` the chance that an impostor's search of a whole gallery names anyone.
    """

    threshold: float | None = None
    fmr: float | None = None
    fpir: float | None = None

    def __post_init__(self) -> None:
        arguments = {name: value for name, value in vars(self).items() if value is not None}
        if len(arguments) > 1:
            values = " and ".join(f"`{name}` {value!r:.40}" for name, value in arguments.items())
            raise InvalidInputError(f"give `{'` or `'.join(arguments)}`, not both; got {values}")
        for name, value in arguments.items():
            if isinstance(value, bool) or not isinstance(value, Real):
                raise InvalidInputError(f"`{name}` must be a number, got {value!r:.40}")
            if name == "threshold" and not 0 <= float(value) <= 1:
                raise InvalidInputError(f"`threshold` must be from 0 to 1, got {value}")
            if name != "threshold" and not 0 < float(value) < 1:
                raise InvalidInputError(f"`{name}` must be between 0 and 1, got {value}")

    def apply_default(self, default: Self) -> Self:
        """Return this policy if any of its fields is set, or else `default`."""
        return default if self == ThresholdPolicy() else self

    def get_verification_threshold(
        self, calibration: Calibration | None, sample_count: int = 1
    ) -> float | None:
        """Return the threshold for a claim, with the FMR divided by the subject's `sample_count`.

        Return None if there is neither a `calibration` nor an explicit `threshold`.
        """
        if not (calibration and self.threshold is None):
            return self._get_explicit_threshold()
        fmr = (self.fmr or calibration.default_fmr) / sample_count
        threshold = calibration.get_threshold(fmr)
        if not calibration.is_measured(fmr):
            _logger.info(
                "The threshold %.4f for an FMR of %g is extrapolated: rates were measured to %g.",
                *(threshold, fmr, calibration.min_measured_rate),
            )
        return threshold

    def get_search_threshold(
        self, calibration: Calibration | None, comparison_count: int
    ) -> float | None:
        """Return the threshold for a search, with the FPIR divided by `comparison_count`.

        `fmr` can only make it stricter. Unless `fpir` is set, it is never looser than a claim's.
        """
        if not (calibration and self.threshold is None):
            return self._get_explicit_threshold()
        fmr_per_comparison = (self.fpir or DEFAULT_FPIR) / max(comparison_count, 1)
        max_fmr = fmr_per_comparison if self.fpir else self.fmr or calibration.default_fmr
        return calibration.get_threshold(min(fmr_per_comparison, max_fmr))

    def _get_explicit_threshold(self) -> float | None:
        if self.fmr or self.fpir:
            raise InvalidInputError(
                f"`{'fmr' if self.fmr else 'fpir'}` {self.fmr or self.fpir:g} needs a calibration,"
                " but no false match rates were measured for these settings;"
                " an evaluation writes a profile file that has them"
            )
        return self.threshold


def decide_pairs(
    scorer: Scorer,
    pairs: Array,
    threshold: float | None,
    calibration: Calibration | None,
    scores: Scores | None = None,
) -> Scores:
    """Score, guard and decide `(n, 2)` sample indices. Pass `scores` if they are known already.

    The lower the FMR of `threshold`, the larger the margin that the guard requires of a match.
    """
    scores = scores or score_probe_groups(pairs, scorer)
    if not isinstance(scorer, GuardedScorer) or threshold is None:
        return replace(scores, decisions=decide_scores(scores, threshold))

    def find_guard_reasons(rows: Array) -> Array | int:
        fmr = calibration.get_fmr(threshold) if calibration else DEFAULT_FMR
        if fmr >= MIN_UNGUARDED_FMR:
            return 0
        margins, reason_ordinals = scorer.compute_margins(pairs[rows], scores.select_pairs(rows))
        return np.asarray(reason_ordinals * (margins < get_z_offset(fmr)))

    return decide_with_guard(scores, threshold, scorer.find_noisy_pairs(pairs), find_guard_reasons)


def decide_with_guard(
    scores: Scores,
    threshold: float,
    is_noisy: Array | bool,
    find_guard_reasons: Callable[[Array], Array | int],
) -> Scores:
    """Return `scores`, of single or fused comparisons, with their decisions and reasons.

    `find_guard_reasons` maps the indices of the scores within `threshold` to a `Reason.ordinal`
    each, or 0 for a match. A score beyond `threshold` is undecided if `is_noisy`.
    """
    is_within = compute_match_mask(scores, threshold)
    reason_ordinals = (is_noisy & ~is_within) * np.uint8(Reason.NOISE.ordinal)
    if len(rows := np.flatnonzero(is_within)):
        reason_ordinals[rows] = find_guard_reasons(rows)
    scores = replace(scores, reason_ordinals=reason_ordinals) if reason_ordinals.any() else scores
    return replace(scores, decisions=decide_scores(scores, threshold))


def get_z_offset(fmr: float) -> float:
    """Return the z-score that the guard requires at `fmr`, minus that at the default FMR."""
    return NormalDist().inv_cdf(DEFAULT_FMR) - NormalDist().inv_cdf(max(fmr, 1e-300))


def convert_margin_to_fmr(margin: float) -> float:
    """Return the lowest FMR at which the guard accepts a pair with `margin`."""
    # erfc keeps its precision far into the tail.
    return math.erfc((margin - NormalDist().inv_cdf(DEFAULT_FMR)) / math.sqrt(2)) / 2


def decide_scores(scores: Scores, threshold: float | None) -> Array:
    """Return an index into `DECISIONS` for each of `scores`."""
    decisions = UNDECIDED if threshold is None else ~compute_match_mask(scores, threshold)
    if scores.reason_ordinals is not None:
        decisions = np.where(scores.reason_ordinals, UNDECIDED, decisions)
    return np.where(np.isfinite(scores.distance), decisions, NOT_COMPARED).astype(np.uint8)


def compute_match_mask(scores: Scores, threshold: float) -> Array:
    """Return whether each of `scores` is within `threshold` and not withheld by the guard."""
    is_within = scores.distance <= np.float64(threshold)
    return (
        is_within if scores.reason_ordinals is None else is_within & (scores.reason_ordinals == 0)
    )


def estimate_false_matches(
    calibration: Calibration | None, threshold: float | None, comparison_count: int
) -> float | None:
    """Log and return the expected number of false matches in `comparison_count` comparisons."""
    if threshold is None:
        _logger.warning(
            "No threshold was measured for these settings, so nothing is decided; see `threshold`."
        )
    if threshold is None or not calibration:
        return None
    fmr = calibration.get_fmr(threshold)
    basis = "measured" if calibration.is_measured(fmr) else "extrapolated"
    if comparison_count:
        _logger.info(
            "Threshold %.4f: expect %.2g false pairs in %s (%s).",
            threshold,
            fmr * comparison_count,
            format_count(comparison_count, "comparison"),
            basis,
        )
    return fmr * comparison_count
