"""The stored search index: shards of 256 slots, each with two checksums.

It is updated in the same transactions as the samples, so it cannot be stale.
"""

import sqlite3
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from xxhash import xxh3_64_digest

from osiriskit._compute.progress import track_progress
from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.gallery.storage.schema import make_corruption_error
from osiriskit.matching.packed_codes import LANE_COUNT, allocate_blocks, count_code_words

SLOTS_PER_SHARD = 256
_CHECKSUM_BYTES = 8


class ShardTable:
    def __init__(
        self, connection: sqlite3.Connection, scheme: Scheme, *, has_checksums: bool = True
    ) -> None:
        self._connection, self._word_count = connection, count_code_words(scheme)
        self._has_checksums = has_checksums

    def read_checksums(self, start: int, stop: int) -> list[bytes]:
        """Return, for each shard of slots `start` to `stop`, the checksums of its ids and codes."""
        shard_ids = _get_shard_ids(start, stop)
        rows = self._connection.execute(
            "SELECT id, sums FROM shard_sums WHERE id >= ? AND id < ?",
            [shard_ids.start, shard_ids.stop],
        ).fetchall()
        if [(shard_id, type(checksums)) for shard_id, checksums in rows] != [
            (shard_id, bytes) for shard_id in shard_ids
        ]:
            raise make_corruption_error(
                f"the search index lacks a checksum in slots {start} to {stop - 1}"
            )
        return [checksums for _, checksums in rows]

    def read_subject_ids(self, start: int, stop: int) -> Array:
        """Return each slot's subject id, or 0 if it is empty. `start` must be shard-aligned."""
        subject_ids = np.empty((len(_get_shard_ids(start, stop)), SLOTS_PER_SHARD), "<i4")
        self._read_column("subjects", start, stop, subject_ids)
        return subject_ids.ravel()[: -(-(stop - start) // LANE_COUNT) * LANE_COUNT]

    def read_blocks(self, start: int, stop: int) -> Array:
        """Return the blocks of packed codes of the slots. `start` must be shard-aligned."""
        shard_count = len(_get_shard_ids(start, stop))
        blocks = allocate_blocks(shard_count * SLOTS_PER_SHARD // LANE_COUNT, self._word_count)
        self._read_column(
            "records", start, stop, blocks.reshape(shard_count, SLOTS_PER_SHARD * self._word_count)
        )
        return blocks[: -(-(stop - start) // LANE_COUNT)]

    def write_slots(
        self, slots: Array, new_subject_ids: Array, codes: Array, stored_slot_count: int
    ) -> None:
        """Write the subject ids and packed `codes` of `slots`.

        `stored_slot_count` is the slot count before this call.
        """
        order = np.argsort(slots, kind="stable")
        shard_ids, split_indices = np.unique(slots[order] // SLOTS_PER_SHARD, return_index=True)
        for shard_id, indices in zip(
            shard_ids.tolist(), np.split(order, split_indices[1:]), strict=True
        ):
            start = shard_id * SLOTS_PER_SHARD
            if start < stored_slot_count:
                subject_ids, blocks = (
                    self.read_subject_ids(start, start + SLOTS_PER_SHARD),
                    self.read_blocks(start, start + SLOTS_PER_SHARD),
                )
            else:
                subject_ids, blocks = (
                    np.zeros(SLOTS_PER_SHARD, "<i4"),
                    allocate_blocks(SLOTS_PER_SHARD // LANE_COUNT, self._word_count),
                )
            offsets_in_shard = slots[indices] - start
            subject_ids[offsets_in_shard] = new_subject_ids[indices]
            blocks[offsets_in_shard // LANE_COUNT, :, offsets_in_shard % LANE_COUNT] = codes[
                indices
            ]
            if start < stored_slot_count:
                for column, values in ("subjects", subject_ids), ("records", blocks):
                    with self._connection.blobopen("shards", column, shard_id) as blob:
                        blob.write(values.tobytes())
            else:
                self._connection.execute(
                    "INSERT INTO shards VALUES (?, ?, ?)",
                    [shard_id, subject_ids.tobytes(), blocks.tobytes()],
                )
            self.write_checksums(shard_id, subject_ids, blocks)

    def write_checksums(self, shard_id: int, subject_ids: Array, blocks: Array) -> None:
        checksums = b"".join(
            xxh3_64_digest(array.tobytes(), shard_id) for array in (subject_ids, blocks)
        )
        self._connection.execute("REPLACE INTO shard_sums VALUES (?, ?)", [shard_id, checksums])

    def _read_column(self, column: str, start: int, stop: int, output: Array) -> None:
        """Copy `column` of each shard into a row of `output`, after verifying its checksum."""
        checksums = self.read_checksums(start, stop) if self._has_checksums else None
        shard_ids, offset = _get_shard_ids(start, stop), _CHECKSUM_BYTES * (column == "records")
        rows = self._connection.execute(
            f"SELECT id, {column} FROM shards WHERE id >= ? AND id < ?",
            [shard_ids.start, shard_ids.stop],
        )
        for index, (shard_id, row) in enumerate(zip_longest(shard_ids, rows)):
            if not (
                row
                and row[0] == shard_id
                and isinstance(data := row[1], bytes)
                and len(data) == output[index].nbytes
                and (
                    checksums is None
                    or xxh3_64_digest(data, shard_id) == checksums[index][offset:][:_CHECKSUM_BYTES]
                )
            ):
                raise make_corruption_error(
                    f"shard {shard_ids.start + index} of the search index is missing or invalid"
                )
            output[index] = np.frombuffer(data, output.dtype)


def iterate_shard_slots(slot_count: int, label: str) -> Iterable[range]:
    """Return the slots of each shard below `slot_count`, with a progress bar named `label`."""
    starts = range(0, slot_count, SLOTS_PER_SHARD)
    return track_progress(
        (range(start, min(start + SLOTS_PER_SHARD, slot_count)) for start in starts),
        len(starts),
        label,
    )


def _get_shard_ids(start: int, stop: int) -> range:
    return range(start // SLOTS_PER_SHARD, -(-stop // SLOTS_PER_SHARD))
