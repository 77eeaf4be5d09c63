"""Erase subjects or samples from the file, and from its write-ahead log."""

from collections.abc import Callable, Sequence

from xxhash import xxh3_64_digest

from osiriskit.errors import BusyError, NotFoundError
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage.store import (
    FIRST_SAMPLE_ID,
    SampleRow,
    Store,
    make_missing_subject_error,
)

_READER_TIMEOUT_SECONDS = 30
_NAME_HASH_BYTES = 2


def remove_rows(gallery: GallerySession, find_rows: Callable[[Store], list[SampleRow]]) -> int:
    """Erase the samples that `find_rows` returns atomically, and return their count.

    The count is 0 when the call completes an interrupted removal.
    """

    def erase_rows(store: Store) -> tuple[int, int]:
        if rows := find_rows(store):
            store.erase_samples(rows)
            store.state.wal_purge_pending = 1
            store.state.log_change("remove", len(rows))
        return len(rows), store.state.empty_slot_count

    sample_count, empty_slot_count = gallery.run_write_transaction(erase_rows)
    gallery.index.clear_cache()
    # The WAL may still hold the old pages.
    if not gallery.database.truncate_wal(_READER_TIMEOUT_SECONDS):
        raise BusyError(
            f"timed out after {_READER_TIMEOUT_SECONDS} s waiting for a reader that keeps the"
            " removed data in the -wal file; run the removal again when the reader has finished",
            gallery.database.path,
        )
    gallery.run_write_transaction(lambda store: _clear_pending_purge(store, empty_slot_count))
    return sample_count


def find_subject_rows(store: Store, subjects: Sequence[str]) -> list[SampleRow]:
    state = store.state
    pending_hashes = {
        state.pending_erasure_hashes[offset : offset + _NAME_HASH_BYTES]
        for offset in range(0, len(state.pending_erasure_hashes), _NAME_HASH_BYTES)
    }
    names_by_id = store.find_subject_ids(set(subjects))
    stored_names = set(names_by_id.values())
    for subject in subjects:
        if subject not in stored_names and _hash_name(subject) not in pending_hashes:
            raise make_missing_subject_error(subject)
    state.pending_erasure_hashes = b"".join(
        sorted(pending_hashes.union(map(_hash_name, stored_names)))
    )
    return store.read_subject_rows(names_by_id)


def _hash_name(subject: str) -> bytes:
    return xxh3_64_digest(subject.encode(errors="surrogateescape"))[:_NAME_HASH_BYTES]


def find_sample_rows(store: Store, sample_ids: Sequence[int]) -> list[SampleRow]:
    rows = []
    for sample_id in dict.fromkeys(sample_ids):
        is_assigned = 0 <= (slot := sample_id - FIRST_SAMPLE_ID) < store.state.slot_count
        if row := store.read_row(slot) if is_assigned else None:
            rows.append(row)
        elif not (is_assigned and store.state.wal_purge_pending):  # allow an interrupted removal
            raise NotFoundError(f"the gallery has no sample {sample_id}")
    return rows


def _clear_pending_purge(store: Store, empty_slot_count: int) -> None:
    """Clear the pending WAL purge, unless another removal has changed `empty_slot_count`."""
    state = store.state
    if state.wal_purge_pending and state.empty_slot_count == empty_slot_count:
        state.wal_purge_pending, state.pending_erasure_hashes = 0, b""
        state.write_state()
