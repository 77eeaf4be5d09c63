"""Read a range of a gallery's samples as columns."""

import time
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.gallery.storage.store import (
    DETAILS_DTYPE,
    FIRST_SAMPLE_ID,
    SIDES_BY_PREFIX,
    Entry,
    SampleRow,
    Store,
    serialize_subjects,
)
from osiriskit.io.text.columns import Column
from osiriskit.normalization.metadata import TemplateMetadata

SAMPLE_COLUMN_NAMES = [*Entry._fields, "id", "date", "quality"]
_SIDE_INDEX_BY_BYTE = np.array([b"".join(SIDES_BY_PREFIX).find(byte) for byte in range(256)])
# A range query is faster than a list of ids until it reads this many rows for each requested one.
_MAX_ID_RANGE_RATIO = 4


class Record(Entry):
    """A stored sample. It unpacks and compares as its `Entry`: subject, eye and sample.

    Attributes
    ----------
    id : int
        It is constant, and is never reused within the gallery.
    date : datetime or None
        The time of enrollment, in UTC. Format 1 does not store it.
    quality : int or None
        The image's score from 0 to 100, if it was measured.
    """

    id: int
    date: datetime | None
    quality: int | None

    def __repr__(self) -> str:
        values = (f"{name}={getattr(self, name, None)!r}" for name in SAMPLE_COLUMN_NAMES)
        return f"Record({', '.join(values)})"


@dataclass(frozen=True, eq=False)
class Page:
    """A batch of samples, as columns. `details` has the dtype `DETAILS_DTYPE`."""

    subjects: Column[str]
    eyes: Column[str]
    samples: list[str]
    slots: Array
    details: Array
    planes: Array | None = None
    metadata: Sequence[bytes] = ()

    @classmethod
    def from_rows(cls, rows: Sequence[SampleRow]) -> Self:
        entries = [row.entry for row in rows]
        subjects, eyes, samples = (
            [entry[field_index] for entry in entries] for field_index in range(3)
        )
        details = np.frombuffer(b"".join(row.pack_details_record() for row in rows), DETAILS_DTYPE)
        slots = np.array([row.slot for row in rows], np.int64)
        return cls(Column(subjects), Column(eyes), samples, slots, details)

    @property
    def ids(self) -> list[int]:
        return (self.slots + FIRST_SAMPLE_ID).tolist()

    @property
    def entries(self) -> list[Entry]:
        return list(map(Entry, self.subjects, self.eyes, self.samples, strict=True))

    @property
    def unix_timestamps(self) -> Column[int]:
        """The dates in Unix time, or 0 where unknown."""
        return Column.from_integers(self.details["date"])

    @property
    def qualities(self) -> Column[int | None]:
        scores = Column.from_integers(np.nan_to_num(self.details["quality"], nan=-1))
        return scores.map_values(lambda score: None if score < 0 else int(score))

    def build_templates(self, scheme: Scheme) -> list[Template]:
        if self.planes is None:
            return []
        return [
            Template(scheme, planes, TemplateMetadata.from_bytes(metadata))
            for planes, metadata in zip(self.planes, self.metadata, strict=True)
        ]

    def to_columns(self) -> list[Column[str | int | None]]:
        """Return the columns of `SAMPLE_COLUMN_NAMES`, with the dates as text."""
        dates = self.unix_timestamps.map_values(
            lambda timestamp: format_timestamp(timestamp) if timestamp else None
        )
        return [
            self.subjects,
            self.eyes,
            Column(self.samples),
            Column(self.ids),
            dates,
            self.qualities,
        ]

    def iterate_records(self) -> Iterator[Record]:
        dates = self.unix_timestamps.map_values(
            lambda timestamp: datetime.fromtimestamp(timestamp, UTC) if timestamp else None
        )
        records = map(Record, self.subjects, self.eyes, self.samples, strict=True)
        for record, sample_id, date, quality in zip(
            records, self.ids, dates, self.qualities, strict=True
        ):
            record.id, record.date, record.quality = sample_id, date, quality
            yield record


def format_timestamp(unix_seconds: float) -> str:
    """Format `unix_seconds` as an ISO 8601 time in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))


def read_page(store: Store, slots: range) -> Page:
    """Return the samples in `slots`, without their templates."""
    return _read_page_by_columns(store, slots) or Page.from_rows(store.read_rows(slots))


def _read_page_by_columns(store: Store, slot_range: range) -> Page | None:
    """Read `slot_range` several times faster than row by row, or return None if it is inconsistent.

    The caller then reads the rows, which locates the corruption. SQLite concatenates each column
    into one blob, with a zero byte as the separator: no name or label contains one.
    """
    slot_subject_ids = store.shards.read_subject_ids(slot_range.start, slot_range.stop)[
        : len(slot_range)
    ]
    if not len(offsets := np.flatnonzero(slot_subject_ids)):
        return None
    subject_ids, subject_indices = np.unique(slot_subject_ids[offsets], return_inverse=True)
    if (id_count := int(subject_ids[-1]) - int(subject_ids[0]) + 1) <= _MAX_ID_RANGE_RATIO * len(
        subject_ids
    ):
        subject_ids, subject_indices = (
            subject_ids[0] + np.arange(id_count),
            slot_subject_ids[offsets] - subject_ids[0],
        )
        subject_condition = f"id BETWEEN {subject_ids[0]} AND {subject_ids[-1]}"
    else:
        subject_condition = f"id IN ({', '.join(map(str, subject_ids.tolist()))})"
    slot_condition, slots = (
        f"slot >= {slot_range.start} AND slot < {slot_range.stop}",
        slot_range.start + offsets,
    )
    names = store.concatenate_column("iif(name >= x'01', name, '-')", "subjects", subject_condition)
    labels = store.concatenate_column("label", "samples", f"{slot_condition} AND label >= x'01'")
    label_bytes = np.frombuffer(b"\0" + labels + b"\0", np.uint8).copy()
    label_offsets = np.flatnonzero(label_bytes[:-1] == 0) + 1
    side_indices = _SIDE_INDEX_BY_BYTE[label_bytes[label_offsets]]
    if (
        len(label_offsets) != len(offsets)
        or side_indices.min() < 0
        or names.count(0) + 1 != len(subject_ids)
    ):
        return None
    serialized_subjects = Column(
        serialize_subjects(subject_ids.tolist(), names.split(b"\0")), subject_indices
    )
    if (
        details := store.read_details(slot_range, slots, serialized_subjects, labels.split(b"\0"))
    ) is None:
        return None
    label_bytes[label_offsets] = 0
    samples = label_bytes[2:-1].tobytes().decode(errors="surrogateescape").split("\0\0")
    subjects = unicodedata.normalize("NFC", names.decode(errors="surrogateescape")).split("\0")
    return Page(
        Column(subjects, subject_indices),
        Column(list(SIDES_BY_PREFIX.values()), side_indices),
        samples,
        slots,
        details,
    )
