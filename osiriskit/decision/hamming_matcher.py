"""The matcher of iris codes: a first pass, a refinement, a guard, and conflicts between eyes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import Calibration
from osiriskit.decision.guard import Guard, has_good_quality
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.matching.alignment import ALIGNMENT_COLUMN_COUNT
from osiriskit.matching.hamming import DISTANCE_ROW, HAMMING_ROW, SHIFT_ROW, FirstPassMatcher
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.matcher import Scorer, TemplateOrError, stack_planes
from osiriskit.matching.packed_codes import interleave_codes, pack_unrotated_codes
from osiriskit.matching.refinement import Refinement
from osiriskit.matching.scores import Scores
from osiriskit.normalization.metadata import NO_METADATA, TemplateMetadata
from osiriskit.quality.artifacts import ArtifactLevel

_CONFLICT_FMR = 0.01
"""Two good templates that do not match even at this false match rate show different eyes."""
_BLURRED_CONFLICT_FMR = 0.1
"""The same rate if either template is flagged as blurred, which increases a genuine distance."""


@dataclass(frozen=True)
class HammingMatcher:
    """`rule` configures the first pass, and `refinement` rescores the pairs within its cutoff.

    `guard` changes no distance. It withholds a match that may have a cause other than the iris.
    """

    rule: HammingParameters
    refinement: Refinement | None = None
    guard: Guard | None = None

    @property
    def cutoff(self) -> float:
        """The first-pass distance beyond which a pair is not refined."""
        return float(np.float32(self.refinement.cutoff)) if self.refinement else -1.0

    def create_scorer(
        self, scheme: Scheme, samples: Sequence[TemplateOrError | None]
    ) -> HammingScorer:
        metadata = (s.packed_metadata if isinstance(s, Template) else NO_METADATA for s in samples)
        return HammingScorer(self, scheme, stack_planes(scheme, samples), b"".join(metadata))


class HammingScorer:
    """Compares the templates of stacked `planes`. An all-zero template is fully masked.

    `metadata` concatenates each template's 4 bytes.
    """

    def __init__(
        self, matcher: HammingMatcher, scheme: Scheme, planes: Array, metadata: bytes
    ) -> None:
        self.matcher, self.scheme, self.planes = matcher, scheme, planes
        self._packed_codes = pack_unrotated_codes(scheme, planes)
        self.metadata = np.frombuffer(metadata, np.uint8).reshape(-1, len(NO_METADATA))
        _, self._artifact_levels, self._noisy_flags, _ = self.metadata.T

    def compute_score_matrix(self, probes: Array, references: Array) -> Scores:
        first_pass_matcher, width = (
            FirstPassMatcher(self.scheme, self.matcher.rule),
            self.scheme.points.shape[1],
        )
        scores = first_pass_matcher.compute_scores(
            first_pass_matcher.pack_probes(self.planes[probes]),
            interleave_codes(self._packed_codes.take(references, axis=0)),
        )
        scores = scores[..., : len(references)]
        rows, columns = close_indices = np.nonzero(
            scores[DISTANCE_ROW] <= np.float32(self.matcher.cutoff)
        )
        if len(rows) and self.matcher.refinement:
            stacks, pairs = self._select_planes(probes[rows], references[columns])
            scores[DISTANCE_ROW][close_indices] = self.matcher.refinement.refine_distances(
                *stacks,
                pairs,
                scores[DISTANCE_ROW][close_indices],
                scores[SHIFT_ROW][close_indices],
                width,
            )
        scores[SHIFT_ROW] *= 360 / width
        return Scores(scores[DISTANCE_ROW], scores[HAMMING_ROW:])

    def compute_margins(self, pairs: Array, scores: Scores) -> tuple[Array, Array]:
        if self.matcher.guard is None or scores.alignment is None:
            return np.full(len(pairs), np.inf), np.zeros(len(pairs), np.uint8)
        width = self.scheme.points.shape[1]
        shifts = np.rint(scores.alignment[SHIFT_ROW - HAMMING_ROW] * (width / 360))
        return self.matcher.guard.compute_margins(self.planes, self.metadata, pairs, shifts, width)

    def find_noisy_pairs(self, pairs: Array) -> Array:
        if self.matcher.guard is None or not self._noisy_flags.any():
            return np.zeros(len(pairs), bool)
        return np.asarray(self._noisy_flags[pairs[:, 0]] | self._noisy_flags[pairs[:, 1]], bool)

    def find_blurred_pairs(self, pairs: Array) -> Array:
        return np.asarray((self._artifact_levels[pairs] == ArtifactLevel.BLUR).any(axis=1))

    def has_good_quality(self, index: int) -> bool:
        # A template without metadata is treated as undegraded, so its mismatch can be a conflict.
        metadata = TemplateMetadata.from_bytes(self.metadata[index].tobytes()) or TemplateMetadata()
        return has_good_quality(self.planes[index], metadata, self.scheme.points.shape[1])

    def _select_planes(self, probes: Array, references: Array) -> tuple[tuple[Array, Array], Array]:
        """Return the stacked planes and the pairs to refine for `probes` and `references`.

        Alignment resamples strips of another width, so in that case only these planes are returned.
        """
        if self.scheme.points.shape[1] == ALIGNMENT_COLUMN_COUNT:
            return (self.planes, self.planes), np.column_stack([probes, references])
        indices = np.arange(len(probes))
        return (self.planes[probes], self.planes[references]), np.column_stack([indices, indices])


def get_conflict_distance(threshold: float, calibration: Calibration | None) -> float:
    """Return the distance beyond which two good, sharp templates show different eyes."""
    return max(threshold, calibration.get_threshold(_CONFLICT_FMR)) if calibration else threshold


def find_conflicts(
    scorer: Scorer,
    pairs: Array,
    distances: Array,
    threshold: float,
    calibration: Calibration | None,
) -> Array:
    """Return whether each of `(n, 2)` `pairs` is of two good templates of different eyes.

    Only iris codes have a measure of quality, so another matcher's pairs never conflict. Without
    `calibration`, neither does a pair with a blurred template.
    """
    conflicts = np.zeros(len(pairs), bool)
    if isinstance(scorer, HammingScorer):
        min_distances = np.where(
            scorer.find_blurred_pairs(pairs),
            max(threshold, calibration.get_threshold(_BLURRED_CONFLICT_FMR)) if calibration else 1,
            get_conflict_distance(threshold, calibration),
        )
        is_distant = np.isfinite(distances) & (distances > min_distances)
        conflicts[is_distant] = [
            all(map(scorer.has_good_quality, pair)) for pair in pairs[is_distant].tolist()
        ]
    return conflicts
