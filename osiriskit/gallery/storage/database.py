"""Create and validate a gallery's SQLite file, and run transactions on it."""

import logging
import mmap
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from osiriskit.errors import (
    BusyError,
    InvalidInputError,
    IrisError,
    NotFoundError,
    StorageError,
    error_context,
)
from osiriskit.gallery.storage import schema
from osiriskit.gallery.storage.fork_barrier import FORK_BARRIER
from osiriskit.gallery.storage.legacy_formats import open_state, read_wal_markers
from osiriskit.gallery.storage.sidecars import LOCK_TIMEOUT_SECONDS, Sidecars, is_writable
from osiriskit.gallery.storage.tombstones import scan_erased_digests
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import (
    is_stream,
    make_output_directory,
    open_atomic,
    open_private_descriptor,
    sync_directory,
)
from osiriskit.io.open_databases import OPEN_DATABASES

type TransactionFunction[Result] = Callable[[sqlite3.Connection], Result]
_logger = logging.getLogger(__name__)
_BUSY_RETRY_SECONDS = 0.02
# Checkpoints run only under the write lock. A WAL that is reset must be truncated, or its tail
# would keep old pages.
_CONNECTION_SETTINGS_SQL = (
    "PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; PRAGMA wal_autocheckpoint=0;"
    " PRAGMA journal_size_limit=0; PRAGMA cell_size_check=ON;"
)
_FILE_SETTINGS_SQL = f"PRAGMA page_size=16384; PRAGMA application_id={schema.APPLICATION_ID};"
_JOURNAL_OFF_SQL = "PRAGMA journal_mode=OFF;"
_COPY_STEP_PAGE_COUNT = 1024
_BUSY_ERROR_CODES = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL
# Without a -shm file, SQLite reads a WAL only with a private index, which takes an exclusive lock.
# That lock fails on a read-only file, and this VFS ignores locks.
_PRIVATE_WAL_INDEX_MODE = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"


