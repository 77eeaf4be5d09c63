"""The manifest of an output directory: which files osiriskit wrote there, and from which inputs.

It lets a batch resume, and prevents overwriting the output of another input or program.
"""

import json
import os
import weakref
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from osiriskit.errors import error_context
from osiriskit.io.digests import compute_file_digest, compute_short_digest
from osiriskit.io.files import open_private_descriptor, write_atomic

OUTPUT_MANIFEST_FILE_NAME = ".osiriskit"


class ManifestEntry(NamedTuple):
    output_digest: str
    source_id: str = ""  # digest of the input's path, or the name of the command
    input_digest: str = ""  # digest of the input's bytes
    settings_digest: str = ""
    metadata: tuple[float | str | None, ...] = ()


def _parse_entry(line: bytes) -> tuple[str, ManifestEntry]:
    """Return the file name and the entry in `line`, or raise `ValueError`."""
    match json.loads(line):
        case [
            str(name),
            str(output_digest),
            str(source_id),
            str(input_digest),
            str(settings_digest),
            list(metadata),
        ]:
            if not any(isinstance(value, list | dict) for value in metadata):
                return name, ManifestEntry(
                    output_digest, source_id, input_digest, settings_digest, tuple(metadata)
                )
    raise ValueError(f"invalid manifest line {line!r:.60}")


class OutputManifest:
    """An append-only manifest, so that concurrent runs can share a directory."""

    def __init__(self, directory: Path, *, private: bool = True) -> None:
        self.directory, self._is_private = directory, private
        self._entries: defaultdict[str, list[ManifestEntry]] = defaultdict(list)
        self._read_offset = 0
        self.read_new_entries()

    def read_new_entries(self) -> None:
        """Read the lines that any process has appended since the last call."""
        path = self.directory / OUTPUT_MANIFEST_FILE_NAME
        if not path.is_file():
            return
        with error_context(path), path.open("rb") as file:
            file.seek(self._read_offset)
            data = file.read()
        # The last line may be incomplete, so the next call reads it again.
        self._read_offset += max(data.rfind(b"\n"), 0)
        for line in filter(None, data.split(b"\n")):
            try:
                name, entry = _parse_entry(line)
            except ValueError, RecursionError:
                # a truncated or corrupt line; its file then counts as unmanaged
                continue
            if self._entries[name][-1:] != [entry]:
                self._entries[name].append(entry)

    def get_entries(self, name: str) -> list[ManifestEntry]:
        """Return all entries for the file `name`, oldest first."""
        return self._entries.get(name, [])

    def get_current_entries(self, name: str) -> list[ManifestEntry]:
        """Return the entries whose digest matches the current content of the file `name`."""
        if not os.path.isfile(os.path.join(self.directory, name)):
            return []
        output_digest = compute_file_digest(self.directory / name)
        if all(entry.output_digest != output_digest for entry in self.get_entries(name)):
            self.read_new_entries()  # a concurrent run may have just written it
        return [entry for entry in self.get_entries(name) if entry.output_digest == output_digest]

    def is_unmanaged(self, name: str) -> bool:
        """Return whether `name` is a non-empty file that matches no manifest entry."""
        path = os.path.join(self.directory, name)
        return (
            os.path.isfile(path)
            and os.path.getsize(path) > 0
            and not self.get_current_entries(name)
        )

    def append_entry(self, name: str, entry: ManifestEntry) -> None:
        """Append `entry` for `name`.

        Call this before the rename, so a crash leaves no file unlisted.
        """
        if self.get_entries(name)[-1:] != [entry]:
            with error_context(self.directory):
                self._file.write(b"\n" + json.dumps([name, *entry]).encode())

    def write_file(self, name: str, data: bytes, origin: ManifestEntry | None = None) -> None:
        """Write `data` to the file `name`, and record it with the input fields of `origin`."""
        self.append_entry(
            name, ManifestEntry(compute_short_digest(data), *(origin or ManifestEntry(""))[1:])
        )
        write_atomic(os.path.join(self.directory, name), data, private=self._is_private)

    @cached_property
    def _file(self) -> BinaryIO:
        self.directory.mkdir(parents=True, exist_ok=True)
        file = open(  # noqa: SIM115
            self.directory / OUTPUT_MANIFEST_FILE_NAME, "ab", 0, opener=open_private_descriptor
        )
        weakref.finalize(self, file.close)
        return file
