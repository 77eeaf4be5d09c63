"""A gallery's profile, counts and change log, each with a checksum."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64_digest

from osiriskit.gallery.storage import schema
from osiriskit.gallery.storage.schema import (
    CURRENT_TOKEN_PREFIX,
    NO_TOKEN,
    PREVIOUS_TOKEN_PREFIX,
    TOKEN_BYTES,
    make_corruption_error,
)
from osiriskit.gallery.storage.tombstones import TombstoneTable

_MIN_BYTES_PER_SLOT = 16
Action = Literal[
    "create", "migrate", "enroll", "correct side", "remove", "merge", "restore", "reencode"
]


class Change(NamedTuple):
    """One entry of a gallery's change log.

    Attributes
    ----------
    time : datetime
        In UTC.
    action : str
        One of create, migrate, enroll, correct side, remove, merge, restore and reencode.
    samples : int
        The number of affected samples.
    """

    time: datetime
    action: Action
    samples: int


class GalleryState:
    """The state that one transaction reads. Each sample has a slot, which is never reused.

    `pending_erasure_hashes` holds a two-byte hash of each removed name that may still be in the
    WAL. That distinguishes a repeated removal from a mistyped name, and is too short to reveal the
    name.
    """

    token: bytes
    event_count: int
    pending_erasure_hashes: bytes
    profile_checksum: bytes

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self.format_version = connection, schema.read_format_version(connection)
        schema.validate_tables(connection, self.format_version)
        self.slot_count, self.empty_slot_count, self.wal_purge_pending = self._read_single_row(
            "counts", int, int, int
        )
        self._read_state_row()
        page_count, page_size = (
            connection.execute(f"PRAGMA page_{quantity}").fetchone()[0]
            for quantity in ("count", "size")
        )
        max_slot_count = page_count * page_size // _MIN_BYTES_PER_SLOT
        if not 0 <= self.empty_slot_count <= self.slot_count <= max_slot_count:
            raise make_corruption_error(f"the counts {self.counts} are out of range")
        self._next_token = os.urandom(TOKEN_BYTES)
        self._logged_events: dict[Action, tuple[int, int]] = {}

    @property
    def counts(self) -> tuple[int, int, int]:
        """The row of the `counts` table."""
        return self.slot_count, self.empty_slot_count, self.wal_purge_pending

    def read_profile_json(self) -> str:
        (profile_json,) = self._read_single_row("settings", str)
        if self.profile_checksum != compute_checksum(profile_json):
            raise make_corruption_error("checksum mismatch in the stored profile")
        return str(profile_json)

    def read_log_position(self, event_id: int | None = None) -> tuple[int, object]:
        """Return `event_id`, by default the last event's, and that event's random token.

        Two files return the same value only if their histories are equal up to that event.
        """
        event_id = self.event_count if event_id is None else event_id
        return event_id, self.read_event_token(event_id)

    def read_event_token(self, event_id: int) -> bytes | None:
        """Return the random token of a logged event, or None if there is no such event."""
        row = self._connection.execute("SELECT token FROM log WHERE id = ?", [event_id]).fetchone()
        return row[0] if row and isinstance(row[0], bytes) else None

    def log_change(self, action: Action, sample_count: int) -> None:
        """Log a change, in one entry for each `action` of a transaction. It holds no names."""
        event_id, previous_count = self._logged_events.get(action, (self.event_count + 1, 0))
        self._logged_events[action] = event_id, previous_count + sample_count
        self.event_count = max(self.event_count, event_id)
        event = event_id, int(time.time()), action, previous_count + sample_count, self._next_token
        self._connection.execute(
            "REPLACE INTO log VALUES (?, ?, ?, ?, ?, ?)", [*event, compute_checksum(*event)]
        )
        self.write_state()

    def iterate_changes(self) -> Iterator[Change]:
        """Yield the verified entries of the change log, oldest first."""
        event_id = 0
        for event_id, (*event, checksum) in enumerate(
            self._connection.execute("SELECT * FROM log"), 1
        ):
            if event[0] != event_id or checksum != compute_checksum(*event):
                raise make_corruption_error(
                    f"entry {event_id} of the change log is missing or invalid"
                )
            yield Change(datetime.fromtimestamp(event[1], UTC), event[2], event[3])
        if event_id != self.event_count:
            raise make_corruption_error(
                f"the change log has {event_id} entries, expected {self.event_count}"
            )

    def write_state(self) -> None:
        fields = (
            CURRENT_TOKEN_PREFIX + self._next_token + PREVIOUS_TOKEN_PREFIX + self.token,
            self.event_count,
            self.pending_erasure_hashes,
            self.profile_checksum,
        )
        self._connection.execute(
            "UPDATE counts SET slots = ?, removed = ?, unflushed = ?", self.counts
        )
        self._connection.execute(
            "UPDATE state SET token = ?, events = ?, erasing = ?, profile_sum = ?, checksum = ?",
            [*fields, compute_checksum(*self.counts, *fields)],
        )

    def _read_state_row(self) -> None:
        *fields, checksum = self._read_single_row("state", bytes, int, bytes, bytes, bytes)
        if checksum != compute_checksum(*self.counts, *fields):
            raise make_corruption_error("checksum mismatch in the tables counts and state")
        prefixed_tokens, self.event_count, self.pending_erasure_hashes, self.profile_checksum = (
            fields
        )
        self.token = prefixed_tokens[len(CURRENT_TOKEN_PREFIX) :][:TOKEN_BYTES]

    def _read_single_row(self, table: str, *column_types: type) -> tuple[Any, ...]:
        """Return the only row of `table`, whose values must have `column_types`."""
        rows = self._connection.execute(f"SELECT * FROM {table}").fetchmany(2)
        if len(rows) != 1 or tuple(map(type, rows[0])) != column_types:
            raise make_corruption_error(f"table {table} must have one row of the expected types")
        return tuple(rows[0])


def initialize_gallery(connection: sqlite3.Connection, profile: str) -> None:
    """Fill an empty database with the tables of a new gallery."""
    for version in schema.TABLE_DEFINITIONS_BY_FORMAT:
        schema.create_tables(connection, version)
    connection.execute("INSERT INTO counts VALUES (0, 0, 0)")
    connection.execute("INSERT INTO settings VALUES (?)", [profile])
    insert_state_row(connection, (0, 0, 0), profile)
    TombstoneTable(connection).write_row_count(0)
    GalleryState(connection).log_change("create", 0)


def insert_state_row(
    connection: sqlite3.Connection, counts: Iterable[int], profile_json: str
) -> None:
    """Add the row of the `state` table, for a gallery whose log is empty."""
    fields = CURRENT_TOKEN_PREFIX + NO_TOKEN, 0, b"", compute_checksum(profile_json)
    connection.execute(
        "INSERT INTO state VALUES (?, ?, ?, ?, ?)", [*fields, compute_checksum(*counts, *fields)]
    )


def read_file_token(connection: sqlite3.Connection) -> bytes:
    """Return the last transaction's token, without verifying any checksum."""
    (prefixed_tokens,) = connection.execute("SELECT token FROM state").fetchone()
    return bytes(prefixed_tokens[len(CURRENT_TOKEN_PREFIX) :][:TOKEN_BYTES])


def compute_checksum(*values: object) -> bytes:
    parts = (
        value if isinstance(value, bytes) else str(value).encode(errors="replace")
        for value in values
    )
    return xxh3_64_digest(b"".join(b"%d:%s" % (len(part), part) for part in parts))