class Database:
    """A gallery file. Each transaction opens a new connection.

    Threads therefore read concurrently, an idle process keeps no WAL open, and a replaced file is
    read in its current state. Readers run during a write, and writers are serialized.
    """

    def __init__(self, path: Path) -> None:
        """Keep `path` for messages, and resolve it once so that `os.chdir` has no effect."""
        self.path, self._resolved_path = path, path.resolve()
        self._sidecars = Sidecars(self._resolved_path)
        self.staging_registry = self._sidecars.staging_registry

    @property
    def file_paths(self) -> list[Path]:
        """The paths of the gallery file and of all its sidecars."""
        return [self._resolved_path, *self._sidecars.paths]

    def has_file(self) -> bool:
        return os.path.exists(self._resolved_path)

    def is_same_file(self, other: Database) -> bool:
        return self._resolved_path.samefile(other._resolved_path)

    def is_special_file(self) -> bool:
        """Return whether the path names a directory, a pipe or a device."""
        return is_stream(self._resolved_path) or is_stream(self.path)

    def has_content(self) -> bool:
        return self.has_file() and self._resolved_path.stat().st_size > 0

    def read_gallery_id(self) -> str:
        """Return an id that only the gallery and its copies have, or "" if it has no change log."""
        token = self.run_read_transaction(
            lambda connection: open_state(connection).read_event_token(1)
        )
        return compute_short_digest(token) if token else ""

    def create_file(self, populate: TransactionFunction[None]) -> bool:
        """Create the file atomically with the content that `populate` writes.

        Return False if another process has created it first.
        """
        with _open_connection(":memory:") as memory_connection:
            memory_connection.executescript(_FILE_SETTINGS_SQL)
            populate(memory_connection)
            file_content = bytearray(memory_connection.serialize())
        file_content[18:20] = 2, 2  # the header's file format versions: 2 selects WAL mode
        make_output_directory(self._resolved_path.parent)
        with error_context(self.path), self._sidecars.acquire_write_lock():
            if self._resolved_path.exists():
                return False
            self._sidecars.delete_wal()
            with open_atomic(self._resolved_path, private=True) as file:
                file.write(file_content)
        return True

    def validate_format(self) -> None:
        """Raise unless the file is a gallery. This changes no file and creates no sidecar."""
        with translate_sqlite_errors(self.path):
            if self._resolved_path.is_dir():
                raise InvalidInputError("expected a gallery file, got a directory")
            if not self._resolved_path.is_file():
                raise NotFoundError("no such gallery")
            with self._connect_without_wal() as connection:
                schema.read_format_version(connection)

    def run_read_transaction[Result](self, transaction: TransactionFunction[Result]) -> Result:
        """Run `transaction` on a snapshot. It may be retried, so it must have no side effects."""
        with translate_sqlite_errors(self.path):
            if not self._is_writable():
                return self._read_without_writing(transaction)
            if self._has_stale_wal():
                with self._sidecars.acquire_write_lock():
                    self._discard_stale_wal()
            with self._begin_transaction("mode=rw", "BEGIN") as connection:
                return transaction(connection)

    def run_write_transaction[Result](self, transaction: TransactionFunction[Result]) -> Result:
        """Run `transaction`, and commit its changes atomically and durably."""
        with (
            self._lock_for_writing(),
            self._begin_transaction("mode=rw", "BEGIN IMMEDIATE") as connection,
        ):
            result = transaction(connection)
            connection.execute("COMMIT")
            with suppress(sqlite3.Error):  # on a full disk the changes stay in the WAL
                _run_checkpoint(connection)
            return result

    def replace_contents(self, populate: Callable[[sqlite3.Connection], bool]) -> None:
        """Atomically replace the gallery with what `populate` writes to an empty database.

        The write lock is held throughout. `populate` returns whether the gallery is readable, and
        so may be in use. A readable gallery is replaced in one transaction, and any other file by a
        rename.
        """
        staging_path = self._sidecars.restore_staging_path
        make_output_directory(self._resolved_path.parent)
        with self._lock_for_writing():
            try:
                with open_staging_database(staging_path) as staging_connection:
                    if is_readable := populate(staging_connection):
                        with self._begin_transaction("mode=rw", "BEGIN") as connection:
                            connection.execute("COMMIT")
                            _copy_pages(staging_connection, connection)
                            with suppress(sqlite3.Error):
                                _run_checkpoint(connection)
                if not is_readable:
                    with staging_path.open("rb") as file:
                        self._sidecars.copy_owner(file.fileno())
                    self._sidecars.delete_wal()
                    os.replace(staging_path, self._resolved_path)
                    sync_directory(self._resolved_path.parent)
            finally:
                self._sidecars.delete_partial_copies()

    def copy_snapshot(self, destination: sqlite3.Connection, output_path: Path) -> None:
        """Copy a snapshot to the staging database `destination`. Errors name `output_path`."""

        def copy_state(connection: sqlite3.Connection) -> None:
            with translate_sqlite_errors(output_path):
                _copy_pages(connection, destination)
                destination.execute(_JOURNAL_OFF_SQL)

        self.run_read_transaction(copy_state)

    def truncate_wal(self, timeout_seconds: float) -> bool:
        """Checkpoint and truncate the WAL. Return False if readers outlast `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            with (
                translate_sqlite_errors(self.path),
                self._sidecars.acquire_write_lock(),
                self._begin_transaction("mode=rw", "BEGIN") as connection,
            ):
                connection.execute("COMMIT")
                if _run_checkpoint(connection):
                    return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_BUSY_RETRY_SECONDS)

    def salvage_slot_counts(self) -> Iterator[int]:
        """Yield the slot count according to each readable table of a corrupt file."""
        for query in "SELECT slots FROM counts", "SELECT max(slot) + 1 FROM samples":
            with (
                suppress(sqlite3.Error, UnicodeDecodeError),
                self._connect_without_wal() as connection,
            ):
                yield from (
                    slot_count
                    for (slot_count,) in connection.execute(query).fetchmany(1)
                    if isinstance(slot_count, int)
                )

    def salvage_erased_digests(self) -> set[bytes]:
        """Scan a file that SQLite cannot read, and its WAL, for the digests of erased templates."""
        digests: set[bytes] = set()
        for path in self._resolved_path, self._sidecars.wal_path:
            if path.is_file() and path.stat().st_size:
                file = path.open("rb")
                try:
                    with mmap.mmap(
                        file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False
                    ) as content:
                        digests |= scan_erased_digests(content)
                finally:
                    OPEN_DATABASES.close_file(file)
        return digests

    def get_file_signature(self) -> tuple[int, ...]:
        """Return the file's inode, size and modification time."""
        file_status = self._resolved_path.stat()
        return file_status.st_ino, file_status.st_size, file_status.st_mtime_ns

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        """Hold the write lock, after deleting a stale WAL and abandoned partial copies."""
        with translate_sqlite_errors(self.path):
            if self._resolved_path.exists() and not self._is_writable():
                raise StorageError("the gallery or its directory is not writable")
            with self._sidecars.acquire_write_lock():
                self._discard_stale_wal()
                self._sidecars.delete_partial_copies()
                self._sidecars.grant_write_permission()
                yield

    def _read_without_writing[Result](self, transaction: TransactionFunction[Result]) -> Result:
        """Run `transaction` without write permission on the file or its directory.

        No WAL can be created, and without one SQLite takes no locks. The file is then opened as
        immutable, and `transaction` is retried if the file changed.
        """
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            initial_signature = self._read_change_signature()
            uri_parameters = self._choose_read_only_mode()
            try:
                with self._begin_transaction(uri_parameters, "BEGIN") as connection:
                    result = transaction(connection)
            except IrisError, sqlite3.Error:
                # a writer may be creating or deleting its WAL
                time.sleep(_BUSY_RETRY_SECONDS)
                if self._read_change_signature() == initial_signature:
                    raise
            else:
                if (
                    uri_parameters == "mode=ro"
                    or self._read_change_signature() == initial_signature
                ):
                    return result
        raise BusyError(
            f"timed out after {LOCK_TIMEOUT_SECONDS} s: the file was modified during every read"
        )

    def _choose_read_only_mode(self) -> str:
        """Return the URI parameters of a reader. Only "mode=ro" takes locks."""
        wal_size = self._sidecars.get_wal_size()
        if wal_size is None or self._has_stale_wal():
            return "immutable=1"
        if self._sidecars.shm_path.exists():
            return "mode=ro"
        return _PRIVATE_WAL_INDEX_MODE if wal_size else "immutable=1"

    def _read_change_signature(self) -> object:
        return (
            self._sidecars.get_wal_size(),
            self._sidecars.shm_path.exists(),
            self.get_file_signature(),
            self._read_wal_markers(),
        )

    def _is_writable(self) -> bool:
        return is_writable(self._resolved_path) and is_writable(self._resolved_path.parent)

    def _has_stale_wal(self) -> bool:
        if not self._sidecars.get_wal_size() or not (markers := self._read_wal_markers()):
            return False
        # A concurrent commit changes the file's token, so the markers are read again.
        return self._sidecars.is_wal_stale(markers) and self._read_wal_markers() == markers

    def _discard_stale_wal(self) -> None:
        if self._has_stale_wal():
            _logger.warning("%s: discarded the stale -wal file of another gallery.", self.path)
            self._sidecars.delete_wal()

    def _read_wal_markers(self) -> list[bytes] | None:
        """Return the markers of the main file, ignoring its WAL, or None during a checkpoint."""
        read_errors = IrisError, sqlite3.Error, TypeError, ValueError
        with suppress(*read_errors), self._connect_without_wal() as connection:
            return read_wal_markers(connection)
        return None

    @contextmanager
    def _connect_without_wal(self) -> Iterator[sqlite3.Connection]:
        with self._open_tracked_connection("immutable=1") as connection:
            # a checkpoint may be in progress
            connection.execute("PRAGMA writable_schema=ON")
            yield connection

    @contextmanager
    def _begin_transaction(
        self, uri_parameters: str, begin_sql: str
    ) -> Iterator[sqlite3.Connection]:
        with self._open_tracked_connection(uri_parameters) as connection:
            if uri_parameters == _PRIVATE_WAL_INDEX_MODE:
                connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
                connection.execute("PRAGMA locking_mode=EXCLUSIVE")
            # Retrying here, instead of in SQLite's busy handler, lets KeyboardInterrupt be raised.
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while True:
                try:
                    connection.executescript(
                        f"{_CONNECTION_SETTINGS_SQL} {begin_sql}; PRAGMA user_version"
                    )
                    break
                except sqlite3.OperationalError as error:
                    connection.rollback()
                    is_busy = error.sqlite_errorcode & 255 in _BUSY_ERROR_CODES
                    if not is_busy or time.monotonic() > deadline:
                        raise
            yield connection

    @contextmanager
    def _open_tracked_connection(self, uri_parameters: str) -> Iterator[sqlite3.Connection]:
        with (
            OPEN_DATABASES.track_connection(self._resolved_path),
            _open_connection(
                f"{make_sqlite_uri(self._resolved_path)}?{uri_parameters}"
            ) as connection,
        ):
            yield connection


