"""Run tasks on local threads or forked processes."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import batched, chain, islice
from multiprocessing import current_process, get_context
from typing import cast

from osiriskit._compute.executors.base import Executor, map_batch

_TIMED_ITEM_COUNT = 3
_DEFAULT_ITEM_SECONDS = 0.004
_BATCH_SECONDS = 0.04
_MAX_BATCH_ITEM_COUNT = 16
_MIN_FORK_BATCH_COUNT = 8
_MIN_FORK_ITEM_SECONDS = 0.0004
_PARENT_POLL_INTERVAL_SECONDS = 0.2

_inherited_function: Callable[[object], object]


class LocalExecutor(Executor):
    """Runs tasks on `jobs` threads or, with `fork` on Linux, long batches in `jobs` processes."""

    def __init__(self, jobs: int, fork: bool) -> None:
        self.worker_count, self._can_fork = jobs, fork and sys.platform == "linux"
        self._pools_by_pid: dict[int, ThreadPoolExecutor] = {}

    def map[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        if self.worker_count == 1:
            return (function(item, *shared_arguments) for item in items)
        return self._iterate_results(
            self._get_pool().submit(function, item, *shared_arguments) for item in items
        )

    def map_batched[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        # Small images spend a quarter of their time in Python, under the GIL. The first items are
        # therefore timed, to choose the batch size and whether to fork.
        remaining_items, durations = iter(items), []
        for item in islice(remaining_items, _TIMED_ITEM_COUNT):
            start_time = time.perf_counter()
            result = function(item, *shared_arguments)
            durations.append(time.perf_counter() - start_time)
            yield result
        # The first call is excluded, because it also loads the compiled functions.
        item_seconds = max(durations[1:], default=_DEFAULT_ITEM_SECONDS)
        max_batch_size = 1 if self.worker_count == 1 else _MAX_BATCH_ITEM_COUNT
        batch_size = int(min(max(_BATCH_SECONDS / (item_seconds + 1e-9), 1), max_batch_size))
        batches = batched(remaining_items, batch_size, strict=False)
        first_batches = list(islice(batches, _MIN_FORK_BATCH_COUNT if batch_size > 1 else 0))
        should_fork = (
            self._can_fork
            and len(first_batches) == _MIN_FORK_BATCH_COUNT
            and item_seconds > _MIN_FORK_ITEM_SECONDS
            and not current_process().daemon  # a daemon process cannot have children
        )
        map_tasks = self._map_forked if should_fork else self.map
        yield from chain.from_iterable(
            map_tasks(
                lambda batch: map_batch(batch, function, *shared_arguments),
                chain(first_batches, batches),
            )
        )

    def close(self) -> None:
        self._get_pool().shutdown(cancel_futures=True)

    def _get_pool(self) -> ThreadPoolExecutor:
        """Return this process's pool. A forked child inherits a pool, but not its threads."""
        pid = os.getpid()
        return self._pools_by_pid.get(pid) or self._pools_by_pid.setdefault(
            pid, ThreadPoolExecutor(self.worker_count, "osiriskit")
        )

    def _map_forked[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map `function` over `items` in forked processes, which inherit it and all compiled
        code.
        """
        initializer_arguments = cast(Callable[[object], object], function), os.getpid()
        with ProcessPoolExecutor(
            self.worker_count, get_context("fork"), _initialize_worker, initializer_arguments
        ) as pool:
            yield from cast(
                Iterator[Result],
                self._iterate_results(
                    pool.submit(_call_inherited_function, item) for item in items
                ),
            )


def _call_inherited_function(item: object) -> object:
    return _inherited_function(item)


def _initialize_worker(function: Callable[[object], object], parent_pid: int) -> None:
    global _inherited_function
    _inherited_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles interrupts
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when the process `parent_pid` dies, since a killed parent cannot stop its workers."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)
