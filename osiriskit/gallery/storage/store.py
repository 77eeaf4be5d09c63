"""Read and write a gallery's subjects and samples in one transaction, verifying every read."""

import math
import sqlite3
import struct
import time
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_digest

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.errors import NotFoundError
from osiriskit.gallery.storage.schema import make_corruption_error
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD, ShardTable
from osiriskit.gallery.storage.state import Action, GalleryState
from osiriskit.gallery.storage.tombstones import (
    ERASED_SUBJECT_ID,
    Tombstone,
    TombstoneTable,
    compute_digest,
)
from osiriskit.matching.packed_codes import count_code_words, pack_unrotated_codes
from osiriskit.normalization.metadata import NO_METADATA

SIDES_BY_PREFIX = {b"L": "L", b"R": "R", b"-": ""}
# A sample's date in Unix seconds (0: unknown), its quality (NaN: not measured), and the checksum
# of its planes. A checksum of these, the subject and the label follows.
_DETAILS_STRUCT = struct.Struct("<qf8s")
_SUBJECT_FORMAT = b"%d %d %s"
_ERASED_DETAILS_RECORD = bytes(_DETAILS_STRUCT.size + 8)
DETAILS_DTYPE = np.dtype(
    [("date", "<i8"), ("quality", "<f4"), ("planes", "V8"), ("checksum", "V8")]
)
"""The dtype of a record of the `details` table, with its checksum."""
FIRST_SAMPLE_ID = 1
"""The id of the sample in slot 0."""
_EMPTY_SLOT_BATCH_SIZE = 16 * SLOTS_PER_SHARD
_MAX_SQL_VARIABLE_COUNT = 32766
_SAMPLE_COLUMNS = (
    ("samples", "label"),
    ("templates", "planes"),
    ("details", "sealed"),
    ("metadata", "record"),
)


class Entry(NamedTuple):
    """One sample of a gallery.

    Attributes
    ----------
    subject : str
    eye : {"L", "R", ""}
    sample : str
        The name of the file that was enrolled, or empty for another kind of source.
    """

    subject: str
    eye: str
    sample: str


class SampleRow(NamedTuple):
    """The stored values of a sample, without its template."""

    slot: int
    subject_id: int
    subject_name: bytes
    label: bytes
    details: bytes

    @property
    def entry(self) -> Entry:
        return Entry(
            _decode_name(self.subject_name),
            SIDES_BY_PREFIX[self.label[:1]],
            _decode_text(self.label[1:]),
        )

    def pack_details_record(self) -> bytes:
        content = (
            _SUBJECT_FORMAT % (self.subject_id, len(self.subject_name), self.subject_name)
            + self.label
            + self.details
        )
        return self.details + xxh3_64_digest(content, self.slot)


class NewSample(NamedTuple):
    """A sample to store. `subject_row` is any row of its subject, and `date=None` means now."""

    subject_row: SampleRow
    entry: Entry
    planes: bytes
    date: int | None
    quality: int | None
    metadata: bytes = NO_METADATA


