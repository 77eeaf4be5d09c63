"""Run tasks on a Dask cluster."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import cache
from itertools import batched, chain
from typing import cast

import distributed
from distributed.comm.core import CommClosedError

from osiriskit._compute.executors.base import Executor, map_batch
from osiriskit.errors import InvalidInputError, IrisError, NotFoundError

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 60
_RESTART_TIMEOUT_SECONDS = 15  # a nanny takes several seconds to restart a dead worker
_UPDATE_INTERVAL_SECONDS = 1
_MAX_ATTEMPT_COUNT = 8
_BATCH_ITEM_COUNT = 10
_RETRY_DELAY_SECONDS = 0.2  # the scheduler reports each lost worker asynchronously
_POLL_INTERVAL_SECONDS = 0.1


class ClusterError(IrisError):
    """The Dask cluster has no workers, or the connection to its scheduler was lost."""


class ClusterExecutor(Executor):
    """Runs tasks on the workers of a Dask `scheduler`, which must have the same osiriskit build."""

    def __init__(self, scheduler: str) -> None:
        self._address, self._pid = scheduler, os.getpid()
        self._verified_workers: set[str] = set()
        self._next_update_time = 0.0
        try:
            self._client = distributed.Client(
                scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise NotFoundError(
                f"cannot connect to the Dask scheduler ({error})", scheduler
            ) from error
        try:
            with self._translate_dask_errors():
                self._wait_for_worker(_FIRST_WORKER_TIMEOUT_SECONDS)
                self._update_workers()
        except BaseException:
            self.close()
            raise

    def map[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        return self._iterate_results(
            self._submit_task(
                _call_with_release_check, _get_local_release(), function, item, *shared_arguments
            )
            for item in items
        )

    def map_batched[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        return chain.from_iterable(
            self.map(
                map_batch,
                batched(items, _BATCH_ITEM_COUNT, strict=False),
                function,
                *shared_arguments,
            )
        )

    def map_scattered[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        get_items: Callable[[], Iterable[Item]],
        *shared_arguments: *Shared,
    ) -> list[Result]:
        for _ in range(_MAX_ATTEMPT_COUNT):
            try:
                return super().map_scattered(function, get_items, *shared_arguments)
            except _DataLostError:
                time.sleep(_RETRY_DELAY_SECONDS)
        raise ClusterError(f"a worker was lost in all {_MAX_ATTEMPT_COUNT} attempts", self._address)

    def broadcast_value[Item](self, value: Item) -> Item:
        # The scheduler can rerun a task if a worker dies, but cannot restore scattered data.
        # The closure hides `value` from Dask, which would search tuples and lists for tasks.
        return cast(Item, self._submit_task(lambda: value))

    def scatter_value[Item](self, value: Item) -> Item:
        with self._translate_dask_errors():
            self._wait_for_worker(_RESTART_TIMEOUT_SECONDS)
            return cast(Item, self._client.scatter([value], hash=False)[0])

    def is_lost(self, handle: object) -> bool:
        return bool(cast(distributed.Future[object], handle).status != "finished")

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._client.close()

    def _submit_task[Result](
        self, function: Callable[..., Result], *arguments: object
    ) -> Future[Result]:
        with self._translate_dask_errors():
            self._update_workers()
            return cast(Future[Result], self._client.submit(function, *arguments, pure=False))

    def _wait_for_result[Result](self, future: Future[Result]) -> Result:
        with self._translate_dask_errors():
            while True:
                try:
                    return future.result(timeout=1)
                except TimeoutError:
                    # the transfer is slow, or the task raised TimeoutError
                    if future.done():
                        return future.result()
                    self._wait_for_worker(_RESTART_TIMEOUT_SECONDS)

    def _cancel_futures[Result](self, futures: Iterable[Future[Result]]) -> None:
        if self._client.status == "running":
            with self._translate_dask_errors():
                super()._cancel_futures(futures)

    def _update_workers(self) -> None:
        """Update `worker_count`, and verify the release of each new worker."""
        if time.monotonic() < self._next_update_time:
            return
        thread_counts = self._client.nthreads()
        if new_workers := list(thread_counts.keys() - self._verified_workers):
            # A worker that fails to answer is retried at the next update.
            releases = self._client.run(
                _make_release_reader(), workers=new_workers, on_error="ignore"
            )
            for worker_address, release in releases.items():
                _require_release(_get_local_release(), release, worker_address)
            self._verified_workers.update(releases)
        self.worker_count = max(2, sum(thread_counts.values()))
        self._next_update_time = time.monotonic() + _UPDATE_INTERVAL_SECONDS

    def _wait_for_worker(self, timeout_seconds: float) -> None:
        """Wait until the scheduler has a worker, or raise after `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the scheduler has no workers after {timeout_seconds} s", self._address
                )
            time.sleep(_POLL_INTERVAL_SECONDS)

    @contextmanager
    def _translate_dask_errors(self) -> Iterator[None]:
        """Raise Dask's errors as `ClusterError`.

        A broken connection raises many exception types, so the client's status is checked too.
        """
        if os.getpid() != self._pid:
            raise InvalidInputError(
                "a Dask connection cannot be used in a forked child; create `Workers` in the child",
                self._address,
            )
        try:
            yield
        except distributed.KilledWorker as error:
            raise ClusterError(
                f"a task repeatedly crashed its workers ({error.task})", self._address
            ) from error
        except Exception as error:
            if (
                isinstance(error, CommClosedError)
                or self._client.status != "running"
                or "scheduler-conn" in str(error)
            ):
                raise ClusterError(
                    "the connection to the scheduler was lost", self._address
                ) from error
            if isinstance(error, CancelledError):
                raise _DataLostError(
                    "a worker was lost with its scattered data", self._address
                ) from error
            raise


class _DataLostError(ClusterError):
    """A worker died while it stored data from `scatter_value`."""


def _make_release_reader() -> Callable[[], str]:
    """Return a nested function, which is pickled by value and so runs under any release."""

    def read_release() -> str:
        import hashlib
        from importlib import import_module, metadata
        from pathlib import Path

        try:
            version = metadata.version("osiriskit")
            package_directory = Path(import_module("osiriskit").__path__[0])
        except ImportError:
            return "none"
        # Two builds of one version can differ in their code or network weights.
        source_paths = (
            path for path in package_directory.rglob("*") if path.suffix in (".py", ".npz", ".json")
        )
        digest = hashlib.sha256()
        for path in sorted(source_paths, key=lambda path: path.parts):
            if path.relative_to(package_directory).parts[0] not in ("cli", "kernels", "points"):
                digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
        return f"{version} (build {digest.hexdigest()[:8]})"

    return read_release


@cache
def _get_local_release() -> str:
    return _make_release_reader()()


def _require_release(expected_release: str, actual_release: str, worker_address: str) -> None:
    if actual_release != expected_release:
        raise InvalidInputError(
            f"this worker has osiriskit {actual_release}, but the caller has {expected_release}."
            " A different release or segmenter produces different templates, so install the same"
            " build on every machine",
            worker_address,
        )


def _call_with_release_check[Result](
    release: str, function: Callable[..., Result], *arguments: object
) -> Result:
    """Call `function` if this worker has `release`. Workers may join between two updates."""
    _require_release(release, _get_local_release(), distributed.get_worker().address)
    return function(*arguments)