def make_sqlite_uri(path: PurePath) -> str:
    """Return the URI of an absolute `path`. SQLite rejects a UNC server as the URI's authority."""
    quoted_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{quoted_path.removeprefix('/')}"


@contextmanager
def _open_connection(uri: str) -> Iterator[sqlite3.Connection]:
    with (
        FORK_BARRIER.track_connection(),
        closing(
            sqlite3.connect(uri, timeout=_BUSY_RETRY_SECONDS, isolation_level=None, uri=True)
        ) as connection,
    ):
        yield connection


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite's errors to subclasses of `IrisError` that name `path`."""
    with error_context(path):
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 255
            if error_code == sqlite3.SQLITE_NOTADB:
                raise InvalidInputError(
                    "not an osiriskit gallery: the file has no valid SQLite header"
                ) from error
            if error_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG):
                raise schema.make_corruption_error(f"{error!s:.80}") from error
            raise (BusyError if error_code in _BUSY_ERROR_CODES else StorageError)(
                str(error)
            ) from error


@contextmanager
def open_staging_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Create a private database at `path`. No other process opens it, so it has no journal."""
    try:
        open(path, "xb", opener=open_private_descriptor).close()
        with _open_connection(make_sqlite_uri(path)) as connection:
            connection.executescript(
                f"{_CONNECTION_SETTINGS_SQL} {_JOURNAL_OFF_SQL} {_FILE_SETTINGS_SQL}"
            )
            yield connection
            connection.execute("PRAGMA journal_mode=WAL")
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    finally:
        Sidecars(path).delete_wal()


@contextmanager
def open_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Run a block as one transaction of a staging database, which is deleted on an error."""
    connection.execute("BEGIN")
    yield
    connection.execute("COMMIT")


def _copy_pages(source: sqlite3.Connection, destination: sqlite3.Connection) -> None:
    """Copy all pages in one transaction of `destination`, in steps that can be interrupted."""
    source.backup(
        destination,
        pages=_COPY_STEP_PAGE_COUNT,
        progress=lambda *_: None,
        sleep=_BUSY_RETRY_SECONDS,
    )


def _run_checkpoint(connection: sqlite3.Connection) -> bool:
    """Move the WAL into the main file and truncate it. Return False if a reader prevents it."""
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
