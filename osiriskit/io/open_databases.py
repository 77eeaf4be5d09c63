"""Prevent this process from closing a descriptor of a database that it is connected to.

POSIX releases all of a process's locks on a file when any descriptor of that file is closed.
Another process may then truncate SQLite's shared-memory index, which kills this one with SIGBUS.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

_FILE_SUFFIXES = "", "-wal", "-shm", "-lock"


class OpenDatabases:
    """The SQLite databases that this process has connections to."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Clear the registry. A forked child calls this, since it inherits no POSIX locks."""
        self._lock = threading.RLock()
        self._paths: list[str] = []
        self._deferred_files: list[IO[bytes]] = []

    @contextmanager
    def track_connection(self, path: os.PathLike[str]) -> Iterator[None]:
        """Register the database at the resolved `path` for the lifetime of a connection."""
        with self._lock:
            self._paths.append(os.fspath(path))
        try:
            yield
        finally:
            with self._lock, suppress(ValueError):  # a fork has reset the list
                self._paths.remove(os.fspath(path))
                files, self._deferred_files = self._deferred_files, []
                for file in files:
                    self.close_file(file)

    def has_file(self, file: str | os.PathLike[str] | int) -> bool:
        """Return whether a path or a descriptor refers to a file of an open database."""
        for path in set(self._paths):
            for suffix in _FILE_SUFFIXES:
                with suppress(OSError):
                    if os.path.samestat(os.stat(path + suffix), os.stat(file)):
                        return True
        return False

    def close_file(self, file: IO[bytes]) -> None:
        """Close `file`, or defer that while this process has a connection to the same file."""
        with self._lock:
            if self.has_file(file.fileno()):
                self._deferred_files.append(file)
            else:
                file.close()


OPEN_DATABASES = OpenDatabases()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=OPEN_DATABASES.reset_state)
