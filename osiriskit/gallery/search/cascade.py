"""Search one partition of the index fast, by comparing only the codes that pass the prefilter.

Only the best of those pairs are then refined. These functions correspond to those of exact.py.
Their `refined_fraction` is the fraction of the partition that may be refined.
"""

from dataclasses import replace

import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal
from osiriskit.arrays import Array
from osiriskit.gallery.search.exact import (
    CandidatePairs,
    IndexPartition,
    NearestSubjects,
    PairSearchResult,
    find_close_or_failed_pairs,
    rescore_pairs,
    update_best_subjects,
)
from osiriskit.matching.hamming import DISTANCE_ROW, SHIFT_ROW, FirstPassMatcher
from osiriskit.matching.packed_codes import select_blocks
from osiriskit.matching.prefilter import CODES_PER_TILE, create_prefilter

REFINED_FRACTION = 0.0004
"""The fraction of a large gallery that must be refined to keep 99.9% of the mates that match."""
CANDIDATES_PER_REFINED_PAIR = 7.5
"""The number of pairs that get a first-pass comparison, for each pair that is refined."""
_MIN_REFINED_COUNT = 6  # per partition, where a few impostors may rank before a mate by chance
_PREFILTER_WEIGHT = 0.01  # first-pass distance per standard deviation of prefilter agreement


def find_nearest_subjects(
    task: tuple[IndexPartition, Array, Array],
    matcher: FirstPassMatcher,
    k: int,
    cutoff: float,
    refined_fraction: float,
) -> tuple[NearestSubjects, CandidatePairs]:
    """Approximate `exact.find_nearest_subjects`. `task` also holds the probes' bit offsets."""
    partition, probes, bit_offsets = task
    nearest_subjects, candidate_parts = (
        NearestSubjects.create_empty(len(probes), min(k, len(partition.subject_ids))),
        [],
    )
    for row in range(len(probes)):
        indices, distances, candidates = _search_probe(
            partition, probes, bit_offsets, row, matcher, cutoff, refined_fraction
        )
        if len(indices):
            update_best_subjects(
                distances[None],
                partition.subject_ids[indices],
                0,
                *(array[row : row + 1] for array in nearest_subjects),
            )
            nearest_subjects.slots[row] = (
                partition.first_slot + indices[nearest_subjects.slots[row]]
            )
        candidate_parts.append(candidates)
    return nearest_subjects, CandidatePairs.from_parts(candidate_parts)


def find_candidate_pairs(
    task: tuple[IndexPartition, Array, Array, Array, Array],
    matcher: FirstPassMatcher,
    max_distance: float,
    max_listed_count: int,
    refined_fraction: float,
) -> PairSearchResult:
    """Approximate `exact.find_candidate_pairs`. `task` also holds the probes' bit offsets."""
    partition, slots, subject_ids, probes, bit_offsets = task
    first_indices = np.maximum(slots + 1 - partition.first_slot, 0).tolist()
    candidates = CandidatePairs.from_parts(
        [
            _search_probe(
                partition,
                probes,
                bit_offsets,
                row,
                matcher,
                max_distance,
                refined_fraction,
                first_index,
                subject_ids[row],
            )[2]
            for row, first_index in enumerate(first_indices)
        ]
    )
    # A pair that fails at every shift also fails at shift 0, which is faster to test.
    unshifted_matcher = replace(matcher, rule=replace(matcher.rule, max_shift=0))
    failed_chunks, failure_count = [np.empty((0, 2), np.int64)], 0
    for rows, indices, _ in find_close_or_failed_pairs(
        (partition, slots, subject_ids, probes[:, :1]), unshifted_matcher, -1
    ):
        rescored = rescore_pairs(matcher, probes, partition, rows, indices)
        pairs = np.column_stack([slots[rows], rescored.slots])[
            rescored.first_pass_scores[0] == np.inf
        ]
        failed_chunks.append(pairs[: max(0, max_listed_count - failure_count)])
        failure_count += len(pairs)
    return PairSearchResult(
        candidates._replace(probe_indices=slots[candidates.probe_indices]),
        np.concatenate(failed_chunks),
        failure_count,
    )


