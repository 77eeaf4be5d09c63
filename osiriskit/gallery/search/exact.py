"""Search one partition of the index exactly. These functions run on local or cluster workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal
from osiriskit.arrays import Array
from osiriskit.matching.hamming import DISTANCE_ROW, SHIFT_ROW, FirstPassMatcher
from osiriskit.matching.packed_codes import LANE_COUNT, select_blocks
from osiriskit.matching.prefilter import Prefilter

_CHUNK_SCORE_COUNT = 2**18


@dataclass(frozen=True, eq=False)
class IndexPartition:
    """The packed codes from `first_slot` on. `subject_ids` is 0 for an empty slot."""

    first_slot: int
    subject_ids: Array
    blocks: Array
    _short_codes: dict[Prefilter, Array] = field(default_factory=dict, init=False)

    def get_short_codes(self, prefilter: Prefilter) -> Array:
        """Return the short codes for `prefilter`, packing them on this worker at the first call."""
        if prefilter not in self._short_codes:
            self._short_codes[prefilter] = prefilter.pack_short_codes(self.blocks)
        return self._short_codes[prefilter]


class NearestSubjects(NamedTuple):
    """Unordered `(probes, k)` arrays. The distance is infinite if there are under `k` subjects."""

    distances: Array
    slots: Array
    subject_ids: Array

    @classmethod
    def create_empty(cls, probe_count: int, k: int) -> NearestSubjects:
        shape = probe_count, k
        return cls(
            np.full(shape, np.inf, np.float32), np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        )


class CandidatePairs(NamedTuple):
    """The pairs within a first-pass distance.

    `first_pass_scores`, `(2, n)`, holds each pair's distance and shift, which the refinement needs.
    """

    probe_indices: Array
    slots: Array
    subject_ids: Array
    first_pass_scores: Array

    @classmethod
    def from_parts(cls, parts: Sequence[CandidatePairs]) -> CandidatePairs:
        empty = np.empty(0, np.int64)
        parts = [cls(empty, empty, empty, np.empty((2, 0), np.float32)), *parts]
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


class PairSearchResult(NamedTuple):
    """`candidates` has slots as its probe indices.

    `failed_pairs` lists the `(n, 2)` slots of some of the `failure_count` pairs that were not
    compared.
    """

    candidates: CandidatePairs
    failed_pairs: Array
    failure_count: int


def find_nearest_subjects(
    task: tuple[IndexPartition, Array], matcher: FirstPassMatcher, k: int, cutoff: float
) -> tuple[NearestSubjects, CandidatePairs]:
    """Return the best sample of the `k` nearest subjects to each probe, by first-pass distance.

    `task` holds the partition and the rotated probes. Also return the pairs within `cutoff`, which
    need refinement.
    """
    partition, probes = task
    nearest_subjects = NearestSubjects.create_empty(len(probes), min(k, len(partition.subject_ids)))
    close_chunks = [np.empty((2, 0), np.int64)]
    for offset, distances in _compute_distance_chunks(matcher, probes, partition, 0):
        update_best_subjects(
            distances,
            partition.subject_ids[offset : offset + distances.shape[1]],
            partition.first_slot + offset,
            *nearest_subjects,
        )
        rows, indices = np.divmod(np.flatnonzero(distances <= cutoff), distances.shape[1])
        close_chunks.append(np.stack([rows, offset + indices]))
    return nearest_subjects, rescore_pairs(
        matcher, probes, partition, *np.concatenate(close_chunks, axis=1)
    )


def find_candidate_pairs(
    task: tuple[IndexPartition, Array, Array, Array],
    matcher: FirstPassMatcher,
    max_distance: float,
    max_listed_count: int,
) -> PairSearchResult:
    """Compare each probe with the later slots of other subjects.

    `task` holds the partition, and the probes' slots, subject ids and rotated codes. Return the
    pairs within the first-pass `max_distance`, and at most `max_listed_count` that could not be
    compared.
    """
    partition, slots, _, probes = task
    close_chunks, failed_chunks, failure_count = (
        [np.empty((2, 0), np.int64)],
        [np.empty((0, 2), np.int64)],
        0,
    )
    for rows, indices, is_compared in find_close_or_failed_pairs(task, matcher, max_distance):
        close_chunks.append(np.stack([rows, indices])[:, is_compared])
        pairs = np.column_stack([slots[rows], partition.first_slot + indices])[~is_compared]
        failed_chunks.append(pairs[: max(0, max_listed_count - failure_count)])
        failure_count += len(pairs)
    candidates = rescore_pairs(matcher, probes, partition, *np.concatenate(close_chunks, axis=1))
    return PairSearchResult(
        candidates._replace(probe_indices=slots[candidates.probe_indices]),
        np.concatenate(failed_chunks),
        failure_count,
    )


def find_close_or_failed_pairs(
    task: tuple[IndexPartition, Array, Array, Array], matcher: FirstPassMatcher, max_distance: float
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield chunks of the pairs that are within `max_distance` or could not be compared.

    A chunk holds probe rows, partition indices, and whether each pair was compared. `task` is as
    for `find_candidate_pairs`.
    """
    partition, slots, subject_ids, probes = task
    first_block = max(0, int(slots[0]) - partition.first_slot) // LANE_COUNT
    for offset, distances in _compute_distance_chunks(matcher, probes, partition, first_block):
        flat_distances = distances.ravel()
        flat_indices = np.flatnonzero(
            (flat_distances <= np.float64(max_distance)) | (flat_distances == np.inf)
        )
        rows, indices = np.divmod(flat_indices, distances.shape[1])
        reference_subject_ids = partition.subject_ids[indices := offset + indices]
        is_eligible = (
            (reference_subject_ids != 0)
            & (reference_subject_ids != subject_ids[rows])
            & (slots[rows] < partition.first_slot + indices)
        )
        yield (
            rows[is_eligible],
            indices[is_eligible],
            flat_distances[flat_indices[is_eligible]] < np.inf,
        )