class Store:
    """A gallery of the current format. `version` changes whenever the content does."""

    def __init__(self, connection: sqlite3.Connection, scheme: Scheme, state: GalleryState) -> None:
        self.connection, self.scheme, self.state = connection, scheme, state
        self.tombstones = TombstoneTable(connection)
        self.version: object = state.token

    def __len__(self) -> int:
        return int(self.state.slot_count - self.state.empty_slot_count)

    @property
    def shards(self) -> ShardTable:
        return ShardTable(self.connection, self.scheme)

    @cached_property
    def erased_digests(self) -> set[bytes]:
        """The digests of the erased subjects' templates, as of the first access."""
        return self.tombstones.read_erased_digests()

    def find_erased_templates(self, planes: Array) -> Array:
        """Return, for each of the stacked `planes`, whether it was an erased subject's template."""
        if not (digests := self.erased_digests):
            return np.zeros(len(planes), bool)
        return np.array(
            [compute_digest(template.tobytes()) in digests for template in planes], bool
        )

    def iterate_subjects(
        self, after_id: int = 0, condition: str = "1"
    ) -> Iterator[tuple[str, int]]:
        """Yield the name and id of each subject after `after_id` that meets the SQL `condition`."""
        query = f"SELECT name, id FROM subjects WHERE id > ? AND {condition}"
        for name, subject_id in self.connection.execute(query, [after_id]):
            if not (isinstance(name, bytes) and name):
                raise make_corruption_error(
                    f"the name of subject {subject_id} is empty or not a blob"
                )
            if name[0]:
                yield _decode_name(name), subject_id

    def find_subject_ids(self, subjects: Collection[str]) -> dict[int, str]:
        """Return the name of each id that one of `subjects` has.

        A name can be stored in any Unicode normal form, and then under several ids.
        """
        names_by_id: dict[int, str] = {}
        for batch in batched(map(_encode_text, subjects), _MAX_SQL_VARIABLE_COUNT, strict=False):
            names_by_id |= {
                subject_id: _decode_name(name)
                for subject_id, name in self.connection.execute(
                    f"SELECT id, name FROM subjects WHERE name IN ({','.join('?' * len(batch))})",
                    batch,
                )
            }
        if len(names_by_id) < len(subjects) or not all(map(str.isascii, subjects)):
            non_ascii_subjects = self.iterate_subjects(
                condition="length(CAST(name AS TEXT)) < length(name)"
            )
            requested_names = set(subjects)
            names_by_id |= {
                subject_id: name
                for name, subject_id in non_ascii_subjects
                if name in requested_names
            }
        return names_by_id

    def read_rows_by_subject_id(self, subject_id: int) -> list[SampleRow]:
        """Return a subject's rows from SQLite's index, which cannot reveal missing rows."""
        rows = list(self._iterate_rows("WHERE subject = ?", subject_id))
        if any(row and row.subject_id != subject_id for row in rows):
            raise make_corruption_error(
                f"the index returned a wrong sample for subject {subject_id}"
            )
        return [row for row in rows if row]

    def read_rows_by_subject_name(self, subject: str) -> list[SampleRow]:
        """Return every sample of `subject`, or raise `NotFoundError`."""
        if not (names_by_id := self.find_subject_ids([subject])):
            raise make_missing_subject_error(subject)
        return self.read_subject_rows(names_by_id)

    def read_subject_rows(self, names_by_id: Mapping[int, str]) -> list[SampleRow]:
        """Return every sample of the subjects that `find_subject_ids` found, in one index scan."""
        subject_ids = self.shards.read_subject_ids(0, self.state.slot_count)
        rows = []
        for slot in np.flatnonzero(np.isin(subject_ids, list(names_by_id))).tolist():
            if not (row := self.read_row(slot)) or row.entry.subject != names_by_id.get(
                row.subject_id
            ):
                raise make_corruption_error(
                    f"sample {slot + FIRST_SAMPLE_ID} does not belong to its indexed subject"
                )
            rows.append(row)
        if missing_ids := names_by_id.keys() - {row.subject_id for row in rows}:
            raise make_corruption_error(f"subject {min(missing_ids)} has no samples")
        return rows

    def read_row(self, slot: int) -> SampleRow | None:
        """Return the sample in `slot`, or None if it was removed."""
        rows = list(self._iterate_rows("WHERE slot = ?", slot))
        if len(rows) != 1 or (rows[0] and rows[0].slot != slot):
            raise make_corruption_error(f"the row of sample {slot + FIRST_SAMPLE_ID} is missing")
        return rows[0]

    def read_rows(self, slots: range) -> list[SampleRow]:
        """Return the samples in `slots` that have not been removed."""
        rows = list(self._iterate_rows("WHERE slot >= ? AND slot < ?", slots.start, slots.stop))
        if len(rows) != len(slots) or any(
            row and row.slot != slot for slot, row in zip(slots, rows, strict=True)
        ):
            raise make_corruption_error(
                f"a sample's row is missing in slots {slots.start} to {slots.stop - 1}"
            )
        return [row for row in rows if row]

    def read_planes(self, slots: Sequence[int]) -> Array:
        """Return the stacked planes in `slots`, which must not be empty slots."""
        expected_size, blobs = math.prod(self.scheme.planes_shape), []
        for slot in slots:
            planes = self._read_planes_blob(slot)
            if not (isinstance(planes, bytes) and len(planes) == expected_size):
                raise make_corruption_error(
                    f"the template of sample {slot + FIRST_SAMPLE_ID} is invalid"
                )
            blobs.append(planes)
        return self._stack_planes(blobs)

    def verify_erased_slots(self, slots: Iterable[int]) -> None:
        """Raise `DamagedError` if the template in one of the empty `slots` is not zeroed."""
        for slot in slots:
            if self.connection.execute(
                "SELECT 1 FROM templates WHERE slot = ? AND planes != zeroblob(length(planes))",
                [slot],
            ).fetchone():
                raise make_corruption_error(f"erased sample {slot + FIRST_SAMPLE_ID} is not zeroed")

    def read_index_version(self, start: int, stop: int) -> object:
        """Return a value that changes whenever the index of slots `start` to `stop` does."""
        return stop, self.shards.read_checksums(start, stop)

    def concatenate_column(
        self, column: str, table: str, condition: str, separator: str = "x'00'"
    ) -> bytes:
        """Return the unverified values of an SQL expression as one blob."""
        query = f"SELECT CAST(group_concat({column}, {separator}) AS BLOB) FROM {table}"
        return self.connection.execute(f"{query} WHERE {condition}").fetchone()[0] or b""

    def read_details(
        self,
        slot_range: range,
        slots: Array,
        serialized_subjects: Iterable[bytes],
        labels: list[bytes],
    ) -> Array | None:
        """Return the `DETAILS_DTYPE` records of `slots`, or None if a checksum is wrong."""
        condition = f"slot >= {slot_range.start} AND slot < {slot_range.stop}"
        data = self.concatenate_column("sealed", "details", condition, "''")
        if len(data) != len(slot_range) * DETAILS_DTYPE.itemsize:
            return None
        records = np.frombuffer(data, DETAILS_DTYPE)[slots - slot_range.start]
        fields = records.view([("", f"V{_DETAILS_STRUCT.size}"), ("", "V8")])["f0"].tolist()
        contents = map(b"".join, zip(serialized_subjects, labels, fields, strict=True))
        checksums = b"".join(map(xxh3_64_digest, contents, slots.tolist(), strict=True))
        return records if checksums == records["checksum"].tobytes() else None

    def read_metadata(self, slots: Sequence[int]) -> list[bytes]:
        """Return the serialized template metadata of samples that have not been removed."""
        metadata_list = []
        for slot in slots:
            (record,) = self.connection.execute(
                "SELECT record FROM metadata WHERE slot = ?", [slot]
            ).fetchone() or (None,)
            metadata = record[: len(NO_METADATA)] if isinstance(record, bytes) else NO_METADATA
            if record != _pack_metadata(slot, metadata):
                raise make_corruption_error(
                    f"the metadata of sample {slot + FIRST_SAMPLE_ID} is invalid"
                )
            metadata_list.append(metadata)
        return metadata_list

    def insert_metadata(self, metadata_by_slot: Iterable[tuple[int, bytes | None]]) -> None:
        """Insert the metadata of new slots, in ascending order. None marks an empty slot."""
        self.connection.executemany(
            "INSERT INTO metadata VALUES (?, ?)",
            ((slot, _pack_metadata(slot, metadata)) for slot, metadata in metadata_by_slot),
        )

    def add_subject(self, subject: str) -> SampleRow:
        """Insert `subject`, and return a row to use as `NewSample.subject_row`."""
        cursor = self.connection.execute(
            "INSERT INTO subjects VALUES (NULL, ?)", [_encode_text(subject)]
        )
        return SampleRow(-1, cursor.lastrowid or 0, _encode_text(subject), b"", b"")

    def append_samples(self, samples: Sequence[NewSample | None], action: Action) -> None:
        """Store `samples` in the next slots. None leaves a slot empty, so its id is never used."""
        now = int(time.time())
        slots = range(self.state.slot_count, self.state.slot_count + len(samples))
        samples_by_slot = {
            slot: sample for slot, sample in zip(slots, samples, strict=True) if sample
        }
        rows: dict[int, SampleRow | None] = dict.fromkeys(slots)
        for slot, (subject_row, entry, planes, date, quality, _) in samples_by_slot.items():
            rows[slot] = SampleRow(
                slot,
                subject_row.subject_id,
                subject_row.subject_name,
                _encode_label(entry),
                pack_details(slot, planes, now if date is None else date, quality),
            )
        labels = [
            (slot, row.subject_id, row.label) if row else (slot, 0, b"\0")
            for slot, row in rows.items()
        ]
        templates = [(slot, sample.planes) for slot, sample in samples_by_slot.items()]
        self.connection.executemany("INSERT INTO samples VALUES (?, ?, ?)", labels)
        self.connection.executemany("INSERT INTO templates VALUES (?, ?)", templates)
        self.insert_details(rows)
        self.insert_metadata(
            (slot, sample.metadata if sample else None)
            for slot, sample in zip(slots, samples, strict=True)
        )
        self.tombstones.delete_digests(compute_digest(planes) for _, planes in templates)
        subject_ids = np.array([subject_id for _, subject_id, _ in labels])
        codes = np.zeros((len(slots), count_code_words(self.scheme)), np.uint64)
        codes[subject_ids > 0] = pack_unrotated_codes(
            self.scheme, self._stack_planes(planes for _, planes in templates)
        )
        self.shards.write_slots(np.array(slots), subject_ids, codes, slots.start)
        self.state.slot_count = slots.stop
        self.state.empty_slot_count += len(slots) - len(samples_by_slot)
        self.version = object()  # the transaction may still be rolled back
        self.state.log_change(action, len(samples_by_slot))

    def append_empty_slots(self, slot_count: int, action: Action) -> None:
        """Append empty slots until there are `slot_count` slots."""
        while (missing_count := slot_count - self.state.slot_count) > 0:
            self.append_samples([None] * min(missing_count, _EMPTY_SLOT_BATCH_SIZE), action)

    def insert_details(self, rows: Mapping[int, SampleRow | None]) -> None:
        """Insert the details of new slots, in ascending order. None marks an empty slot."""
        self.connection.executemany(
            "INSERT INTO details VALUES (?, ?)",
            (
                (slot, row.pack_details_record() if row else _ERASED_DETAILS_RECORD)
                for slot, row in rows.items()
            ),
        )

    def correct_side(self, row: SampleRow, eye: str) -> None:
        row = row._replace(label=_encode_label(row.entry._replace(eye=eye)))
        self._overwrite_blob("samples", "label", row.slot, row.label)
        self._overwrite_blob("details", "sealed", row.slot, row.pack_details_record())
        self.state.log_change("correct side", 1)

    def erase_samples(self, rows: Sequence[SampleRow]) -> None:
        """Zero all data of `rows`, and the name of each subject that has no other sample.

        A tombstone is inserted for each template.
        """
        digests = []
        for row in rows:
            with self.connection.blobopen("templates", "planes", row.slot) as blob:
                digests.append(compute_digest(blob.read()))  # unverified: it may be corrupt
            for table, column in _SAMPLE_COLUMNS:
                self._overwrite_blob(table, column, row.slot)
        zero_codes = np.zeros((len(rows), count_code_words(self.scheme)), np.uint64)
        self.shards.write_slots(
            np.array([row.slot for row in rows]),
            zero_codes[:, 0],
            zero_codes,
            self.state.slot_count,
        )
        remaining_ids = self.shards.read_subject_ids(0, self.state.slot_count)
        subject_ids = np.unique([row.subject_id for row in rows])
        erased_ids = set(subject_ids[~np.isin(subject_ids, remaining_ids)].tolist())
        for subject_id in erased_ids:
            self.erase_name(subject_id)
        self.tombstones.mark_subjects_erased(erased_ids)
        self.tombstones.insert_tombstones(
            Tombstone(digest, ERASED_SUBJECT_ID if row.subject_id in erased_ids else row.subject_id)
            for digest, row in zip(digests, rows, strict=True)
        )
        self.state.empty_slot_count += len(rows)

    def erase_name(self, subject_id: int) -> None:
        self._overwrite_blob("subjects", "name", subject_id)

    def _stack_planes(self, planes: Iterable[bytes]) -> Array:
        return np.frombuffer(b"".join(planes), np.uint8).reshape(-1, *self.scheme.planes_shape)

    def _overwrite_blob(
        self, table: str, column: str, row_id: int, data: bytes | None = None
    ) -> None:
        """Overwrite a blob in place with `data`, by default with zeros."""
        with self.connection.blobopen(table, column, row_id) as blob:
            blob.write(data or bytes(len(blob)))

    def _read_planes_blob(self, slot: int) -> object:
        """Return the stored value, or None if it is missing or its checksum is wrong."""
        query = (
            "SELECT planes, (SELECT sealed FROM details WHERE slot = ?1)"
            " FROM templates WHERE slot = ?1"
        )
        planes, record = self.connection.execute(query, [slot]).fetchone() or (None, None)
        if not (isinstance(planes, bytes) and isinstance(record, bytes)):
            return None
        return (
            planes if record[: _DETAILS_STRUCT.size][-8:] == xxh3_64_digest(planes, slot) else None
        )

    def _iterate_rows(self, clause: str, *parameters: int) -> Iterator[SampleRow | None]:
        query = (
            "SELECT slot, subject, ifnull(name, x''), label, sealed FROM samples"
            " LEFT JOIN subjects ON id = subject LEFT JOIN details USING (slot)"
        )
        for slot, subject_id, name, label, details_record in self.connection.execute(
            f"{query} {clause}", parameters
        ):
            if not (
                type(name) is type(label) is type(details_record) is bytes
                and type(subject_id) is int
            ):
                raise make_corruption_error(
                    f"sample {slot + FIRST_SAMPLE_ID} has a value of the wrong type"
                )
            row = SampleRow(slot, subject_id, name, label, details_record[: _DETAILS_STRUCT.size])
            if label[:1] in SIDES_BY_PREFIX and row.pack_details_record() == details_record:
                yield row
            elif not any(label) and not any(details_record):
                yield None
            else:
                raise make_corruption_error(
                    f"the labels of sample {slot + FIRST_SAMPLE_ID} are invalid"
                )


