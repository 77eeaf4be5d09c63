"""Copy a gallery while it is in use."""

import sqlite3
from functools import partial
from pathlib import Path

from osiriskit.errors import (
    call_catching_errors,
)
from osiriskit.gallery.maintenance.output_files import (
    create_gallery_output,
    reject_other_gallery_output,
)
from osiriskit.gallery.storage.database import Database, open_transaction, translate_sqlite_errors
from osiriskit.gallery.storage.integrity import Contents, verify_integrity
from osiriskit.gallery.storage.legacy_formats import (
    is_format_1_ancestor,
    open_store,
)


def create_backup(gallery: Database, path: Path, force: bool) -> Contents:
    """Copy `gallery` to `path`. The copy is verified before it replaces an earlier backup."""
    with create_gallery_output(path, "gallery backup", gallery, (), force) as destination:
        # A backup of another gallery, or of a deleted one at this path, may be its only copy.
        old_backup = Database(path)
        if not force and call_catching_errors(old_backup.validate_format) is None:
            reject_other_gallery_output(
                path,
                "a backup",
                old_backup.read_gallery_id(),
                gallery,
                lambda: old_backup.run_read_transaction(
                    lambda connection: gallery.run_read_transaction(
                        partial(is_format_1_ancestor, connection)
                    )
                ),
            )
        return create_verified_copy(gallery, destination, path)


def create_verified_copy(
    source: Database, destination: sqlite3.Connection, output_path: Path
) -> Contents:
    """Copy `source` into `destination`, the staging database of `output_path`, and verify it."""
    source.copy_snapshot(destination, output_path)
    with translate_sqlite_errors(source.path), open_transaction(destination):
        return verify_integrity(open_store(destination))
