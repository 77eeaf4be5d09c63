"""Readers of gallery formats 1 and 2, and the migration to the current format.

Format 2 has no tombstones, and holds template metadata in mask columns. Format 1 also lacks
checksums, dates, qualities, tokens and the change log. The readers override the methods of `Store`
and `GalleryState` that read those tables.
"""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import override

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.legacy_metadata import derive_metadata
from osiriskit.encoding.scheme import Scheme
from osiriskit.errors import DamagedError
from osiriskit.gallery.storage import schema
from osiriskit.gallery.storage.integrity import read_verified_shard
from osiriskit.gallery.storage.schema import (
    CURRENT_TOKEN_PREFIX,
    FORMAT_VERSION,
    NO_TOKEN,
    PREVIOUS_TOKEN_PREFIX,
    make_corruption_error,
)
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD, ShardTable, iterate_shard_slots
from osiriskit.gallery.storage.state import Change, GalleryState, insert_state_row, read_file_token
from osiriskit.gallery.storage.store import (
    DETAILS_DTYPE,
    FIRST_SAMPLE_ID,
    SIDES_BY_PREFIX,
    SampleRow,
    Store,
    pack_details,
)
from osiriskit.gallery.storage.tombstones import TombstoneTable
from osiriskit.normalization.metadata import NO_METADATA
from osiriskit.profile import Profile

# The user version and application id in SQLite's header, which substitute for a token.
_FORMAT_1_HEADER = b"\0\0\0\1\0\0\0\0IRIS"
GALLERY_WAL_MARKERS = CURRENT_TOKEN_PREFIX, _FORMAT_1_HEADER
"""Every WAL of a gallery contains one of these."""
_UNKNOWN_DETAILS = pack_details(0, b"", date=0, quality=None)
_COMPARED_TEMPLATE_COUNT = 1000


class _Format2Store(Store):
    @cached_property
    @override
    def erased_digests(self) -> set[bytes]:
        return set()

    @override
    def read_metadata(self, slots: Sequence[int]) -> list[bytes]:
        return list(map(bytes, derive_metadata(self.scheme, self.read_planes(slots))))


class _Format1State(GalleryState):
    token = NO_TOKEN
    event_count = 0
    pending_erasure_hashes = profile_checksum = b""

    @override
    def read_profile_json(self) -> str:
        return str(self._read_single_row("settings", str)[0])

    @override
    def read_event_token(self, event_id: int) -> None:
        return None

    @override
    def iterate_changes(self) -> Iterator[Change]:
        return iter(())

    @override
    def _read_state_row(self) -> None:
        """Keep the class's defaults, since format 1 has no `state` table."""


class _Format1Store(_Format2Store):
    @property
    @override
    def shards(self) -> ShardTable:
        return ShardTable(self.connection, self.scheme, has_checksums=False)

    @override
    def read_index_version(self, start: int, stop: int) -> object:
        return self.version

    @override
    def read_details(
        self,
        slot_range: range,
        slots: Array,
        serialized_subjects: Iterable[bytes],
        labels: list[bytes],
    ) -> Array:
        return np.frombuffer(
            _UNKNOWN_DETAILS.ljust(DETAILS_DTYPE.itemsize) * len(slots), DETAILS_DTYPE
        )

    @override
    def _read_planes_blob(self, slot: int) -> object:
        row = self.connection.execute(
            "SELECT planes FROM templates WHERE slot = ?", [slot]
        ).fetchone()
        return row and row[0]

    @override
    def _iterate_rows(self, clause: str, *parameters: int) -> Iterator[SampleRow | None]:
        query = (
            "SELECT slot, subject, ifnull(name, x''), label"
            " FROM samples LEFT JOIN subjects ON id = subject"
        )
        for slot, subject_id, name, label in self.connection.execute(
            f"{query} {clause}", parameters
        ):
            if not (type(name) is type(label) is bytes and type(subject_id) is int):
                raise make_corruption_error(
                    f"sample {slot + FIRST_SAMPLE_ID} has a value of the wrong type"
                )
            if label[:1] in SIDES_BY_PREFIX and name[:1] > b"\0":
                yield SampleRow(slot, subject_id, name, label, _UNKNOWN_DETAILS)
            elif not any(label) and not any(name):
                yield None
            else:
                raise make_corruption_error(
                    f"the labels of sample {slot + FIRST_SAMPLE_ID} are invalid"
                )


def open_state(connection: sqlite3.Connection) -> GalleryState:
    """Return the state of a gallery of any format."""
    return (_Format1State if schema.read_format_version(connection) == 1 else GalleryState)(
        connection
    )


def open_store(
    connection: sqlite3.Connection, scheme: Scheme | None = None, file_signature: object = None
) -> Store:
    """Return the store of a gallery of any format. The store of a legacy format is read-only.

    `scheme` defaults to the stored profile's. `file_signature` changes whenever the file does, and
    substitutes for the token that format 1 lacks.
    """
    state = open_state(connection)
    scheme = scheme or Profile.from_json(state.read_profile_json()).scheme
    if state.format_version > 1:
        return (Store if state.format_version > 2 else _Format2Store)(connection, scheme, state)
    store = _Format1Store(connection, scheme, state)
    store.version = state.slot_count, state.empty_slot_count, file_signature
    return store


