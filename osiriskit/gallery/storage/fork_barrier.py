"""Keep `os.fork` from copying an open SQLite connection into a child process.

SQLite tracks its file locks per process. A child that inherits that state takes no locks of its
own, so it could hang or corrupt the gallery.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from osiriskit.errors import StorageError

_FORK_TIMEOUT_SECONDS = 5


class ForkBarrier:
    """Delays a fork until the other threads have closed their connections."""

    def __init__(self) -> None:
        self._has_inherited_connection = False
        self._reset_state()

    @contextmanager
    def track_connection(self) -> Iterator[None]:
        """Count the calling thread as having a connection open, once no fork is pending."""
        if self._has_inherited_connection:
            raise StorageError(
                "this process was forked during a gallery transaction, so it cannot open a gallery;"
                " use the spawn or forkserver start method"
            )
        thread_id = threading.get_ident()
        with self._condition:
            self._condition.wait_for(
                lambda: not self._pending_fork_count or thread_id in self._connection_counts
            )
            self._connection_counts[thread_id] += 1
        try:
            yield
        finally:
            with self._condition:
                self._connection_counts -= Counter([thread_id])
                self._condition.notify_all()

    def prepare_fork(self) -> None:
        """Wait for the connections to close, and keep new ones from opening."""
        with self._condition:
            self._pending_fork_count += 1
            if threading.get_ident() not in self._connection_counts:
                self._condition.wait_for(lambda: not self._connection_counts, _FORK_TIMEOUT_SECONDS)

    def resume_parent(self) -> None:
        with self._condition:
            self._pending_fork_count -= 1
            self._condition.notify_all()

    def resume_child(self) -> None:
        self._has_inherited_connection |= bool(self._connection_counts)
        self._reset_state()

    def _reset_state(self) -> None:
        self._condition = threading.Condition()
        self._connection_counts = Counter[int]()
        self._pending_fork_count = 0


FORK_BARRIER = ForkBarrier()
if sys.platform != "win32":
    os.register_at_fork(
        before=FORK_BARRIER.prepare_fork,
        after_in_parent=FORK_BARRIER.resume_parent,
        after_in_child=FORK_BARRIER.resume_child,
    )
