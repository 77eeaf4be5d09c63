"""Replace a gallery with a backup, without undoing its erasures."""

import logging
import sqlite3
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import (
    DamagedError,
    InvalidInputError,
    call_catching_errors,
    format_count,
)
from osiriskit.gallery.maintenance.backup import create_verified_copy
from osiriskit.gallery.maintenance.output_files import (
    reject_source_file,
)
from osiriskit.gallery.storage.database import Database, open_transaction
from osiriskit.gallery.storage.integrity import Contents
from osiriskit.gallery.storage.legacy_formats import (
    migrate_store,
    open_state,
    open_store,
)
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD
from osiriskit.gallery.storage.store import SampleRow, Store, find_equal_templates
from osiriskit.gallery.storage.tombstones import Tombstone, TombstoneTable, compute_digest

_logger = logging.getLogger(__name__)
# A corrupt file's slot count is ignored if it exceeds the backup's by more than this.
_MAX_SALVAGED_SLOT_COUNT = 10**6


class _ExistingGallery(NamedTuple):
    """The gallery that a restore replaces.

    `subject_ids` has each slot's subject id. It is None unless the gallery descends from the
    backup.
    """

    token: bytes
    slot_count: int
    sample_count: int
    subject_ids: Array | None


def restore_backup(gallery: Database, path: Path, force: bool, include_erased: bool) -> Contents:
    """Replace `gallery` with the backup at `path`, keeping its erasures and its used ids."""
    backup, results = Database(path), []
    backup.validate_format()
    if gallery.is_special_file():
        raise InvalidInputError(
            "the gallery must be a regular file, got a directory, a pipe or a device", gallery.path
        )
    reject_source_file(backup.file_paths, gallery.file_paths[0])
    reject_source_file(gallery.file_paths, path)
    # Validate before the slow copy, and again under the write lock.
    _validate_replacement(gallery, *backup.run_read_transaction(_read_summary), force)

    def populate_database(connection: sqlite3.Connection) -> bool:
        contents = create_verified_copy(backup, connection, gallery.path)
        log_position, subject_ids = _read_summary(connection)
        existing = _validate_replacement(gallery, log_position, subject_ids, force)
        with open_transaction(connection):
            store = migrate_store(open_store(connection))
            erased_rows = _replay_erasures(gallery, existing, store, include_erased)
            if existing:
                store.state.token = existing.token  # identifies the WAL as this gallery's
            max_slot_count = store.state.slot_count + _MAX_SALVAGED_SLOT_COUNT
            slot_counts = (
                [existing.slot_count]
                if existing
                else [count for count in gallery.salvage_slot_counts() if count <= max_slot_count]
            )
            store.append_empty_slots(max(slot_counts, default=0), "restore")
            store.state.log_change("restore", len(store))
        _log_removed_samples(subject_ids, existing, erased_rows)
        subject_count = contents.subjects - len({row.subject_id for row in erased_rows})
        results.append(replace(contents, samples=len(store), subjects=subject_count))
        return existing is not None

    gallery.replace_contents(populate_database)
    return results[0]


def _log_removed_samples(
    backup_subject_ids: Array, existing: _ExistingGallery | None, erased_rows: list[SampleRow]
) -> None:
    """Log how many samples removed after the backup were restored, and how many omitted."""
    is_restored = backup_subject_ids != 0
    is_restored[[row.slot for row in erased_rows]] = False
    if existing and existing.subject_ids is not None:
        was_removed = existing.subject_ids[: len(is_restored)] == 0
        if returned_count := int((is_restored & was_removed).sum()):
            _logger.warning(
                "Brought back %s removed after the backup.", format_count(returned_count, "sample")
            )
    if erased_rows:
        _logger.warning(
            "Left out %s of %s erased after the backup; `include_erased` restores them.",
            format_count(len(erased_rows), "sample"),
            format_count(len({row.subject_id for row in erased_rows}), "subject"),
        )


