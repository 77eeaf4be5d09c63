"""Write a gallery's templates as a dataset.

A file's name is its sample's id and a digest of its bytes, and only the manifest names subjects. So
no subject name can escape the directory or collide with another, and a file of an earlier export is
recognized by its content, without a list of files in memory.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
from xxhash import xxh32_hexdigest

from osiriskit._compute.progress import track_progress
from osiriskit.datasets.manifests import TEMPLATE_MANIFEST_FILE_NAME
from osiriskit.encoding.template import Template
from osiriskit.errors import IrisError, call_catching_errors, error_context
from osiriskit.gallery.maintenance.output_files import (
    publish_output,
    read_source_gallery_id,
    reject_other_gallery_output,
    reserve_regular_file,
)
from osiriskit.gallery.pagination import iterate_pages
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage.page import SAMPLE_COLUMN_NAMES
from osiriskit.gallery.storage.staging import open_staging_directory
from osiriskit.gallery.storage.store import FIRST_SAMPLE_ID, Store
from osiriskit.io import limits
from osiriskit.io.files import (
    defer_file_syncs,
    make_output_directory,
    open_private_descriptor,
    read_bytes,
    sync_directory,
    write_atomic,
)
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.io.text.tables import format_csv_row

_COMMAND = "gallery export"
_PROFILE_FILE_NAME = "profile.json"
_FILES_PER_DIRECTORY = 1000
_SUBDIRECTORY_NAME_PATTERN = re.compile(r"\d{4,}")
_TEMPLATE_NAME_PATTERN = re.compile(r"\d{7,}-([0-9a-f]{8})\.iris")


def export_templates(gallery: GallerySession, directory: Path, force: bool) -> int:
    """Export `gallery` to `directory`, and return the sample count.

    The files that an earlier export wrote for samples that were since removed are deleted.
    """
    database = gallery.database
    writer = OutputWriter(_COMMAND, InputFiles(database.file_paths), force=force)
    manifest_path, profile_json = (
        directory / TEMPLATE_MANIFEST_FILE_NAME,
        gallery.profile.to_json().encode(),
    )
    _make_private_directory(directory)
    reserve_regular_file(writer, manifest_path)
    writer.reserve_path(directory / _PROFILE_FILE_NAME, data=profile_json)
    if not force:
        reject_other_gallery_output(
            directory,
            "an export",
            read_source_gallery_id(manifest_path),
            database,
            lambda: gallery.run_read_transaction(
                lambda store: _is_export_of_store(directory, store)
            ),
        )
    with open_staging_directory(manifest_path, database.staging_registry) as staging_directory:
        staged_manifest = staging_directory / TEMPLATE_MANIFEST_FILE_NAME
        with open(staged_manifest, "xb", opener=open_private_descriptor) as file:
            file.write(format_csv_row(["path", *SAMPLE_COLUMN_NAMES]).encode())
            sample_count = 0
            for row in _write_templates(gallery, directory, staging_directory, writer):
                file.write(format_csv_row(row).encode(errors="surrogateescape"))
                sample_count += 1
            file.flush()
            os.fsync(file.fileno())
        writer.write_file(directory / _PROFILE_FILE_NAME, profile_json, private=True)
        publish_output(
            staged_manifest, manifest_path.resolve(), _COMMAND, database.read_gallery_id()
        )
    return sample_count


def _is_export_of_store(directory: Path, store: Store) -> bool:
    """Return whether `directory` has no templates, or one that `store` holds under the same id."""
    has_templates = False
    for path in directory.glob("*/*.iris"):
        if _TEMPLATE_NAME_PATTERN.fullmatch(path.name) and isinstance(
            template := call_catching_errors(Template.load, path), Template
        ):
            has_templates = True
            slot = int(path.name.partition("-")[0]) - FIRST_SAMPLE_ID
            if (
                0 <= slot < store.state.slot_count
                and store.read_row(slot)
                and np.array_equal(store.read_planes([slot])[0, :-1], template.planes[:-1])
            ):
                return True
    return not has_templates


def _write_templates(
    gallery: GallerySession, directory: Path, staging_directory: Path, writer: OutputWriter
) -> Iterator[list[object]]:
    """Update the template files in `directory`, and yield each one's manifest row."""
    unvisited_names = set(filter(_SUBDIRECTORY_NAME_PATTERN.fullmatch, os.listdir(directory)))
    samples = track_progress(
        _iterate_samples(gallery), gallery.run_read_transaction(len), "Exporting"
    )
    for group_index, group in groupby(samples, lambda sample: sample[0] // _FILES_PER_DIRECTORY):
        _make_private_directory(subdirectory := directory / f"{group_index:04}")
        stale_names, rows = set(os.listdir(subdirectory)), []
        with defer_file_syncs():
            for sample_id, data, values in group:
                name = f"{sample_id:07}-{xxh32_hexdigest(data)}.iris"
                if name not in stale_names or _reserve_if_different(
                    subdirectory / name, data, writer
                ):
                    write_atomic(os.path.join(staging_directory, name), data, private=True)
                stale_names.discard(name)
                rows.append([f"{subdirectory.name}/{name}", *values])
        for name in filter(_TEMPLATE_NAME_PATTERN.fullmatch, os.listdir(staging_directory)):
            os.replace(os.path.join(staging_directory, name), os.path.join(subdirectory, name))
        sync_directory(subdirectory)
        yield from rows
        _delete_exported_files(subdirectory, stale_names)
        unvisited_names.discard(subdirectory.name)
    for subdirectory in filter(Path.is_dir, map(directory.joinpath, unvisited_names)):
        _delete_exported_files(subdirectory, os.listdir(subdirectory))


def _iterate_samples(gallery: GallerySession) -> Iterator[tuple[int, bytes, tuple[object, ...]]]:
    """Yield each sample's id, its serialized template and its values of `SAMPLE_COLUMN_NAMES`."""
    for page in iterate_pages(gallery, include_planes=True):
        files = map(Template.to_bytes, page.build_templates(gallery.stored_profile.scheme))
        yield from zip(page.ids, files, zip(*page.to_columns(), strict=True), strict=True)


def _reserve_if_different(path: Path, data: bytes, writer: OutputWriter) -> bool:
    """Return whether the file at `path` differs from `data`, and reserve it if so."""
    if is_different := call_catching_errors(read_bytes, path, limits.MAX_TEMPLATE_BYTES) != data:
        reserve_regular_file(writer, path)
    return is_different


def _delete_exported_files(directory: Path, names: Iterable[str]) -> None:
    """Delete those of `names` that are unmodified exported files, and `directory` if emptied."""
    has_deleted_file = False
    for name_match in filter(None, map(_TEMPLATE_NAME_PATTERN.fullmatch, names)):
        data = call_catching_errors(
            read_bytes, directory / name_match[0], limits.MAX_TEMPLATE_BYTES
        )
        if not isinstance(data, IrisError) and xxh32_hexdigest(data) == name_match[1]:
            (directory / name_match[0]).unlink()
            has_deleted_file = True
    if has_deleted_file:
        with suppress(OSError):  # it is not empty
            directory.rmdir()


def _make_private_directory(directory: Path) -> None:
    with error_context(directory), suppress(FileExistsError):
        directory.mkdir(0o700, parents=True)
    make_output_directory(directory)
