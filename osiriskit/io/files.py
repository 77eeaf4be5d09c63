"""Read files within a size limit, and write them atomically."""

import os
import stat
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO
lazy from concurrent.futures import ThreadPoolExecutor

from osiriskit.errors import InvalidInputError, IrisError, StorageError, error_context
from osiriskit.io.limits import check_byte_count
from osiriskit.io.open_databases import OPEN_DATABASES

FilePath = str | os.PathLike[str]
_NONBLOCKING_FLAG: int = getattr(os, "O_NONBLOCK", 0)
_SYNC_THREAD_COUNT = 16  # concurrent calls of fsync share one commit of the journal
_SYNC_BATCH_FILE_COUNT = 4096
_MAX_SYMLINK_DEPTH = 8
_unsynced_paths: ContextVar[list[str] | None] = ContextVar("unsynced_paths", default=None)


@contextmanager
def open_input(path: FilePath) -> Iterator[BufferedReader]:
    """Open `path` for reading, without ever releasing this process's locks on a gallery."""
    with error_context(path):
        if "\0" in os.fspath(path):
            raise InvalidInputError("the path must not contain a NUL character")
        if OPEN_DATABASES.has_file(path):
            raise InvalidInputError("cannot read a file of a gallery that is in use")
        file = open(path, "rb", opener=_open_nonblocking)  # noqa: SIM115
        try:
            yield file
        finally:
            OPEN_DATABASES.close_file(file)


def read_bytes(
    path: FilePath, max_byte_count: int, signature_limits: Mapping[bytes, int] = {}
) -> bytes:
    """Read the file or pipe at `path`, which must contain 1 to `max_byte_count` bytes.

    A file that starts with a key of `signature_limits` has that key's limit instead.
    """
    with open_input(path) as file:
        for signature, signature_limit in signature_limits.items():
            max_byte_count = (
                signature_limit if file.peek().startswith(signature) else max_byte_count
            )
        file_stat = os.fstat(file.fileno())
        # A pipe has no size to check beforehand.
        byte_count = file_stat.st_size if stat.S_ISREG(file_stat.st_mode) else max_byte_count
        check_byte_count(byte_count, max_byte_count)
        check_byte_count(len(data := file.read(byte_count + 1)), max_byte_count)
        if not data:
            raise InvalidInputError(
                "the pipe has no writer"
                if stat.S_ISFIFO(file_stat.st_mode)
                else "the file is empty"
            )
        return data


def has_signature(path: FilePath, *prefixes: bytes) -> bool:
    """Return whether `path` is a regular file that starts with one of `prefixes`.

    Pipes are excluded, because reading would consume their data.
    """
    with suppress(IrisError):  # the subsequent read reports the error
        if os.path.isfile(path):
            with open_input(path) as file:
                return os.read(file.fileno(), max(map(len, prefixes))).startswith(prefixes)
    return False


def _open_nonblocking(path: str, flags: int) -> int:
    """Open `path` without blocking on a named pipe that has no writer."""
    descriptor = os.open(path, flags | _NONBLOCKING_FLAG)
    if _NONBLOCKING_FLAG:
        os.set_blocking(descriptor, True)
    return descriptor


def read_text(path: FilePath, max_byte_count: int, errors: str = "strict") -> str:
    """Read `path` as UTF-8 text, with or without a byte order mark."""
    with error_context(path):
        try:
            text = read_bytes(path, max_byte_count).decode("utf-8-sig", errors)
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise InvalidInputError("not UTF-8 text; save it as UTF-8")
        return text


@contextmanager
def open_atomic(path: FilePath, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` once it is complete and synced.

    Only the owner can read a `private` file.
    """
    with error_context(path):
        output_path = os.fspath(path)
        if os.path.lexists(output_path):
            if is_stream(output_path):
                descriptor = _resolve_descriptor(output_path)
                with open(
                    output_path if descriptor is None else os.dup(descriptor), "wb"
                ) as stream:
                    yield stream
                return
            output_path = os.path.realpath(output_path)
        directory = os.path.dirname(output_path) or "."
        temporary_path = os.path.join(directory, f".{os.urandom(8).hex()}.part")
        if not os.access(directory, os.F_OK):
            os.makedirs(directory, exist_ok=True)
        unsynced_paths = _unsynced_paths.get()
        try:
            with open(
                temporary_path, "xb", 2**13, opener=open_private_descriptor if private else None
            ) as file:
                yield file
                if unsynced_paths is None:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary_path, output_path)
        except BaseException:
            Path(temporary_path).unlink(missing_ok=True)
            raise
        if unsynced_paths is None:
            sync_directory(directory)
        else:
            unsynced_paths.append(output_path)
            if len(unsynced_paths) == _SYNC_BATCH_FILE_COUNT:
                _sync_batch(unsynced_paths)


@contextmanager
def defer_file_syncs() -> Iterator[None]:
    """Sync the files that this thread writes in the block together, by the end of the block.

    A power failure inside the block may truncate them, so a rerun must be able to rewrite them.
    """
    paths: list[str] = []
    with _unsynced_paths.set(paths):
        yield
    _sync_batch(paths)


def sync_directory(directory: FilePath) -> None:
    """Flush a rename in `directory` to the disk."""
    with suppress(PermissionError):  # Windows cannot open a directory, nor POSIX a write-only one
        _sync_path(directory, os.O_RDONLY)


def _sync_batch(paths: list[str]) -> None:
    """Sync the files at `paths` and then their directories, and empty the list."""

    def sync_files(start_index: int) -> None:
        """Sync every `_SYNC_THREAD_COUNT`-th path, from `start_index`."""
        for path in paths[start_index::_SYNC_THREAD_COUNT]:
            with error_context(path), suppress(FileNotFoundError):  # a consumer may have moved it
                _sync_path(path, os.O_WRONLY)

    with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as executor:
        list(executor.map(sync_files, range(min(len(paths), _SYNC_THREAD_COUNT))))
    for directory in {os.path.dirname(path) or "." for path in paths}:
        with error_context(directory):
            sync_directory(directory)
    paths.clear()


def _sync_path(path: FilePath, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_stream(path: FilePath) -> bool:
    """Return whether `path` is a pipe, a device or an open descriptor, which is never replaced."""
    is_special_file = os.path.exists(path) and not os.path.isfile(path)
    return is_special_file or _resolve_descriptor(path) is not None


def _resolve_descriptor(path: FilePath) -> int | None:
    """Return the descriptor that `path` refers to, such as 1 for /dev/stdout, or None.

    Reopening such a path would truncate the file that it is redirected to.
    """
    descriptor_directories = {os.path.realpath("/dev/fd"), os.path.realpath("/proc/self/fd")}
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(directory) in descriptor_directories:
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def open_private_descriptor(path: str, flags: int) -> int:
    """Open `path` with mode 0600. This is an `opener` for the built-in `open`."""
    return os.open(path, flags, 0o600)


def write_atomic(path: FilePath, data: bytes | str, *, private: bool = False) -> None:
    """Write `data` to `path` through `open_atomic`."""
    with open_atomic(path, private=private) as file:
        file.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)


def make_output_directory(directory: Path) -> None:
    """Create `directory` and check that it is writable, so that a long run fails early."""
    with error_context(directory):
        if directory.exists() and not directory.is_dir():
            raise InvalidInputError("the output path must be a directory, but is a file")
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            raise StorageError("the output directory is not writable")


def normalize_path_key(path: FilePath) -> str:
    """Return a key that is equal for paths that differ only in case or Unicode normalization."""
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()
