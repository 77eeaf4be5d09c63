"""Select the pairs of an evaluation protocol, and score them in chunks.

A pair list is an `(n, 2)` array of sample indices.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset, PairList
from osiriskit.datasets.columns import Selection, compute_selection_mask, parse_conditions
from osiriskit.errors import InvalidInputError, error_context, reject_unused_options
from osiriskit.io.files import FilePath
from osiriskit.matching.matcher import Scorer
from osiriskit.matching.pairs import score_pairs, score_probe_groups
from osiriskit.matching.scores import Scores

_log = logging.getLogger(__name__)
ProtocolName = Literal["all", "boyd"]
ScoreChunk = tuple[Array, Scores]
"""An `(n, 2)` array of sample indices, and the scores of those pairs."""

_DESCRIPTIONS = {
    "all": "every pair of images of the same side, once",
    "boyd": "every genuine pair, and one random pair for each ordered pair of same-side eyes",
}
_TASK_PAIR_COUNT = 2**18


class MissingImages(NamedTuple):
    """The listed image names that are not in the dataset, and the count of pairs that use them."""

    names: Sequence[str] = ()
    pair_count: int = 0

    def format_message(self) -> str:
        return (
            f"{len(self.names):,} images are absent from the dataset, such as {self.names[0]};"
            f" their {self.pair_count:,} pairs are left out."
        )


def resolve_pair_indices(dataset: Dataset, pair_list: PairList) -> tuple[Array, MissingImages]:
    """Return the pairs of `pair_list` as indices into `dataset`, with -1 for a missing image."""
    sample_indices = dataset.numbers_of(pair_list)
    pairs = sample_indices[pair_list.pairs]
    names = [pair_list.names[index] for index in np.flatnonzero(sample_indices < 0).tolist()]
    missing_images = MissingImages(names, int((pairs.min(axis=1) < 0).sum()))
    if missing_images.pair_count == len(pairs):
        raise InvalidInputError(
            f"{names[0]} is not in the dataset, and all {len(pairs):,} pairs have a missing image"
        )
    return pairs, missing_images


@dataclass(frozen=True, eq=False)
class EvaluationProtocol:
    """The evaluated samples and their pairs.

    `pairs` is a protocol name, or an `(n, 2)` array of sample indices. If it is None, all
    precomputed scores are used, and pipelines follow the `all` protocol. `dataset_indices` holds
    each sample's index in the full dataset. `reference_mask`, if set, marks the enrolled samples;
    the others are probes.
    """

    dataset: Dataset
    dataset_indices: Array
    pairs: ProtocolName | Array | None = None
    seed: int = 0
    reference_mask: Array | None = None
    missing_images: MissingImages = MissingImages()  # noqa: RUF009

    @classmethod
    def from_options(
        cls,
        dataset: Dataset,
        protocol: ProtocolName | None,
        pair_list_paths: Sequence[FilePath],
        seed: int | None,
        references: Selection | None,
        probes: Selection | None,
    ) -> Self:
        if protocol not in (None, *_DESCRIPTIONS):
            raise InvalidInputError(f"`protocol` must be 'all' or 'boyd', got {protocol!r}")
        if protocol != "boyd":
            reject_unused_options("unless `protocol` is boyd", seed=seed)
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise InvalidInputError(f"`seed` must be a non-negative integer, got {seed!r}")
        result = cls(dataset, np.arange(len(dataset)), protocol, seed or 0)
        if pair_list_paths:
            reject_unused_options("if `pairs` is set", protocol=protocol)
            result = result._load_pair_lists(pair_list_paths)
        if references or probes:
            if protocol == "boyd":
                reject_unused_options(
                    "under the boyd protocol", references=references, probes=probes
                )
            result = result._assign_roles(references, probes)
        if isinstance(result.pairs, np.ndarray):
            result = result.restrict_samples(result.pairs)
        elif np.bincount(result.dataset.eyes).max() < 2:
            raise InvalidInputError("`dataset` has no genuine pairs: every eye has only 1 image")
        return result

    def restrict_samples(self, indices: Array) -> Self:
        """Return the protocol for only `indices`, which must include those of any listed pairs."""
        indices = np.flatnonzero(np.bincount(indices.ravel()))
        if not len(indices):
            raise InvalidInputError(
                "found 0 listed pairs with two distinct images of `dataset` that"
                " the protocol allows"
            )
        return replace(
            self,
            dataset=self.dataset.select(indices.tolist()),
            dataset_indices=self.dataset_indices[indices],
            pairs=np.searchsorted(indices, self.pairs).astype(np.int32)
            if isinstance(self.pairs, np.ndarray)
            else self.pairs,
            reference_mask=None if self.reference_mask is None else self.reference_mask[indices],
        )

    def select_samples(self, indices: Array) -> Self:
        """Return the protocol for the samples at `indices`, and the listed pairs among them."""
        if isinstance(self.pairs, np.ndarray):
            pairs = self.pairs[np.isin(self.pairs, indices).all(axis=1)]
            return replace(self, pairs=pairs).restrict_samples(pairs)
        result = self.restrict_samples(indices)
        if result.reference_mask is not None and (
            result.reference_mask.all() or result.probe_mask.all()
        ):
            raise InvalidInputError(
                "`references` and `probes` must both select evaluated subjects, got"
                f" {result.description}"
            )
        return result

    @property
    def description(self) -> str:
        if isinstance(self.pairs, np.ndarray):
            return "the listed pairs"
        if self.reference_mask is None:
            return _DESCRIPTIONS[self.pairs or "all"]
        probe_count, reference_count = np.bincount(self.reference_mask, minlength=2)
        return f"{probe_count:,} probes against {reference_count:,} references"

    @property
    def probe_mask(self) -> Array:
        """A mask of the samples that can be the probe of a pair."""
        return (
            np.ones(len(self.dataset), bool)
            if self.reference_mask is None
            else ~self.reference_mask
        )

    @cached_property
    def two_eye_search_ids(self) -> Array:
        """The two-eye search id of each sample, or -1.

        A subject's nth left probe and nth right probe both get the index of the left one.
        """
        search_ids = np.full(len(self.dataset), -1, np.int32)
        probes_by_subject = defaultdict[int, tuple[list[int], ...]](lambda: ([], [], []))
        for probe in np.flatnonzero(self.probe_mask).tolist():
            probes_by_subject[self.dataset.subjects[probe]][self.dataset.sides[probe]].append(probe)
        for left_probes, right_probes, _ in probes_by_subject.values():
            for left, right in zip(left_probes, right_probes, strict=False):
                search_ids[[left, right]] = left
        return search_ids

    def score_chunks(self, scorer: Scorer, workers: Workers) -> Iterable[ScoreChunk]:
        """Return the pairs and their scores in chunks. No search spans two chunks."""
        dataset, executor = self.dataset, workers.executor
        if isinstance(self.pairs, np.ndarray):
            return [(self.pairs, score_pairs(scorer, self.pairs, workers))]
        if self.pairs == "boyd":
            results = executor.map(
                _score_listed_pairs,
                _generate_boyd_pairs(dataset, self.seed),
                executor.broadcast_value(scorer),
            )
            return track_progress(results, int(dataset.eyes.max()) + 1, "Matching")
        if self.reference_mask is not None:
            blocks = list(self._iterate_blocks())
            results = executor.map(_score_block, blocks, executor.broadcast_value(scorer))
            return track_progress(results, len(blocks), "Matching")
        tasks = []
        for samples in self._split_by_side():
            row_count = max(1, _TASK_PAIR_COUNT // max(len(samples), 1))
            tasks += [
                (samples[start:], row_count) for start in range(0, len(samples) - 1, row_count)
            ]
        return track_progress(
            executor.map(_score_upper_triangle, tasks, executor.broadcast_value(scorer)),
            len(tasks),
            "Matching",
        )

    def list_pairs(self) -> Array:
        """Return all pairs that `score_chunks` scores, as an `(n, 2)` array of sample indices."""
        if isinstance(self.pairs, np.ndarray):
            return self.pairs
        pair_chunks: Iterable[Array]
        if self.pairs == "boyd":
            pair_chunks = _generate_boyd_pairs(self.dataset, self.seed)
        elif self.reference_mask is not None:
            pair_chunks = (make_all_pairs(*block) for block in self._iterate_blocks())
        else:
            pair_chunks = (
                samples[np.column_stack(np.triu_indices(len(samples), 1))]
                for samples in self._split_by_side()
            )
        return np.concatenate([np.empty((0, 2), np.int32), *pair_chunks], dtype=np.int32)

    def select_pairs(self, available_pairs: Array) -> tuple[Array, Array]:
        """Return the protocol's pairs that occur in `available_pairs`, and the row of each.

        A pair also matches its reverse.
        """
        rows = np.flatnonzero(is_valid_pair(available_pairs))
        available_pairs = available_pairs[rows]
        if self.pairs is not None:
            requested_pairs = self.list_pairs()
        elif self.reference_mask is not None:
            requested_pairs = self._orient_pairs(available_pairs)
        else:
            return available_pairs, rows
        matched_rows = PairIndex(available_pairs).find_rows(requested_pairs)
        return requested_pairs[matched_rows >= 0], rows[matched_rows[matched_rows >= 0]]

    def get_verification_rows(self, pairs: Array) -> Array | slice:
        """Return the rows of `pairs` that count for verification.

        A probe searches the references of both sides, as in a gallery, but is verified against
        those of its own side only. Listed pairs all count.
        """
        if self.reference_mask is None or isinstance(self.pairs, np.ndarray):
            return slice(None)
        return np.flatnonzero(np.equal(*self.dataset.sides[pairs].T))

    def _load_pair_lists(self, pair_list_paths: Sequence[FilePath]) -> Self:
        pair_chunks, missing_by_list = [], []
        for path in pair_list_paths:
            pair_list = PairList.read(
                path, is_known=lambda name: bool(self.dataset.named(name, Path()))
            )
            with error_context(path):
                pairs, missing_images = resolve_pair_indices(self.dataset, pair_list)
            pair_chunks.append(pairs[is_valid_pair(pairs)])
            missing_by_list.append(missing_images)
        missing_images = MissingImages(
            list(dict.fromkeys(name for names, _ in missing_by_list for name in names)),
            sum(pair_count for _, pair_count in missing_by_list),
        )
        if missing_images.names:
            _log.warning("In the pair lists, %s", missing_images.format_message())
        return replace(self, pairs=np.concatenate(pair_chunks), missing_images=missing_images)

    def _assign_roles(self, references: Selection | None, probes: Selection | None) -> Self:
        """Return the protocol with `references` and `probes`; None is the other's complement."""
        dataset = self.dataset
        reference_mask = compute_selection_mask(dataset, parse_conditions(references or {}))
        probe_mask = (
            compute_selection_mask(dataset, parse_conditions(probes)) if probes else ~reference_mask
        )
        reference_mask = reference_mask if references else ~probe_mask
        if len(overlap_indices := np.flatnonzero(reference_mask & probe_mask)):
            raise InvalidInputError(
                "`references` and `probes` must be disjoint, but both select"
                f" {dataset.samples[overlap_indices[0]].name}"
            )
        if not np.isin(dataset.eyes[probe_mask], dataset.eyes[reference_mask]).any():
            raise InvalidInputError(
                f"found 0 genuine pairs: the {reference_mask.sum():,} `references` and the"
                f" {probe_mask.sum():,} `probes` have no eye in common"
            )
        result = replace(self, reference_mask=reference_mask)
        is_selected = reference_mask | probe_mask
        if isinstance(self.pairs, np.ndarray):
            listed_pairs = self.pairs[is_selected[self.pairs].all(axis=1)]
            result = replace(result, pairs=result._orient_pairs(listed_pairs))
        return result.restrict_samples(np.flatnonzero(is_selected))

    def _orient_pairs(self, pairs: Array) -> Array:
        """Return the distinct probe-reference pairs among `pairs`, with the probe first."""
        is_first_probe, is_second_probe = self.probe_mask[pairs].T
        return deduplicate_pairs(
            np.where(is_first_probe[:, None], pairs, pairs[:, ::-1])[
                is_first_probe != is_second_probe
            ]
        )

    def _split_by_side(self) -> list[Array]:
        return [np.flatnonzero(self.dataset.sides == side).astype(np.int32) for side in range(3)]

    def _iterate_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield the probe indices of each task, with all reference indices."""
        probes, references = (
            np.flatnonzero(mask).astype(np.int32) for mask in (self.probe_mask, ~self.probe_mask)
        )
        search_ids = np.where(
            self.two_eye_search_ids[probes] < 0, probes, self.two_eye_search_ids[probes]
        )
        searches_per_task = -(-_TASK_PAIR_COUNT // len(references))
        task_indices = np.unique(search_ids, return_inverse=True)[1] // searches_per_task
        return (
            (probes[task_indices == task_index], references)
            for task_index in range(task_indices.max() + 1)
        )


def _score_upper_triangle(task: tuple[Array, int], scorer: Scorer) -> ScoreChunk:
    """Score each of the first `row_count` samples of `task` against all later samples."""
    samples, row_count = task
    scores = scorer.compute_score_matrix(samples[:row_count], samples)
    probes, references = np.triu_indices(len(samples[:row_count]), 1, len(samples))
    pair_scores = scores.flatten_pairs().select_pairs(probes * len(samples) + references)
    return np.column_stack([samples[probes], samples[references]]), pair_scores


def _score_block(block: tuple[Array, Array], scorer: Scorer) -> ScoreChunk:
    return make_all_pairs(*block), scorer.compute_score_matrix(*block).flatten_pairs()


def _score_listed_pairs(pairs: Array, scorer: Scorer) -> ScoreChunk:
    return pairs, score_probe_groups(pairs, scorer)


def _generate_boyd_pairs(dataset: Dataset, seed: int) -> Iterator[Array]:
    """Yield, for each eye, its genuine pairs and a random pair with each other same-side eye."""
    rng = np.random.default_rng(seed)
    indices_by_eye = np.argsort(dataset.eyes, kind="stable")
    sample_counts = np.bincount(dataset.eyes)
    eye_offsets = np.cumsum(sample_counts) - sample_counts
    sides = dataset.sides[indices_by_eye[eye_offsets]]
    for eye, (start, sample_count) in enumerate(zip(eye_offsets, sample_counts, strict=True)):
        other_eyes = np.flatnonzero((sides == sides[eye]) & (np.arange(len(sample_counts)) != eye))
        probes = start + rng.integers(sample_count, size=len(other_eyes))
        impostor_pairs = np.column_stack(
            [probes, eye_offsets[other_eyes] + rng.integers(sample_counts[other_eyes])]
        )
        pairs = np.concatenate(
            [start + np.column_stack(np.triu_indices(sample_count, 1)), impostor_pairs]
        )
        yield indices_by_eye[pairs[np.argsort(pairs[:, 0], kind="stable")]]


class PairIndex:
    """An index from pairs to their rows in a pair list."""

    def __init__(self, pairs: Array) -> None:
        self._pairs = pairs

    def find_rows(self, query_pairs: Array) -> Array:
        """Return the first row of each of `query_pairs`, else of its reverse, else -1."""
        keys, rows = self._sorted_keys_and_rows
        query_rows = np.full(len(query_pairs), -1)
        for query_keys in _pack_pair_keys(query_pairs[:, ::-1]), _pack_pair_keys(query_pairs):
            indices = keys[:-1].searchsorted(query_keys)
            query_rows = np.where(keys[indices] == query_keys, rows[indices], query_rows)
        return query_rows

    @cached_property
    def _sorted_keys_and_rows(self) -> tuple[Array, Array]:
        """The sorted keys and their rows, with a sentinel for searches past the last key."""
        rows = np.argsort(keys := _pack_pair_keys(self._pairs), kind="stable")
        return np.append(keys[rows], -1), np.append(rows, -1)


def is_valid_pair(pairs: Array) -> Array:
    """Return which of `pairs` have two distinct indices, neither of which is -1 (missing)."""
    return (pairs[:, 0] != pairs[:, 1]) & (pairs[:, 0] >= 0) & (pairs[:, 1] >= 0)


def make_all_pairs(probes: Array, references: Array) -> Array:
    """Return the Cartesian product of `probes` and `references`, in probe-major order."""
    return np.column_stack([probes.repeat(len(references)), np.tile(references, len(probes))])


def deduplicate_pairs(pairs: Array) -> Array:
    return pairs[np.unique(_pack_pair_keys(pairs), return_index=True)[1]]


def _pack_pair_keys(pairs: Array) -> Array:
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]
