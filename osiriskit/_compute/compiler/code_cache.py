"""A Numba disk cache that is keyed on all of a function's dependencies, and may be read-only."""

import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.core import caching, config
lazy from filelock import FileLock

_CONSTANT_TYPES = int, float, str, bytes, tuple, np.generic


class _UncheckedLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """Numba's own locators reject a read-only directory. `_CacheFiles` selects the directory."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_UncheckedLocator,)


class CodeCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache of one `function`, compiled with the Numba `options`."""

    _impl_class = _CacheImplementation

    def __init__(self, function: FunctionType, options: object) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(function, options, self._impl.filename_base)


class _CacheFiles:
    """Reads from each cache directory up to the first writable one, and writes to that one.

    Numba calls `load` and `save` by those names.
    """

    def __init__(self, function: FunctionType, options: object, file_prefix: str) -> None:
        self._function, self._options, self._file_prefix = function, options, file_prefix

    def load(self, key: object) -> object:
        for locator in self._create_locators():
            with suppress(OSError):
                if (data := self._open_index(locator.get_cache_path()).load(key)) is not None:
                    return data
            if _is_writable(locator):
                break
        return None

    def save(self, key: object, data: object) -> None:
        """Save under a file lock, after deleting the data files that the index does not list.

        Numba numbers data files from an index that it updates without a lock, so two processes can
        assign one file to two signatures. It also writes the index first, which would briefly
        point readers at a stale file of that number.
        """
        if (locator := next(filter(_is_writable, self._create_locators()), None)) is None:
            return
        directory = locator.get_cache_path()
        index = self._open_index(directory)
        # On a full disk this run continues, and the next one compiles again.
        with suppress(OSError), FileLock(os.path.join(directory, "numba.lock")):
            indexed_names = set(index._load_index().values())
            for path in Path(directory).glob(f"{self._file_prefix}.*.nbc"):
                if path.name not in indexed_names:
                    path.unlink()
            index.save(key, data)

    @cached_property
    def _source_digest(self) -> bytes:
        """The digest of all dependencies, computed lazily so that the module's globals exist."""
        digest = hashlib.sha256(repr(self._options).encode())
        for content in _iterate_dependencies(self._function, set()):
            digest.update(content)
        return digest.digest()

    def _open_index(self, directory: str) -> caching.IndexDataCacheFile:
        return caching.IndexDataCacheFile(directory, self._file_prefix, self._source_digest)

    def _create_locators(self) -> Iterator[caching._CacheLocator]:
        arguments = self._function, inspect.getfile(self._function)
        if config.CACHE_DIR:
            yield caching.UserProvidedCacheLocator(*arguments)
        yield caching.InTreeCacheLocator(*arguments)
        yield caching.UserWideCacheLocator(*arguments)


def _is_writable(locator: caching._CacheLocator) -> bool:
    with suppress(OSError):
        locator.ensure_cache_path()
        return True
    return False


def _iterate_dependencies(function: FunctionType, visited: set[FunctionType]) -> Iterator[bytes]:
    """Yield the source digests and global constants of `function` and of its callees.

    None of them depends on a path or a modification time, so a copy of a cache stays valid.
    """
    visited.add(function)
    yield _hash_file(inspect.getfile(function))
    package = function.__module__.partition(".")[0]
    for name in _iterate_names(function.__code__):
        value = function.__globals__.get(name)
        # A dispatcher holds its Python function as `py_func`, and an intrinsic as `_defn`.
        attributes = getattr(value, "__dict__", {})
        value = attributes.get("py_func") or attributes.get("_defn") or value
        if isinstance(value, _CONSTANT_TYPES):
            yield f"{name}={value!r}".encode()
        elif isinstance(value, np.ndarray):
            yield f"{name}={value.dtype}{value.shape}".encode() + value.tobytes()
        elif getattr(inspect.getmodule(value), "__name__", "").partition(".")[0] != package:
            continue
        elif isinstance(value, ModuleType | type):
            yield _hash_file(inspect.getfile(value))
        elif isinstance(value, FunctionType) and value not in visited:
            yield from _iterate_dependencies(value, visited)


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
