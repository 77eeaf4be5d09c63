"""Overwrite protection for every output file.

An input is never replaced. Any other file is replaced only if it is empty, would be identical,
came from an earlier run of the same command, or with `force`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io.digests import compute_file_digest, compute_short_digest
from osiriskit.io.files import (
    FilePath,
    has_signature,
    is_stream,
    make_output_directory,
    normalize_path_key,
    open_atomic,
)
from osiriskit.io.outputs.manifest import OUTPUT_MANIFEST_FILE_NAME, ManifestEntry, OutputManifest

_FileId = tuple[int, int]


class InputFiles:
    """The input files of a run. They are only examined if an output file already exists."""

    def __init__(self, *path_groups: Iterable[FilePath | None]) -> None:
        self._path_groups = list(path_groups)
        self._file_ids: set[_FileId | None] = set()

    def add_paths(self, paths: Iterable[FilePath | None]) -> None:
        self._path_groups.append(paths)

    def reject_input_as_output(self, output_path: FilePath) -> None:
        """Raise if `output_path` is one of the input files, under any name or link."""
        if os.path.isfile(output_path):
            self._resolve_file_ids()
            if _get_file_id(output_path) in self._file_ids:
                raise InvalidInputError(
                    "the output file is also an input; choose another path", output_path
                )

    def __getstate__(self) -> dict[str, object]:
        self._resolve_file_ids()  # a generator cannot be pickled
        return vars(self)

    def _resolve_file_ids(self) -> None:
        while self._path_groups:
            self._file_ids.update(_get_file_id(path) for path in self._path_groups.pop() if path)


class OutputWriter:
    """Writes the files of one run of `command`. Reserve each path before the work starts."""

    def __init__(
        self, command: str, inputs: InputFiles | None = None, *, force: bool = False
    ) -> None:
        self.command, self.inputs, self.force = command, inputs or InputFiles(), force
        self._reserved_keys: set[str] = set()
        self._get_manifest: Callable[[Path], OutputManifest] = cache(OutputManifest)

    def reserve_path(
        self, path: FilePath, *, signature: str = "", data: bytes | None = None
    ) -> None:
        """Raise unless this run may write `path`, and create its directory.

        `data` is the new content, if that is cheap to compute. `signature` is a header that only
        this command writes, which identifies its earlier output even after that was moved.
        """
        path = Path(path)
        if path.is_dir():
            raise InvalidInputError("the output path must be a file, but is a directory", path)
        if path.name == OUTPUT_MANIFEST_FILE_NAME:
            raise InvalidInputError("this file name is reserved for the output manifest", path)
        self.inputs.reject_input_as_output(path)
        if not is_stream(path):
            if not self.force:
                reserve_output(
                    path,
                    self.command,
                    self._get_manifest(path.resolve().parent),
                    signature=signature.encode(),
                    data=data,
                )
            make_output_directory(path.parent)
        self._reserved_keys.add(normalize_path_key(path))

    def write_file(self, path: FilePath, data: bytes | str, *, private: bool = False) -> None:
        """Write `data` to `path`, after reserving it if necessary."""
        data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
        if normalize_path_key(path) not in self._reserved_keys:
            self.reserve_path(path, data=data)
        with self.open_file(path, private=private) as file:
            file.write(data)

    @contextmanager
    def open_file(self, path: FilePath, *, private: bool = False) -> Iterator[BinaryIO]:
        """Open a file that replaces `path`, and is added to the manifest, once it is complete."""
        if normalize_path_key(path) not in self._reserved_keys:
            self.reserve_path(path)
        with open_atomic(path, private=private) as file:
            yield file
            if not is_stream(path):
                file.flush()
                resolved_path = Path(path).resolve()
                entry = ManifestEntry(compute_file_digest(Path(file.name)), self.command)
                self._get_manifest(resolved_path.parent).append_entry(resolved_path.name, entry)

    def delete_stale_file(self, path: Path) -> None:
        """Delete `path` if it is an unmodified output of an earlier run of this command."""
        if any(
            entry.source_id == self.command
            for entry in self._get_manifest(path.parent.resolve()).get_current_entries(path.name)
        ):
            with error_context(path):
                path.unlink()


def reserve_output(
    path: Path,
    command: str,
    manifest: OutputManifest,
    *,
    name: str = "",
    signature: bytes = b"",
    data: bytes | None = None,
    allow_unattributed: bool = False,
) -> None:
    """Raise `InvalidInputError` unless `command` may write `path` without `force`.

    `name` is the file's key in `manifest`, by default its base name. `data` is the new content.
    `signature` is a header that identifies a file of `command` that `manifest` does not list.
    `allow_unattributed` accepts a manifest entry that names no command.
    """
    if not path.is_file() or not (byte_count := path.stat().st_size):
        return
    if (
        data is not None
        and len(data) == byte_count
        and compute_short_digest(data) == compute_file_digest(path)
    ):
        return
    name = name or path.resolve().name
    commands = {entry.source_id for entry in manifest.get_current_entries(name)}
    if command in commands or (allow_unattributed and "" in commands):
        return
    if manifest.get_entries(name) or not (signature and has_signature(path, signature)):
        raise make_unmanaged_file_error(path, command)


def make_unmanaged_file_error(path: FilePath, command: str) -> InvalidInputError:
    return InvalidInputError(
        f"the file exists, and is not an unmodified output of an earlier {command}; choose another"
        " path, or pass `force`",
        path,
    )


def _get_file_id(path: FilePath) -> _FileId | None:
    """Return the device and inode of `path`, or None if it cannot be accessed."""
    with suppress(OSError, ValueError):
        file_stat = os.stat(path)
        return file_stat.st_dev, file_stat.st_ino
    return None
