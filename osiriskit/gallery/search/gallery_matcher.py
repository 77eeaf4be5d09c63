"""Compare probes with a gallery's stored templates, with the same results as `match`."""

from collections.abc import Sequence

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.hamming_matcher import HammingMatcher, HammingScorer
from osiriskit.decision.policy import decide_pairs
from osiriskit.decision.results import Match, MatchTable
from osiriskit.errors import InvalidInputError
from osiriskit.normalization.metadata import NO_METADATA
from osiriskit.profile import Profile


class GalleryMatcher:
    """A profile's matcher, applied to stacked bit planes."""

    def __init__(self, profile: Profile) -> None:
        if not isinstance(profile.matcher, HammingMatcher):
            raise InvalidInputError(
                "a gallery holds iris codes and compares them by Hamming distance;"
                f" got a profile whose matcher is {type(profile.matcher).__name__}"
            )
        self.matcher, self.scheme = profile.matcher, profile.scheme
        self.calibration = profile.calibration

    def compute_distances(self, probe: Array, references: Array) -> Array:
        """Return the distance from the planes `probe` to each of `references`."""
        scorer = self.create_scorer(probe[None], references)
        return scorer.compute_score_matrix(np.arange(1), np.arange(len(references)) + 1).distance[0]

    def match_references(
        self, probe: Array, references: Array, threshold: float | None, metadata: Sequence[bytes]
    ) -> list[Match]:
        """Decide `probe` against each of `references`. `metadata` starts with the probe's."""
        if not len(references):
            return []
        pairs = np.column_stack([np.zeros(len(references), int), np.arange(len(references)) + 1])
        return list(
            MatchTable.from_scores(
                ("", ""),
                pairs.clip(0, 1),
                decide_pairs(
                    self.create_scorer(probe[None], references, metadata),
                    pairs,
                    threshold,
                    self.calibration,
                ),
                threshold,
            )
        )

    def refine_distances(
        self, probes: Array, references: Array, pairs: Array, first_pass_scores: Array
    ) -> Array:
        """Return the final distances of `(n, 2)` `pairs`, given `(2, n)` `first_pass_scores`."""
        if self.matcher.refinement is None:
            return first_pass_scores[0]
        return self.matcher.refinement.refine_distances(
            probes,
            references,
            pairs,
            first_pass_scores[0],
            first_pass_scores[1],
            self.scheme.points.shape[1],
        )

    def create_scorer(
        self, probes: Array, references: Array, metadata: Sequence[bytes] = ()
    ) -> HammingScorer:
        """Return a scorer that indexes `probes`, then `references`, as `metadata` does.

        Distances do not depend on `metadata`. Without it, the guard applies its largest penalties.
        """
        planes = np.concatenate([probes, references])
        return HammingScorer(
            self.matcher, self.scheme, planes, b"".join(metadata) or NO_METADATA * len(planes)
        )