def find_equal_templates(
    connection: sqlite3.Connection, planes_by_slot: Mapping[int, bytes]
) -> set[int]:
    """Return the slots that hold these planes. No other table need be intact."""
    return {
        slot
        for slot, planes in planes_by_slot.items()
        if connection.execute(
            "SELECT 1 FROM templates WHERE slot = ? AND planes = ?", [slot, planes]
        ).fetchone()
    }


def make_missing_subject_error(subject: str) -> NotFoundError:
    return NotFoundError(f"the gallery has no subject '{subject}'")


def pack_details(slot: int, planes: bytes, date: int, quality: int | None) -> bytes:
    return _DETAILS_STRUCT.pack(
        date, math.nan if quality is None else quality, xxh3_64_digest(planes, slot)
    )


def _pack_metadata(slot: int, metadata: bytes | None) -> bytes:
    """Return the record of the `metadata` table, which is all zeros if `metadata` is None."""
    return NO_METADATA + bytes(8) if metadata is None else metadata + xxh3_64_digest(metadata, slot)


def serialize_subjects(subject_ids: Sequence[int], names: Sequence[bytes]) -> list[bytes]:
    """Return, for each subject, the prefix of the bytes that its samples' checksums cover."""
    return list(map(_SUBJECT_FORMAT.__mod__, zip(subject_ids, map(len, names), names, strict=True)))


def _encode_label(entry: Entry) -> bytes:
    return _encode_text((entry.eye or "-") + entry.sample)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode_text(blob: bytes) -> str:
    return blob.decode(errors="surrogateescape")


def _decode_name(blob: bytes) -> str:
    return unicodedata.normalize("NFC", _decode_text(blob))
