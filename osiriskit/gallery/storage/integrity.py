"""Verify a gallery's checksums, and the consistency of its tables."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.gallery.storage.schema import make_corruption_error
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD, iterate_shard_slots
from osiriskit.gallery.storage.store import SampleRow, Store
from osiriskit.matching.packed_codes import LANE_COUNT, pack_unrotated_codes


@dataclass(frozen=True)
class Contents:
    """The counts and the format of a verified gallery.

    Attributes
    ----------
    samples, subjects : int
    changes : int
        The number of entries in its change log.
    format : int
        Format 1 has no checksums, so only the consistency of its tables is verified.
    """

    samples: int
    subjects: int
    changes: int
    format: int


class VerifiedShard(NamedTuple):
    """The samples of one shard, and its subject ids and packed codes."""

    rows: list[SampleRow]
    planes: Array
    subject_ids: Array
    blocks: Array


def verify_integrity(store: Store) -> Contents:
    """Return the gallery's counts, or raise `DamagedError` at the first inconsistency."""
    state, sample_count, indexed_ids = store.state, 0, [np.empty(0, np.int32)]
    state.read_profile_json()
    store.find_erased_templates(np.empty(0))  # verifies every tombstone
    for slots in iterate_shard_slots(state.slot_count, "Checking"):
        shard = read_verified_shard(store, slots)
        sample_count += len(shard.rows)
        indexed_ids.append(shard.subject_ids[shard.subject_ids != 0])
        store.read_metadata([row.slot for row in shard.rows])
        store.verify_erased_slots(np.compress(shard.subject_ids[: len(slots)] == 0, slots).tolist())
    subject_ids = np.fromiter((subject_id for _, subject_id in store.iterate_subjects()), np.int64)
    if sample_count != len(store) or not np.array_equal(
        subject_ids, np.unique(np.concatenate(indexed_ids))
    ):
        raise make_corruption_error(
            f"the search index does not match its {len(store):,} samples and"
            f" {len(subject_ids):,} subjects"
        )
    change_count = sum(1 for _ in state.iterate_changes())
    if (report := store.connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise make_corruption_error(f"{report.splitlines()[-1]:.80}")
    return Contents(sample_count, len(subject_ids), change_count, state.format_version)


def read_verified_shard(store: Store, slots: range) -> VerifiedShard:
    """Return the shard of `slots`, after comparing its search index with its samples."""
    subject_ids = store.shards.read_subject_ids(slots.start, slots.start + SLOTS_PER_SHARD)
    blocks = store.shards.read_blocks(slots.start, slots.start + SLOTS_PER_SHARD)
    rows = store.read_rows(slots)
    planes, offsets = store.read_planes([row.slot for row in rows]), np.flatnonzero(subject_ids)
    indexed_samples = zip(
        (slots.start + offsets).tolist(), subject_ids[offsets].tolist(), strict=True
    )
    if list(indexed_samples) != [(row.slot, row.subject_id) for row in rows] or not np.array_equal(
        blocks[offsets // LANE_COUNT, :, offsets % LANE_COUNT],
        pack_unrotated_codes(store.scheme, planes),
    ):
        raise make_corruption_error(
            f"the search index does not match the samples in slots {slots[0]} to {slots[-1]}"
        )
    return VerifiedShard(rows, planes, subject_ids, blocks)