def rescore_pairs(
    matcher: FirstPassMatcher, probes: Array, partition: IndexPartition, rows: Array, indices: Array
) -> CandidatePairs:
    """Score the pairs at `rows` and `indices` again for their shifts, which a search omits."""
    first_pass_scores = np.empty((2, len(rows)), np.float32)
    for row in np.unique(rows).tolist():
        pair_indices = np.flatnonzero(rows == row)
        scores = matcher.compute_scores(
            probes[row : row + 1], select_blocks(partition.blocks, indices[pair_indices])
        )
        first_pass_scores[:, pair_indices] = scores[
            [DISTANCE_ROW, SHIFT_ROW], 0, : len(pair_indices)
        ]
    return CandidatePairs(
        rows, partition.first_slot + indices, partition.subject_ids[indices], first_pass_scores
    )


def _compute_distance_chunks(
    matcher: FirstPassMatcher, probes: Array, partition: IndexPartition, first_block: int
) -> Iterator[tuple[int, Array]]:
    step = max(1, _CHUNK_SCORE_COUNT // LANE_COUNT // len(probes))
    for block in range(first_block, len(partition.blocks), step):
        yield (
            block * LANE_COUNT,
            matcher.compute_scores(probes, partition.blocks[block : block + step], 1)[0],
        )


@jit
def update_best_subjects(
    distances: Array,
    subject_ids: Array,
    first_slot: int,
    best_distances: Array,
    best_slots: Array,
    best_subject_ids: Array,
) -> None:
    """Merge `distances` into each probe's best subjects, in place.

    A tie selects the earlier slot, so the result does not depend on the chunking.
    """
    for probe in range(len(distances)):
        worst_rank = _find_worst_rank(best_distances, best_slots, probe)
        worst_distance = best_distances[probe, worst_rank]
        for index in range(len(subject_ids)):
            distance = distances[probe, index]
            if distance < worst_distance:
                replaced_rank = worst_rank
                for rank in range(best_distances.shape[1]):
                    replaced_rank = (
                        rank
                        if best_subject_ids[probe, rank] == subject_ids[index]
                        else replaced_rank
                    )
                if distance < best_distances[probe, replaced_rank]:
                    best_distances[probe, replaced_rank], best_slots[probe, replaced_rank] = (
                        distance,
                        first_slot + index,
                    )
                    best_subject_ids[probe, replaced_rank] = subject_ids[index]
                    worst_rank = _find_worst_rank(best_distances, best_slots, probe)
                    worst_distance = best_distances[probe, worst_rank]


@jit_internal
def _find_worst_rank(best_distances: Array, best_slots: Array, probe: int) -> int:
    worst_rank = 0
    for rank in range(best_distances.shape[1]):
        distance, worst_distance = best_distances[probe, rank], best_distances[probe, worst_rank]
        if distance > worst_distance or (
            distance == worst_distance and best_slots[probe, rank] > best_slots[probe, worst_rank]
        ):
            worst_rank = rank
    return worst_rank
