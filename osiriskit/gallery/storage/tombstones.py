"""Digests of removed templates, by which a restore or a merge recognizes erased subjects.

A tombstone holds no name. Its `subject_id` is `ERASED_SUBJECT_ID` once its subject has been erased.
Until then it is the id of the subject that the sample was removed from, and the sample may return.
"""

import hashlib
import re
import sqlite3
import struct
from collections.abc import Buffer, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

from xxhash import xxh3_64_digest

from osiriskit.gallery.storage.schema import make_corruption_error

ERASED_SUBJECT_ID = 0
_DIGEST_BYTES = 16
_CHECKSUM_BYTES = 8
# The marker allows a scan for tombstones in a file that SQLite cannot open.
_MARKER = b"\x89del"
_FIELDS = struct.Struct(f"<{len(_MARKER)}s{_DIGEST_BYTES}sI")
_RECORD_BYTES = _FIELDS.size + _CHECKSUM_BYTES


class Tombstone(NamedTuple):
    """The digest of a removed template, and the id of its subject."""

    digest: bytes
    subject_id: int = ERASED_SUBJECT_ID

    @classmethod
    def from_record(cls, record: object) -> Self | None:
        """Parse a stored `record`, or return None if its checksum is wrong."""
        if not (isinstance(record, bytes) and len(record) == _RECORD_BYTES):
            return None
        tombstone = cls(*_FIELDS.unpack_from(record)[1:])
        return tombstone if tombstone.to_record() == record else None

    def to_record(self) -> bytes:
        fields = _FIELDS.pack(_MARKER, *self)
        return fields + xxh3_64_digest(fields)


class TombstoneTable:
    """The tombstones in one transaction. A stored row count reveals missing rows."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_erased_digests(self) -> set[bytes]:
        """Return the digests of the erased subjects' templates, after verifying every row."""
        tombstones = list(self._iterate_rows())
        if len(tombstones) != self._read_row_count() or None in tombstones:
            raise make_corruption_error("table tombstones has a missing or invalid row")
        return _select_erased_digests(tombstones)

    def salvage_erased_digests(self) -> set[bytes]:
        """Return the erased subjects' digests that are intact in a corrupt table."""
        tombstones: list[Tombstone | None] = []
        with suppress(sqlite3.Error, UnicodeDecodeError):
            tombstones.extend(self._iterate_rows())
        return _select_erased_digests(tombstones)

    def insert_tombstones(self, tombstones: Iterable[Tombstone]) -> None:
        cursor = self._connection.executemany(
            "INSERT OR IGNORE INTO tombstones VALUES (?)",
            sorted((tombstone.to_record(),) for tombstone in tombstones),
        )
        self.write_row_count(self._read_row_count() + cursor.rowcount)

    def delete_digests(self, digests: Iterable[bytes]) -> None:
        """Delete the tombstones with these `digests`, whose templates are stored again."""
        if row_count := self._read_row_count():
            prefixes = (_MARKER + digest for digest in digests)
            cursor = self._connection.executemany(
                "DELETE FROM tombstones WHERE record BETWEEN ? AND ?",
                ((prefix, prefix.ljust(_RECORD_BYTES, b"\xff")) for prefix in prefixes),
            )
            self.write_row_count(row_count - cursor.rowcount)

    def mark_subjects_erased(self, subject_ids: Collection[int]) -> None:
        """Extend the erasure of these subjects to their samples that were removed earlier."""
        id_offset = len(_MARKER) + _DIGEST_BYTES + 1
        query = f"SELECT record FROM tombstones WHERE substr(record, {id_offset}, 4) != zeroblob(4)"
        tombstones = [
            tombstone
            for (record,) in self._connection.execute(query)
            if (tombstone := Tombstone.from_record(record)) and tombstone.subject_id in subject_ids
        ]
        self.delete_digests(tombstone.digest for tombstone in tombstones)
        self.insert_tombstones(Tombstone(tombstone.digest) for tombstone in tombstones)

    def write_row_count(self, row_count: int) -> None:
        self._connection.execute(
            "REPLACE INTO tombstone_count VALUES (1, ?, ?)", [row_count, _hash_row_count(row_count)]
        )

    def _read_row_count(self) -> int:
        match self._connection.execute(
            "SELECT row_count, checksum FROM tombstone_count"
        ).fetchall():
            case [(int(row_count), checksum)] if checksum == _hash_row_count(row_count):
                return row_count
        raise make_corruption_error("checksum mismatch in table tombstone_count")

    def _iterate_rows(self) -> Iterator[Tombstone | None]:
        return (
            Tombstone.from_record(record)
            for (record,) in self._connection.execute("SELECT record FROM tombstones")
        )


def compute_digest(planes: Buffer) -> bytes:
    """Return the one-way digest of one template's `planes`."""
    return hashlib.sha256(planes).digest()[:_DIGEST_BYTES]


def scan_erased_digests(file_content: Buffer) -> set[bytes]:
    """Return the erased subjects' digests that are intact in the raw bytes of a gallery file."""
    pattern = re.compile(b"%s.{%d}" % (_MARKER, _RECORD_BYTES - len(_MARKER)), re.DOTALL)
    return _select_erased_digests(map(Tombstone.from_record, pattern.findall(file_content)))


def _select_erased_digests(tombstones: Iterable[Tombstone | None]) -> set[bytes]:
    return {
        tombstone.digest
        for tombstone in tombstones
        if tombstone and tombstone.subject_id == ERASED_SUBJECT_ID
    }


def _hash_row_count(row_count: int) -> bytes:
    return xxh3_64_digest(b"%d" % row_count)