def read_wal_markers(connection: sqlite3.Connection) -> list[bytes]:
    """Return byte strings of which every WAL of this file contains at least one."""
    token = NO_TOKEN if schema.read_format_version(connection) == 1 else read_file_token(connection)
    return [CURRENT_TOKEN_PREFIX + token, PREVIOUS_TOKEN_PREFIX + token] + [_FORMAT_1_HEADER] * (
        token == NO_TOKEN
    )


def is_format_1_ancestor(backup: sqlite3.Connection, gallery: sqlite3.Connection) -> bool:
    """Return whether `gallery` holds the last templates of `backup`, except any that it erased.

    A backup of format 1 has no change log that identifies its gallery.
    """
    query = "SELECT slot, planes FROM templates WHERE slot <= ? ORDER BY slot DESC LIMIT ?"
    expected = dict(backup.execute(query, [math.inf, _COMPARED_TEMPLATE_COUNT]))
    actual = dict(gallery.execute(query, [max(expected, default=0), _COMPARED_TEMPLATE_COUNT]))
    expected = {slot: planes for slot, planes in expected.items() if any(planes)}
    comparisons = [
        actual.get(slot) == planes
        for slot, planes in expected.items()
        if slot not in actual or any(actual[slot])
    ]
    return all(comparisons) and (bool(comparisons) or not expected)


def migrate_store(old_store: Store) -> Store:
    """Convert a gallery to the current format, inside the caller's write transaction."""
    if old_store.state.format_version == FORMAT_VERSION:
        return old_store
    connection = old_store.connection
    if old_store.state.format_version == 1:
        _add_checksums(old_store)
    schema.create_tables(connection, 3)
    TombstoneTable(connection).write_row_count(0)
    store = open_store(connection, old_store.scheme)
    for slots in iterate_shard_slots(old_store.state.slot_count, "Migrating"):
        subject_ids = store.shards.read_subject_ids(slots.start, slots.stop)
        used_slots = (slots.start + np.flatnonzero(subject_ids)).tolist()
        metadata_by_slot = dict(
            zip(used_slots, _salvage_metadata(old_store, used_slots), strict=True)
        )
        store.insert_metadata((slot, metadata_by_slot.get(slot)) for slot in slots)
    store.state.log_change("migrate", len(store))
    store.version = object()  # the transaction may yet be rolled back
    return store


def _salvage_metadata(old_store: Store, slots: list[int]) -> list[bytes]:
    """Return the metadata of `slots`. A corrupt template gets none, so it can still be removed."""
    with suppress(DamagedError):
        return old_store.read_metadata(slots)
    if len(slots) == 1:
        return [NO_METADATA]
    return [_salvage_metadata(old_store, [slot])[0] for slot in slots]


def _add_checksums(old_store: Store) -> None:
    """Add the checksums, and merge the subjects whose names are equal after NFC normalization.

    Each shard is verified first, so that no checksum is computed over corrupt data.
    """
    state = old_store.state
    ids_by_name: dict[str, int] = {}
    merged_ids = {
        subject_id: canonical_id
        for name, subject_id in old_store.iterate_subjects()
        if (canonical_id := ids_by_name.setdefault(name, subject_id)) != subject_id
    }
    schema.create_tables(old_store.connection, 2)
    insert_state_row(old_store.connection, state.counts, state.read_profile_json())
    store = open_store(old_store.connection, old_store.scheme)
    for slots in iterate_shard_slots(state.slot_count, "Adding checksums"):
        _add_shard_checksums(old_store, store, slots, merged_ids)
    for subject_id in merged_ids:
        store.erase_name(subject_id)


def _add_shard_checksums(
    old_store: Store, new_store: Store, slots: range, merged_ids: dict[int, int]
) -> None:
    """Add the checksums of the shard of `slots`, and replace the subject ids in `merged_ids`."""
    rows, stacked_planes, subject_ids, blocks = read_verified_shard(old_store, slots)
    connection, shard_id = new_store.connection, slots.start // SLOTS_PER_SHARD
    rows_by_slot: dict[int, SampleRow | None] = dict.fromkeys(slots)
    for row, planes in zip(rows, stacked_planes, strict=True):
        if canonical_id := merged_ids.get(row.subject_id):
            # The smaller id takes no more bytes, so the row stays on its page.
            connection.execute(
                "UPDATE samples SET subject = ? WHERE slot = ?", [canonical_id, row.slot]
            )
            (name,) = connection.execute(
                "SELECT name FROM subjects WHERE id = ?", [canonical_id]
            ).fetchone()
            row = row._replace(subject_id=canonical_id, subject_name=name)
            subject_ids[row.slot - slots.start] = canonical_id
        rows_by_slot[row.slot] = row._replace(
            details=pack_details(row.slot, planes.tobytes(), date=0, quality=None)
        )
    new_store.insert_details(rows_by_slot)
    if any(row.subject_id in merged_ids for row in rows):
        with connection.blobopen("shards", "subjects", shard_id) as blob:
            blob.write(subject_ids.tobytes())
    new_store.shards.write_checksums(shard_id, subject_ids, blocks)