def _replay_erasures(
    gallery: Database,
    existing: _ExistingGallery | None,
    restored_store: Store,
    include_erased: bool,
) -> list[SampleRow]:
    """Repeat the erasures of `gallery` in `restored_store`, and return the erased rows."""
    digests = (
        gallery.run_read_transaction(
            lambda connection: TombstoneTable(connection).salvage_erased_digests()
        )
        if existing
        else gallery.salvage_erased_digests()
    )
    digests -= restored_store.erased_digests
    subject_ids = restored_store.shards.read_subject_ids(0, restored_store.state.slot_count)
    planes_by_slot = _find_templates(restored_store, np.flatnonzero(subject_ids), digests)
    erased_ids: Array
    if include_erased:
        digests -= set(map(compute_digest, planes_by_slot.values()))
        erased_ids = subject_ids[:0]
    elif existing and existing.subject_ids is not None:
        # The ids are common to both files, which also reveals erasures that left no tombstones.
        erased_ids = np.setdiff1d(subject_ids, existing.subject_ids)
    else:
        # One template can be stored under two names, of which only one was erased.
        surviving_slots = _find_equal_templates(gallery, planes_by_slot) if existing else set()
        erased_ids = subject_ids[list(planes_by_slot.keys() - surviving_slots)]
    erased_slots = np.flatnonzero(np.isin(subject_ids, erased_ids) & (subject_ids != 0))
    if rows := [row for slot in erased_slots.tolist() if (row := restored_store.read_row(slot))]:
        restored_store.erase_samples(rows)
    restored_store.tombstones.insert_tombstones(map(Tombstone, digests))
    return rows


def _find_templates(store: Store, slots: Array, digests: set[bytes]) -> dict[int, bytes]:
    """Return the planes of those `slots` whose templates have one of the `digests`."""
    return {
        slot: planes.tobytes()
        for batch in batched(slots.tolist() if digests else (), SLOTS_PER_SHARD, strict=False)
        for slot, planes in zip(batch, store.read_planes(batch), strict=True)
        if compute_digest(planes.tobytes()) in digests
    }


def _find_equal_templates(gallery: Database, planes_by_slot: dict[int, bytes]) -> set[int]:
    """Return the slots in which `gallery`, which may be corrupt, holds the same planes."""
    with suppress(DamagedError):
        return gallery.run_read_transaction(
            lambda connection: find_equal_templates(connection, planes_by_slot)
        )
    return set()


def _validate_replacement(
    gallery: Database, log_position: tuple[int, object], backup_subject_ids: Array, force: bool
) -> _ExistingGallery | None:
    """Raise unless `force` is set or the backup has every sample of `gallery`.

    Return the state of `gallery`, or None if it is absent or unreadable.
    """

    def read_existing_gallery(connection: sqlite3.Connection) -> _ExistingGallery:
        state, subject_ids = open_state(connection), None
        if log_position[0] and state.read_log_position(log_position[0]) == log_position:
            with suppress(DamagedError):
                subject_ids = _read_summary(connection)[1]
        sample_count = state.slot_count - state.empty_slot_count
        return _ExistingGallery(state.token, state.slot_count, sample_count, subject_ids)

    if not gallery.has_content():
        return None
    existing, format_error = None, call_catching_errors(gallery.validate_format)
    if format_error is None:
        with suppress(DamagedError):
            existing = gallery.run_read_transaction(read_existing_gallery)
    if force:
        return existing
    if not existing:
        cause = "corrupt" if isinstance(format_error, DamagedError | None) else "unreadable"
        raise InvalidInputError(
            f"the gallery is {cause}; `force` replaces it, and discards any sample that"
            " the backup lacks",
            gallery.path,
        )
    if existing.subject_ids is None:
        if existing.sample_count:
            raise InvalidInputError(
                f"the gallery's {format_count(existing.sample_count, 'sample')} may be"
                " missing from the backup; `force` replaces it",
                gallery.path,
            )
    elif lost_count := int(np.count_nonzero(existing.subject_ids[len(backup_subject_ids) :])):
        raise InvalidInputError(
            f"{format_count(lost_count, 'sample')} added after the backup would be lost;"
            " `force` allows that",
            gallery.path,
        )
    return existing


def _read_summary(connection: sqlite3.Connection) -> tuple[tuple[int, object], Array]:
    """Return a gallery's last log position, and each slot's subject id."""
    store = open_store(connection)
    slot_count = store.state.slot_count
    return store.state.read_log_position(), store.shards.read_subject_ids(0, slot_count)[
        :slot_count
    ]
