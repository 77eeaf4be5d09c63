"""The base class of the local and cluster executors."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

_PENDING_TASKS_PER_WORKER = 3


class Executor(ABC):
    """Runs `worker_count` tasks at a time. The default methods assume shared memory."""

    worker_count: int

    @abstractmethod
    def map[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        """Yield `function(item, *shared_arguments)` for `items` in order, with a bounded queue."""

    @abstractmethod
    def map_batched[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        items: Iterable[Item],
        *shared_arguments: *Shared,
    ) -> Iterator[Result]:
        """Run `map` in batches, which suits many short tasks such as encoding images."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers, or disconnect from them."""

    def broadcast_value[Item](self, value: Item) -> Item:
        """Return a handle for `value` to pass to `map`. A cluster receives the value only once."""
        return value

    def scatter_value[Item](self, value: Item) -> Item:
        """Return a handle for a large `value`, which is stored on one worker and is lost if that
        dies.
        """
        return value

    def is_lost(self, handle: object) -> bool:
        """Return whether the worker that stored the data of the `scatter_value` `handle` has
        died.
        """
        return False

    def map_scattered[Item, *Shared, Result](
        self,
        function: Callable[[Item, *Shared], Result],
        get_items: Callable[[], Iterable[Item]],
        *shared_arguments: *Shared,
    ) -> list[Result]:
        """Run `map` over items with scattered data.

        `get_items` is called again after a data loss.
        """
        return list(self.map(function, get_items(), *shared_arguments))

    def _wait_for_result[Result](self, future: Future[Result]) -> Result:
        return future.result()

    def _iterate_results[Result](self, futures: Iterable[Future[Result]]) -> Iterator[Result]:
        """Yield the results of `futures` in order, and cancel the pending ones on exit."""
        pending_futures: deque[Future[Result]] = deque()
        try:
            for future in futures:
                pending_futures.append(future)
                if len(pending_futures) > _PENDING_TASKS_PER_WORKER * self.worker_count:
                    yield self._wait_for_result(pending_futures.popleft())
            while pending_futures:
                yield self._wait_for_result(pending_futures.popleft())
        finally:
            self._cancel_futures(pending_futures)

    def _cancel_futures[Result](self, futures: Iterable[Future[Result]]) -> None:
        for future in futures:
            future.cancel()


def map_batch[Item, *Shared, Result](
    batch: Iterable[Item], function: Callable[[Item, *Shared], Result], *shared_arguments: *Shared
) -> list[Result]:
    """Return `function(item, *shared_arguments)` for each item of `batch`."""
    return [function(item, *shared_arguments) for item in batch]
