"""Decide pairs of sources, of which some may show two eyes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import Calibration
from osiriskit.decision.hamming_matcher import find_conflicts
from osiriskit.decision.policy import MATCH, UNDECIDED, ThresholdPolicy, decide_pairs
from osiriskit.decision.reasons import Reason
from osiriskit.decision.results import MatchTable
from osiriskit.encoding.scheme import Scheme
from osiriskit.matching.matcher import Matcher, Scorer, TemplateOrError
from osiriskit.matching.scores import Scores

TemplatesBySide = dict[str, TemplateOrError]
"""A source's templates by side: both "L" and "R", or a single eye under its side label or ""."""
_DECISION_RANKS = np.array([0, 3, 1, 2])
"""The rank of each of `DECISIONS`. The result is `no match` only if that holds for both eyes."""


class MatchingProfile(Protocol):
    """The attributes of a `Profile` that `match_eyes` reads."""

    @property
    def scheme(self) -> Scheme: ...

    @property
    def matcher(self) -> Matcher: ...

    @property
    def calibration(self) -> Calibration | None: ...


def match_eyes(
    profile: MatchingProfile,
    policy: ThresholdPolicy,
    named_sources: Sequence[tuple[str, TemplatesBySide]],
    pairs: Array,
    score_pairs: Callable[[Scorer, Array], Scores],
) -> MatchTable:
    """Match `(n, 2)` `pairs` of `named_sources`. A source that no pair uses may have no eyes.

    Two eyes are each compared with a single eye, or with the same side of two others. The FMR is
    divided between the two comparisons, and the better result is returned. Between two two-eye
    sources, it is undecided if the other comparison conflicts with a match, or if the crossed pairs
    match.
    """
    names, calibration = [name for name, _ in named_sources], profile.calibration
    first_templates = [next(iter(eyes.values()), None) for _, eyes in named_sources]
    left_templates, right_templates = (
        [
            eyes.get(side, template)
            for (_, eyes), template in zip(named_sources, first_templates, strict=True)
        ]
        for side in "LR"
    )

    has_two_eyes = np.array([len(eyes) > 1 for _, eyes in named_sources])
    # A source's right eye has its left eye's index plus len(names).
    scorer = profile.matcher.create_scorer(
        profile.scheme, left_templates + right_templates if has_two_eyes.any() else left_templates
    )

    def decide_samples(sample_pairs: Array, threshold: float | None) -> Scores:
        return decide_pairs(
            scorer, sample_pairs, threshold, calibration, score_pairs(scorer, sample_pairs)
        )

    def match_single_eyes(source_pairs: Array) -> MatchTable:
        threshold = policy.get_verification_threshold(calibration)
        return MatchTable.from_scores(
            names, source_pairs, decide_samples(source_pairs, threshold), threshold, left_templates
        )

    if not has_two_eyes.any():
        return match_single_eyes(pairs)
    involves_two_eyes = has_two_eyes[pairs].any(axis=1)
    two_eye_pairs, threshold = (
        pairs[involves_two_eyes],
        policy.get_verification_threshold(calibration, 2),
    )
    left_matches, right_matches = (
        MatchTable.from_scores(
            names, two_eye_pairs, decide_samples(two_eye_pairs + offset, threshold), threshold, eyes
        )
        for offset, eyes in ((0, left_templates), (len(names), right_templates))
    )
    matches = _select_better_matches(left_matches, right_matches)
    if threshold is not None:
        is_binocular, is_match = has_two_eyes[two_eye_pairs].all(axis=1), matches.decisions == MATCH
        rows = np.flatnonzero(is_binocular & is_match)
        for offset, side in (0, left_matches), (len(names), right_matches):
            conflicts = find_conflicts(
                scorer,
                two_eye_pairs[rows] + offset,
                side.scores.distance[rows],
                threshold,
                calibration,
            )
            _withhold_decisions(matches, rows[conflicts], Reason.CONFLICTING_EYES)
        rows = np.flatnonzero(is_binocular & ~is_match)
        for offsets in np.array([[0, len(names)], [len(names), 0]]):
            if len(rows):
                rows = rows[
                    decide_samples(two_eye_pairs[rows] + offsets, threshold).decisions == MATCH
                ]
        _withhold_decisions(matches, rows, Reason.SIDES_SWAPPED)
    parts = (
        [matches]
        if involves_two_eyes.all()
        else [match_single_eyes(pairs[~involves_two_eyes]), matches]
    )
    return MatchTable.from_parts(parts, np.argsort(involves_two_eyes, kind="stable"))


def _withhold_decisions(matches: MatchTable, rows: Array, reason: Reason) -> None:
    matches.decisions[rows], matches.reason_indices[rows] = UNDECIDED, reason.ordinal


def _select_better_matches(left_matches: MatchTable, right_matches: MatchTable) -> MatchTable:
    pair_count = len(left_matches)
    merged = MatchTable.from_parts([left_matches, right_matches], np.arange(2 * pair_count))
    ranks = 2 * _DECISION_RANKS[merged.decisions] + np.minimum(merged.scores.distance, 1)
    rows = np.arange(pair_count) + pair_count * (ranks[pair_count:] < ranks[:pair_count])
    return replace(
        merged,
        pairs=left_matches.pairs,
        scores=merged.scores.select_pairs(rows),
        decisions=merged.decisions[rows],
        reason_indices=merged.reason_indices[rows],
    )
