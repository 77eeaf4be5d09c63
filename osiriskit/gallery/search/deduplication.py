"""Compare every sample with every later one, without storing the score matrix."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit.arrays import Array
from osiriskit.decision.policy import ThresholdPolicy, estimate_false_matches
from osiriskit.errors import InvalidInputError
from osiriskit.gallery.results import Duplicates, Pair, get_distance_sort_key
from osiriskit.gallery.search import cascade
from osiriskit.gallery.search.exact import (
    CandidatePairs,
    IndexPartition,
    PairSearchResult,
    find_candidate_pairs,
)
from osiriskit.gallery.search.index import PROBES_PER_TASK, SearchIndex
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD
from osiriskit.gallery.storage.store import Store
from osiriskit.matching.hamming import FirstPassMatcher
from osiriskit.matching.prefilter import create_prefilter

_MAX_LISTED_FAILURE_COUNT = 10_000
_MAX_FAST_FMR = 1.01e-8  # at which the cascade keeps 99.9% of the mates that match
_MIN_FAST_SLOT_COUNT = 10_000  # below which the cascade saves little time
_LARGE_GALLERY_SLOT_COUNT = 100_000  # a smaller gallery refines as many pairs per probe as this
_TRANSACTION_PROBE_COUNT = 4 * SLOTS_PER_SHARD


def find_duplicates(gallery: GallerySession, policy: ThresholdPolicy, exact: bool) -> Duplicates:
    """Find the pairs of subjects that match at the search threshold of `policy`.

    Only the samples that exist from the start to the end of the search are compared.
    """
    sample_count, calibration = gallery.run_read_transaction(len), gallery.profile.calibration
    if (threshold := policy.get_search_threshold(calibration, sample_count)) is None:
        raise InvalidInputError(
            f"`threshold` is required, since profile '{gallery.profile.name}' has no calibration"
            " for these settings",
            gallery.database.path,
        )
    pair_count = sample_count * (sample_count - 1) // 2
    expected_false_match_count = estimate_false_matches(calibration, threshold, pair_count)

    slot_count = gallery.run_read_transaction(lambda store: store.state.slot_count)
    refined_fraction = None
    if (
        not exact
        and slot_count >= _MIN_FAST_SLOT_COUNT
        and calibration
        and calibration.get_fmr(threshold) <= _MAX_FAST_FMR
    ):
        refined_fraction = cascade.REFINED_FRACTION * max(1, _LARGE_GALLERY_SLOT_COUNT / slot_count)
    close_chunks, failed_chunks, failure_count = (
        [np.empty((0, 2), np.int64)],
        [np.empty((0, 2), np.int64)],
        0,
    )
    starts = range(0, slot_count, _TRANSACTION_PROBE_COUNT)
    for start in track_progress(starts, len(starts), "Comparing"):
        probe_slots, max_listed_count = (
            range(start, min(start + _TRANSACTION_PROBE_COUNT, slot_count)),
            max(0, _MAX_LISTED_FAILURE_COUNT - failure_count),
        )
        close_pairs, failed_pairs, chunk_failure_count = gallery.run_read_transaction(
            partial(
                _compare_slots,
                gallery.index,
                probe_slots,
                threshold,
                refined_fraction,
                max_listed_count,
            )
        )
        close_chunks.append(close_pairs)
        failed_chunks.append(failed_pairs[:max_listed_count])
        failure_count += chunk_failure_count

    def decide_chunks(chunks: list[Array]) -> list[Pair]:
        pairs = np.concatenate(chunks).tolist()
        return gallery.run_read_transaction(
            lambda store: list(_decide_slot_pairs(store, gallery, pairs, threshold))
        )

    best_pairs: dict[frozenset[str], Pair] = {}
    for pair in sorted(
        decide_chunks(close_chunks),
        key=lambda p: (p.match.decision != "match", get_distance_sort_key(p.match)),
    ):
        best_pairs.setdefault(frozenset((pair.first.subject, pair.second.subject)), pair)
    matched_pairs = [pair for pair in best_pairs.values() if pair.match.decision == "match"]
    undecided_pairs = list(best_pairs.values())[len(matched_pairs) :]
    return Duplicates(
        matched_pairs,
        undecided_pairs,
        decide_chunks(failed_chunks),
        failure_count,
        threshold,
        expected_false_match_count,
    )


def _compare_slots(
    index: SearchIndex,
    probe_slots: range,
    threshold: float,
    refined_fraction: float | None,
    max_listed_count: int,
    store: Store,
) -> tuple[Array, Array, int]:
    """Compare `probe_slots` with all later slots; a `refined_fraction` selects the fast search.

    Return the pairs within `threshold`, some that could not be compared, and the count of those.
    """
    subject_ids = store.shards.read_subject_ids(probe_slots.start, probe_slots.stop)[
        : len(probe_slots)
    ]
    occupied_indices = np.flatnonzero(subject_ids)
    slots = probe_slots.start + occupied_indices
    planes = store.read_planes(slots.tolist())

    def generate_tasks() -> Iterator[tuple[IndexPartition, Array, Array, Array]]:
        partitions = [
            later_partition
            for first_slot, later_partition in index.load_partitions(store).items()
            if first_slot + index.slots_per_partition > probe_slots.start
        ]
        for offset in range(0, len(occupied_indices), PROBES_PER_TASK):
            batch = [
                array[offset : offset + PROBES_PER_TASK]
                for array in (slots, subject_ids[occupied_indices], planes)
            ]
            yield from ((partition, batch[0], batch[1], batch[2]) for partition in partitions)

    max_distance = max(threshold, index.gallery_matcher.matcher.cutoff)
    results = index.executor.map_scattered(
        _search_partition,
        generate_tasks,
        index.first_pass_matcher,
        max_distance,
        max_listed_count,
        refined_fraction,
    )
    candidates = CandidatePairs.from_parts([result.candidates for result in results])
    distances = index.refine_distances(
        store,
        planes,
        candidates._replace(probe_indices=np.searchsorted(slots, candidates.probe_indices)),
    )
    close_pairs = np.column_stack([candidates.probe_indices, candidates.slots])[
        distances <= np.float64(threshold)
    ]
    failed_pairs = np.concatenate(
        [np.empty((0, 2), np.int64), *(result.failed_pairs for result in results)]
    )
    return close_pairs, failed_pairs, sum(result.failure_count for result in results)


def _search_partition(
    task: tuple[IndexPartition, Array, Array, Array],
    matcher: FirstPassMatcher,
    max_distance: float,
    max_listed_count: int,
    refined_fraction: float | None,
) -> PairSearchResult:
    """Pack the probes' planes, which are the last item of `task`, and search its partition."""
    partition, slots, subject_ids, planes = task
    packed_task = partition, slots, subject_ids, matcher.pack_probes(planes)
    if refined_fraction is None:
        return find_candidate_pairs(packed_task, matcher, max_distance, max_listed_count)
    bit_offsets = create_prefilter(matcher.scheme, matcher.rule).select_bit_offsets(planes)
    return cascade.find_candidate_pairs(
        (*packed_task, bit_offsets), matcher, max_distance, max_listed_count, refined_fraction
    )


def _decide_slot_pairs(
    store: Store, gallery: GallerySession, slot_pairs: list[list[int]], threshold: float
) -> Iterator[Pair]:
    for probe_slot, probe_pairs in groupby(sorted(slot_pairs), itemgetter(0)):
        if probe_row := store.read_row(probe_slot):
            rows = filter(None, (store.read_row(slot) for _, slot in probe_pairs))
            reference_rows = [row for row in rows if row.entry.subject != probe_row.entry.subject]
            compared_slots = [probe_slot, *(row.slot for row in reference_rows)]
            planes, metadata = (
                store.read_planes(compared_slots),
                store.read_metadata(compared_slots),
            )
            matches = gallery.gallery_matcher.match_references(
                planes[0], planes[1:], threshold, metadata
            )
            for reference_row, match in zip(reference_rows, matches, strict=True):
                yield Pair(probe_row.entry, reference_row.entry, match)
