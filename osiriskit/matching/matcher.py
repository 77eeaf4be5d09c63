"""The matcher and scorer protocols, and the two matchers that need no alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.matching.scores import Scores

TemplateOrError = Template | IrisError
"""A sample's template, or the error that prevented its encoding."""
MatcherFunction = Callable[[Template, Template], float | None]
"""Maps a probe and a reference to a distance in [0, 1], or to None if they cannot be compared."""


class Scorer(Protocol):
    """Compares samples by index. A sample without a template has an infinite distance."""

    def compute_score_matrix(self, probes: Array, references: Array, /) -> Scores:
        """Return scores of shape `(probes, references)`, for two arrays of sample indices."""
        ...


@runtime_checkable
class GuardedScorer(Scorer, Protocol):
    """A scorer that can also detect unreliable matches and non-matches."""

    def compute_margins(self, pairs: Array, scores: Scores, /) -> tuple[Array, Array]:
        """Return `Guard.compute_margins` for `(n, 2)` sample index `pairs` and their `scores`."""
        ...

    def find_noisy_pairs(self, pairs: Array, /) -> Array:
        """Return whether either sample of each of `pairs` is too noisy for a reliable mismatch."""
        ...


@runtime_checkable
class Matcher(Protocol):
    """Creates scorers. It receives all samples at once, so that it can pack them for speed."""

    def create_scorer(
        self, scheme: Scheme, samples: Sequence[TemplateOrError | None], /
    ) -> Scorer: ...


def stack_planes(scheme: Scheme, samples: Sequence[TemplateOrError | None]) -> Array:
    """Return the planes of `samples` in one array, with zeros for those without a template."""
    planes = np.zeros((len(samples), *scheme.planes_shape), scheme.planes_type)
    for index, sample in enumerate(samples):
        if isinstance(sample, Template):
            planes[index] = sample.planes
    return planes


@dataclass(frozen=True)
class CosineMatcher:
    """`(1 - cosine) / 2` between embeddings, which like a Hamming distance is 0.5 for impostors."""

    def create_scorer(self, scheme: Scheme, samples: Sequence[TemplateOrError | None]) -> Scorer:
        return _CosineScorer(stack_planes(scheme, samples).astype(float))


class _CosineScorer:
    def __init__(self, embeddings: Array) -> None:
        with np.errstate(invalid="ignore"):  # a zero embedding gives NaN
            self._unit_vectors = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    def compute_score_matrix(self, probes: Array, references: Array) -> Scores:
        distance = (
            ((1 - self._unit_vectors[probes] @ self._unit_vectors[references].T) / 2)
            .clip(0, 1)
            .round(6)
        )
        return Scores(np.where(np.isnan(distance), np.inf, distance).astype(np.float32))


@dataclass(frozen=True)
class CustomMatcher:
    """A user's function as a matcher."""

    function: MatcherFunction

    def create_scorer(self, scheme: Scheme, samples: Sequence[TemplateOrError | None]) -> Scorer:
        return _CustomScorer(self.function, samples)


@dataclass(frozen=True, eq=False)
class _CustomScorer:
    function: MatcherFunction
    samples: Sequence[TemplateOrError | None]

    def compute_score_matrix(self, probes: Array, references: Array) -> Scores:
        distances = [
            self._compute_distance(a, b) for a in probes.tolist() for b in references.tolist()
        ]
        return Scores(np.array(distances, np.float32).reshape(len(probes), len(references)))

    def _compute_distance(self, probe_index: int, reference_index: int) -> float:
        probe_sample, reference_sample = self.samples[probe_index], self.samples[reference_index]
        if not (isinstance(probe_sample, Template) and isinstance(reference_sample, Template)):
            return np.inf
        if (distance := self.function(probe_sample, reference_sample)) is None:
            return np.inf
        if not 0 <= distance <= 1:
            raise InvalidInputError(
                f"`matcher` must return a distance from 0 to 1 or None, got {distance}"
            )
        return distance