def _search_probe(
    partition: IndexPartition,
    probes: Array,
    bit_offsets: Array,
    row: int,
    matcher: FirstPassMatcher,
    max_distance: float,
    refined_fraction: float,
    first_index: int = 0,
    probe_subject_id: int = 0,
) -> tuple[Array, Array, CandidatePairs]:
    """Search the partition from `first_index` on for probe `row`, except `probe_subject_id`.

    Return the indices that pass the prefilter, their first-pass distances, and the best pairs
    within `max_distance`.
    """
    prefilter, subject_ids = (
        create_prefilter(matcher.scheme, matcher.rule),
        partition.subject_ids[first_index:],
    )
    codes = partition.get_short_codes(prefilter)[first_index // CODES_PER_TILE :]
    agreement = prefilter.count_agreeing_bits(bit_offsets[row], codes)[
        first_index % CODES_PER_TILE :
    ]
    refined_count = max(refined_fraction * len(subject_ids), _MIN_REFINED_COUNT)
    selected = _select_top_agreements(
        agreement,
        subject_ids,
        int(probe_subject_id),
        int(CANDIDATES_PER_REFINED_PAIR * refined_count),
        prefilter.high_agreement_count,
    )
    indices, agreement = first_index + selected, agreement[selected]
    scores = matcher.compute_scores(probes[row : row + 1], select_blocks(partition.blocks, indices))
    first_pass_scores = scores[[DISTANCE_ROW, SHIFT_ROW], 0, : len(selected)]
    close_rows = np.flatnonzero(first_pass_scores[0] <= np.float64(max_distance))
    if len(close_rows) > refined_count:
        # Pairs with a high agreement are all refined, in addition to `refined_count` others.
        has_high_agreement = agreement[close_rows] >= prefilter.high_agreement_count
        ranks = (
            first_pass_scores[0, close_rows]
            - agreement[close_rows] * (_PREFILTER_WEIGHT / prefilter.agreement_standard_deviation)
            - has_high_agreement
        )
        close_rows = close_rows[
            np.argsort(ranks, kind="stable")[: int(refined_count) + has_high_agreement.sum()]
        ]
    candidate_indices = indices[close_rows]
    candidates = CandidatePairs(
        np.full(len(close_rows), row),
        partition.first_slot + candidate_indices,
        partition.subject_ids[candidate_indices],
        first_pass_scores[:, close_rows],
    )
    return indices, first_pass_scores[0], candidates


@jit
def _select_top_agreements(
    agreement: Array, subject_ids: Array, probe_subject_id: int, top_count: int, high_agreement: int
) -> Array:
    """Return the indices of other subjects' samples with the highest `agreement`.

    These are all that reach `high_agreement`, the best `top_count` others, and at most `top_count`
    ties.
    """
    # Estimate the cutoff from every `step`-th score, so that one pass finds about 3 * `top_count`
    # candidates.
    step, histogram = max(1, top_count // 16), np.zeros(high_agreement + 1, np.int64)
    for index in range(0, len(subject_ids), step):
        histogram[min(agreement[index], high_agreement)] += (
            subject_ids[index] != 0 and subject_ids[index] != probe_subject_id
        )
    cutoff, indices, candidate_count = (
        _find_cutoff_level(histogram, 3 * top_count // step),
        np.empty(len(subject_ids), np.int64),
        0,
    )
    histogram[:] = 0
    for start in range(0, len(subject_ids), 16):
        stop, chunk_maximum = min(start + 16, len(subject_ids)), np.uint32(0)
        for index in range(start, stop):
            chunk_maximum = max(chunk_maximum, agreement[np.uint64(index)])
        for index in range(start, stop if chunk_maximum >= cutoff else 0):
            if (
                agreement[index] >= cutoff
                and subject_ids[index] != 0
                and subject_ids[index] != probe_subject_id
            ):
                histogram[min(agreement[index], high_agreement)] += 1
                indices[candidate_count], candidate_count = index, candidate_count + 1
    cutoff, remaining_tie_count, selected_count = (
        _find_cutoff_level(histogram, top_count),
        top_count,
        0,
    )
    for index in indices[:candidate_count]:
        remaining_tie_count -= agreement[index] == cutoff
        if agreement[index] > cutoff or (agreement[index] == cutoff and remaining_tie_count >= 0):
            indices[selected_count], selected_count = index, selected_count + 1
    return indices[:selected_count].copy()


@jit_internal
def _find_cutoff_level(histogram: Array, top_count: int) -> int:
    """Return the highest level that `top_count` entries reach, without `histogram`'s last bin."""
    level = len(histogram) - 1
    while level > 0 and top_count > 0:
        level -= 1
        top_count -= histogram[level]
    return level
