"""`Workers`, which selects where tasks run."""

from numbers import Real
from typing import Self

from osiriskit._compute.executors.base import Executor
from osiriskit._compute.executors.cpu_quota import count_usable_cpus
from osiriskit._compute.executors.local import LocalExecutor
from osiriskit.errors import InvalidInputError, reject_unused_options
lazy from osiriskit._compute.executors.cluster import ClusterExecutor


class Workers:
    """Threads or processes on this machine, or a Dask cluster.

    Parameters
    ----------
    jobs : int, optional
        The number of cores to use. The default is all of them, up to a container's CPU quota.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers are used instead.
    fork : bool
        Run long batches of images in forked processes, as the commands do. This scales better
        than threads on small images. Systems other than Linux always use threads.

    Attributes
    ----------
    cores : int
        The number of local cores that may be used.

    Examples
    --------
    >>> with Workers(2) as workers:
    ...     workers.cores
    2
    """

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, *, fork: bool = False
    ) -> None:
        if jobs is not None and not (isinstance(jobs, Real) and jobs >= 1 and jobs % 1 == 0):
            raise InvalidInputError(f"`jobs` must be an integer of at least 1, got {jobs!r:.40}")
        if not isinstance(scheduler, str | None):
            raise InvalidInputError(f"`scheduler` must be an address string, got {scheduler!r:.60}")
        self.cores = int(jobs or count_usable_cpus())
        self.executor: Executor
        if scheduler is None:
            self.executor = LocalExecutor(self.cores, fork)
        else:
            reject_unused_options(
                "with `scheduler`, since tasks run on the cluster's workers", jobs=jobs, fork=fork
            )
            try:
                self.executor = ClusterExecutor(scheduler)  # the first use imports Dask
            except ImportError as error:
                raise InvalidInputError(
                    f"`scheduler` requires Dask ({error}): install osiriskit[cluster]"
                ) from None

    def close(self) -> None:
        """Stop the threads, or disconnect from the cluster. Exiting a `with` block calls this."""
        self.executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
