"""JIT decorators. Compiled functions release the GIL, and are cached on disk."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from osiriskit._compute.compiler.code_cache import CodeCache
from osiriskit.arrays import Array

_log = logging.getLogger(__name__)
_NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` at its first call, or load it from the disk cache."""
    dispatcher = numba.njit(**_NUMBA_OPTIONS)(function)
    with suppress(RuntimeError):  # the function has no source file
        dispatcher._cache = CodeCache(cast(FunctionType, function), _NUMBA_OPTIONS)
    return cast(Function, dispatcher)


def jit_internal[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a `function` that only compiled code calls. It is cached as part of its callers."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)(function))


def to_readonly(array: Array) -> Array:
    """Return a read-only view of `array`, so that Numba compiles only one specialization."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@cache
def _log_compilation_notice() -> None:
    _log.info("Compiling for this machine. This happens only once, and can take 20 seconds.")


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, start_event: event.Event) -> None:
        if start_event.data["dispatcher"].py_func.__module__.startswith("osiriskit"):
            _log_compilation_notice()

    def on_end(self, end_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the held lock, and deadlock.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
