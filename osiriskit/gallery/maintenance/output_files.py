"""Write backups, exports and re-encoded galleries under the rule for outputs."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from osiriskit.errors import InvalidInputError
from osiriskit.gallery.storage.database import (
    Database,
    open_staging_database,
    translate_sqlite_errors,
)
from osiriskit.gallery.storage.sidecars import Sidecars
from osiriskit.gallery.storage.staging import open_staging_directory
from osiriskit.io.digests import compute_file_digest
from osiriskit.io.files import FilePath, is_stream, sync_directory
from osiriskit.io.outputs.manifest import ManifestEntry, OutputManifest
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter


@contextmanager
def create_gallery_output(
    path: Path, command: str, source: Database, input_paths: Iterable[FilePath | None], force: bool
) -> Iterator[sqlite3.Connection]:
    """Yield an empty, private database that replaces `path` once it is complete."""
    reject_source_file(source.file_paths, path)
    resolved_path = path.resolve()
    sidecars = Sidecars(resolved_path)
    # The file is open, or has changes in its WAL.
    if not force and path.is_file() and (sidecars.get_wal_size() or sidecars.shm_path.exists()):
        raise InvalidInputError(
            "is a gallery that is in use; choose another output, or pass `force`", path
        )
    reserve_regular_file(OutputWriter(command, InputFiles(input_paths), force=force), path)
    gallery_id = source.read_gallery_id()
    with (
        translate_sqlite_errors(path),
        open_staging_directory(path, source.staging_registry) as directory,
    ):
        with open_staging_database(staged_path := directory / "gallery") as connection:
            yield connection
        sidecars.delete_wal()
        publish_output(staged_path, resolved_path, command, gallery_id)


def reserve_regular_file(writer: OutputWriter, path: Path) -> None:
    """Reserve `path` with `writer`, for an output that is created by a rename."""
    writer.reserve_path(path)
    if is_stream(path):
        raise InvalidInputError("the output must be a regular file, got a pipe or a device", path)


def publish_output(staged_path: Path, output_path: Path, command: str, gallery_id: str) -> None:
    """Rename a synced file to `output_path`, and record which gallery it was made from."""
    OutputManifest(output_path.parent).append_entry(
        output_path.name, ManifestEntry(compute_file_digest(staged_path), command, gallery_id)
    )
    os.replace(staged_path, output_path)
    sync_directory(output_path.parent)


def read_source_gallery_id(output_path: Path) -> str:
    """Return the id that `publish_output` recorded for `output_path`, or "" if there is none."""
    output_path = output_path.resolve()
    entries = OutputManifest(output_path.parent).get_current_entries(output_path.name)
    return entries[-1].input_digest if entries else ""


def reject_source_file(source_paths: Sequence[Path], path: Path) -> None:
    """Raise if `path` is one of `source_paths`, including a sidecar that does not exist yet."""
    InputFiles(source_paths).reject_input_as_output(path)
    if path.resolve() in map(Path.resolve, source_paths):
        raise InvalidInputError("is also an input; choose another output", path)


def reject_other_gallery_output(
    path: Path,
    output_kind: str,
    recorded_id: str,
    source: Database,
    has_matching_content: Callable[[], bool],
) -> None:
    """Raise unless the existing output at `path` was made from `source`.

    `recorded_id` is the output's gallery id. If that is empty, `has_matching_content` decides.
    """
    if not (recorded_id == source.read_gallery_id() if recorded_id else has_matching_content()):
        raise InvalidInputError(
            f"is {output_kind} of another gallery; choose another output, or pass `force`", path
        )
