"""Hidden directories in which a backup, an export or a new gallery is written before its rename.

They hold biometric data, and a killed process cannot delete its own. So each is registered in a
sidecar directory of the source gallery, whose next write deletes those that no process has locked.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout

from osiriskit.errors import BusyError
from osiriskit.io.digests import compute_short_digest

_STAGING_NAME_PATTERN = re.compile(r"\.[0-9a-f]{16}\.part")
_LOCK_TIMEOUT_SECONDS = 10
_REGISTRATION_ATTEMPT_COUNT = 5


@contextmanager
def open_staging_directory(output_path: Path, registry: Path) -> Iterator[Path]:
    """Yield an empty, private sibling directory of `output_path`, and delete it afterwards.

    Its name depends only on `output_path`. So a rerun deletes what a killed run left, even if that
    could not write to `registry`.
    """
    output_path = output_path.resolve()
    directory = output_path.with_name(
        f".{compute_short_digest(os.fsencode(output_path.name))}.part"
    )
    entry_path = registry / compute_short_digest(os.fsencode(directory))
    with _lock_directory(directory, _LOCK_TIMEOUT_SECONDS):
        try:
            _register_directory(directory, entry_path)
            _delete_directory(directory)
            directory.mkdir(0o700)
            yield directory
        finally:
            _delete_directory(directory)
            with suppress(OSError):
                entry_path.unlink()
                registry.rmdir()


def delete_abandoned_directories(registry: Path) -> None:
    """Delete the staging directories in `registry` whose processes have ended."""
    with suppress(OSError):
        for entry_path in list(registry.iterdir()):
            with suppress(OSError, BusyError):  # the entry then stays for the next write
                directory = Path(os.fsdecode(entry_path.read_bytes()))
                # The parent is missing while its file system is unmounted.
                if _STAGING_NAME_PATTERN.fullmatch(directory.name) and directory.parent.is_dir():
                    with _lock_directory(directory, 0):
                        _delete_directory(directory)
                        entry_path.unlink()
        registry.rmdir()


@contextmanager
def _lock_directory(directory: Path, timeout_seconds: float) -> Iterator[None]:
    lock_path = Path(f"{directory}-lock")
    try:
        lock = FileLock(lock_path).acquire(timeout_seconds)
    except Timeout:
        raise BusyError(
            f"timed out after {timeout_seconds} s waiting for the output lock {lock_path.name}"
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


def _register_directory(directory: Path, entry_path: Path) -> None:
    # A reader needs no write permission on the gallery's directory, so this may fail.
    for _ in range(_REGISTRATION_ATTEMPT_COUNT):  # another process may delete the empty registry
        with suppress(OSError):
            entry_path.parent.mkdir(exist_ok=True)
            entry_path.write_bytes(os.fsencode(directory))
            return


def _delete_directory(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
