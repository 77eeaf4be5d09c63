"""The search index in memory, locally or on a cluster's workers, synchronized with the file."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.gallery.search import cascade
from osiriskit.gallery.search.exact import (
    CandidatePairs,
    IndexPartition,
    NearestSubjects,
    find_nearest_subjects,
)
from osiriskit.gallery.search.gallery_matcher import GalleryMatcher
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD
from osiriskit.gallery.storage.store import Store
from osiriskit.matching.hamming import FirstPassMatcher
from osiriskit.matching.packed_codes import count_code_words
from osiriskit.matching.prefilter import create_prefilter

RankedCandidates = list[tuple[float, int, int]]
"""Distance, slot and subject id, nearest first."""

_PARTITION_BYTES = 14 * 2**20
_REFINEMENT_CHUNK_BYTES = 2**22  # of planes read at a time
PROBES_PER_TASK = 32
_MIN_REFINED_COUNT = 256  # pairs that a fast search refines, in addition to 8 per candidate
_MAX_PREFILTERED_FRACTION = 0.25  # above which the prefilter saves no time


class _CachedPartition(NamedTuple):
    version: object  # equal only while the partition's slots are unchanged
    partition: IndexPartition


class SearchIndex:
    """Loaded partitions are immutable, so threads can search them concurrently."""

    def __init__(self, gallery_matcher: GalleryMatcher, workers: Workers) -> None:
        self.gallery_matcher, self.executor = gallery_matcher, workers.executor
        self.first_pass_matcher = FirstPassMatcher(
            gallery_matcher.scheme, gallery_matcher.matcher.rule
        )
        self.prefilter = create_prefilter(gallery_matcher.scheme, gallery_matcher.matcher.rule)
        self.slots_per_partition = (
            max(
                1,
                _PARTITION_BYTES
                // (8 * SLOTS_PER_SHARD * count_code_words(gallery_matcher.scheme)),
            )
            * SLOTS_PER_SHARD
        )
        self._lock = threading.Lock()
        self._cache: tuple[object, dict[int, _CachedPartition]] = None, {}

    def load_partitions(self, store: Store) -> dict[int, IndexPartition]:
        """Return the partitions of `store` by first slot, reading only those that changed."""
        with self._lock:
            version, cached = self._cache
            available = {
                first_slot: cached_entry
                for first_slot, cached_entry in cached.items()
                if not self.executor.is_lost(cached_entry.partition)
            }
            if store.version != version or len(available) < len(cached):
                cached = {
                    first_slot: self._load_partition(store, first_slot, available.get(first_slot))
                    for first_slot in range(0, store.state.slot_count, self.slots_per_partition)
                }
                self._cache = store.version, cached
            return {first_slot: entry.partition for first_slot, entry in cached.items()}

    def clear_cache(self) -> None:
        """Free the cache. The lock is held only in transactions, so a fork never copies it held."""
        self._cache = None, {}

    def search_subjects(
        self, store: Store, planes: Array, k: int, fast: bool = False
    ) -> list[RankedCandidates]:
        """Return the `k` nearest subjects to each template of `planes`."""
        batches = [
            planes[offset : offset + PROBES_PER_TASK]
            for offset in range(0, len(planes), PROBES_PER_TASK)
        ]
        cutoff = self.gallery_matcher.matcher.cutoff
        refined_fraction = max(
            cascade.REFINED_FRACTION, (_MIN_REFINED_COUNT + 8 * k) / max(store.state.slot_count, 1)
        )
        packed_batches = [[self.first_pass_matcher.pack_probes(batch)] for batch in batches]
        search: Callable[..., tuple[NearestSubjects, CandidatePairs]] = find_nearest_subjects
        if (
            fast
            and refined_fraction * cascade.CANDIDATES_PER_REFINED_PAIR < _MAX_PREFILTERED_FRACTION
        ):
            search = partial(cascade.find_nearest_subjects, refined_fraction=refined_fraction)
            for packed_batch, batch in zip(packed_batches, batches, strict=True):
                packed_batch.append(self.prefilter.select_bit_offsets(batch))
        results = self.executor.map_scattered(
            search,
            lambda: (
                (partition, *packed_batch)
                for packed_batch in packed_batches
                for partition in self.load_partitions(store).values()
            ),
            *(self.first_pass_matcher, k, cutoff),
        )
        if not (partition_count := len(results) // max(len(batches), 1)):
            return [[] for _ in planes]
        rankings = []
        for batch, offset in zip(batches, range(0, len(results), partition_count), strict=True):
            nearest_parts, candidate_parts = zip(
                *results[offset : offset + partition_count], strict=True
            )
            distances, slots, subject_ids = (
                np.hstack(parts) for parts in zip(*nearest_parts, strict=True)
            )
            candidates = CandidatePairs.from_parts(candidate_parts)
            refined_distances = self.refine_distances(store, batch, candidates)
            for row in range(len(batch)):
                # A refined distance is within the cutoff, so it ranks before unrefined ones.
                is_unrefined, is_probe_candidate = (
                    distances[row] > cutoff,
                    candidates.probe_indices == row,
                )
                parts = (
                    (refined_distances, distances),
                    (candidates.slots, slots),
                    (candidates.subject_ids, subject_ids),
                )
                hits = (
                    [
                        *refined_values[is_probe_candidate].tolist(),
                        *unrefined_values[row, is_unrefined].tolist(),
                    ]
                    for refined_values, unrefined_values in parts
                )
                rankings.append(_select_best_subjects(list(zip(*hits, strict=True)), k))
        return rankings

    def refine_distances(self, store: Store, probes: Array, candidates: CandidatePairs) -> Array:
        """Return the final distances of `candidates`, reading their planes from `store`."""
        order = np.argsort(candidates.slots, kind="stable")
        distances = np.empty(len(order), np.float32)
        slots, starts = np.unique(candidates.slots[order], return_index=True)
        step = max(1, _REFINEMENT_CHUNK_BYTES // math.prod(store.scheme.planes_shape))
        for offset, pair_indices in zip(
            range(0, len(slots), step), np.split(order, starts[step::step]), strict=False
        ):
            chunk_slots = slots[offset : offset + step]
            pairs = np.column_stack(
                [
                    candidates.probe_indices[pair_indices],
                    np.searchsorted(chunk_slots, candidates.slots[pair_indices]),
                ]
            )
            distances[pair_indices] = self.gallery_matcher.refine_distances(
                probes,
                store.read_planes(chunk_slots.tolist()),
                pairs,
                candidates.first_pass_scores[:, pair_indices],
            )
        return distances

    def _load_partition(
        self, store: Store, start: int, cached: _CachedPartition | None
    ) -> _CachedPartition:
        stop, shards = min(start + self.slots_per_partition, store.state.slot_count), store.shards
        version = store.read_index_version(start, stop)
        if cached and cached.version == version:
            return cached
        partition = IndexPartition(
            start, shards.read_subject_ids(start, stop), shards.read_blocks(start, stop)
        )
        return _CachedPartition(version, self.executor.scatter_value(partition))


def _select_best_subjects(candidates: RankedCandidates, k: int) -> RankedCandidates:
    best_by_subject: dict[int, tuple[float, int, int]] = {}
    for candidate in sorted(candidates):
        if len(best_by_subject) == k or candidate[0] == np.inf:
            break
        best_by_subject.setdefault(candidate[2], candidate)
    return list(best_by_subject.values())
