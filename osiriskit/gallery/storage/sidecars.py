"""A gallery's sidecar files: SQLite's WAL and its index, the write lock and staging files."""

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout

from osiriskit.errors import BusyError
from osiriskit.gallery.storage.legacy_formats import GALLERY_WAL_MARKERS
from osiriskit.gallery.storage.staging import delete_abandoned_directories

LOCK_TIMEOUT_SECONDS = 600
_WAL_CHUNK_BYTES = 2**20
_WAL_OVERLAP_BYTES = 64
_LOCK_POLL_SECONDS = 0.005
_LOCK_PERMISSION_DELAY_SECONDS = 0.2
_HAS_EFFECTIVE_IDS = os.access in os.supports_effective_ids


class Sidecars:
    def __init__(self, gallery_path: Path) -> None:
        self._gallery_path = gallery_path
        self.paths = [
            Path(f"{gallery_path}-{suffix}")
            for suffix in ("wal", "shm", "lock", "restoring", "staging")
        ]
        (
            self.wal_path,
            self.shm_path,
            self.lock_path,
            self.restore_staging_path,
            self.staging_registry,
        ) = self.paths

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Hold the lock that serializes commits and checkpoints across processes and threads.

        SQLite before 3.51.3 can lose pages when one connection commits while another starts a
        checkpoint. The checkpoint of the last connection to close is safe, since no other is open.
        """
        lock = FileLock(self.lock_path, mode=0o600, on_acquired=self._copy_permissions)
        try:
            self._delete_inaccessible_lock()
            with lock.acquire(LOCK_TIMEOUT_SECONDS, _LOCK_POLL_SECONDS):
                yield
        except Timeout:
            raise BusyError(
                f"timed out after {LOCK_TIMEOUT_SECONDS} s waiting for the write lock"
                f" {self.lock_path.name}"
            ) from None

    def copy_owner(self, descriptor: int) -> None:
        """Set the group and owner of `descriptor` to the gallery's, where permitted."""
        if sys.platform != "win32":
            with suppress(OSError):
                file_status = self._gallery_path.stat()
                os.fchown(descriptor, -1, file_status.st_gid)
                os.fchown(descriptor, file_status.st_uid, -1)

    def _copy_permissions(self, descriptor: int) -> None:
        """Make the lock file `descriptor` accessible to every user who can write the gallery."""
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(self._gallery_path.stat().st_mode) | 0o600)
        self.copy_owner(descriptor)

    def _delete_inaccessible_lock(self) -> None:
        """Delete a lock file that was made before the gallery's owner or mode changed.

        A process that holds the lock makes it accessible at once, so one that stays inaccessible
        is not held.
        """
        for delay_seconds in 0, _LOCK_PERMISSION_DELAY_SECONDS:
            time.sleep(delay_seconds)
            if is_writable(self.lock_path) or not self.lock_path.exists():
                return
        self.lock_path.unlink(missing_ok=True)

    def get_wal_size(self) -> int | None:
        """Return the size of the WAL in bytes, or None if it does not exist."""
        with suppress(FileNotFoundError):
            return self.wal_path.stat().st_size
        return None

    def is_wal_stale(self, expected_markers: list[bytes]) -> bool:
        """Return whether the WAL was written for a gallery without any of `expected_markers`.

        SQLite replays any WAL of the right name. After a crash, that would add its subjects to a
        new gallery at the same path, or to a backup that was copied over the old file.
        """
        has_gallery_marker, tail = False, b""
        with suppress(FileNotFoundError), self.wal_path.open("rb") as file:
            while chunk := file.read(_WAL_CHUNK_BYTES):
                data, tail = tail + chunk, chunk[-_WAL_OVERLAP_BYTES:]
                if any(expected_marker in data for expected_marker in expected_markers):
                    return False
                has_gallery_marker = has_gallery_marker or any(
                    marker in data for marker in GALLERY_WAL_MARKERS
                )
        return has_gallery_marker

    def delete_wal(self) -> None:
        self.wal_path.unlink(missing_ok=True)
        self.shm_path.unlink(missing_ok=True)

    def delete_partial_copies(self) -> None:
        """Delete the partial copies of killed processes, which may hold erased templates."""
        delete_abandoned_directories(self.staging_registry)
        if os.path.lexists(self.restore_staging_path):
            Sidecars(self.restore_staging_path).delete_wal()
            self.restore_staging_path.unlink()

    def grant_write_permission(self) -> None:
        """Make the -wal and -shm files writable. They keep the mode that the gallery once had."""
        for path in self.wal_path, self.shm_path:
            with suppress(OSError):
                if not (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IWUSR:
                    os.chmod(path, mode | stat.S_IWUSR)


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=_HAS_EFFECTIVE_IDS)
