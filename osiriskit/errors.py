"""The exception types, and helpers that attach a path to an error or collect a batch's errors.

A message names a parameter in backticks, such as `force`, and never a command or a flag. The
command line shows the parameters that it has as flags.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager


class IrisError(Exception):
    """Bad input or a wrong call. The message is one line that names the file and the cause.

    Attributes
    ----------
    path : str or None
        The file at fault, if there is one.
    reason : str
        The message without that file's name.
    reason_code : str or None
        A stable identifier of the cause, if an image or a sample was refused.

    Examples
    --------
    >>> from osiriskit import read_image
    >>> try:
    ...     read_image("absent.png")
    ... except IrisError as error:
    ...     print(error.path, "-", error.reason)
    absent.png - no such file or directory
    """

    path: str | None = None
    reason_code: str | None = None

    def __init__(
        self,
        message: str = "",
        path: str | os.PathLike[str] | None = None,
        *,
        reason_code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.path = os.fspath(path or "") or None
        self.reason_code = reason_code or self.reason_code

    @property
    def reason(self) -> str:
        """The message without the file's name."""
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class InvalidInputError(IrisError):
    """An argument or the content of a file is invalid, or exceeds a limit."""


class NotFoundError(IrisError):
    """A file, a directory, a subject or a sample does not exist."""


class BusyError(IrisError):
    """A timeout expired while another process held a lock. The call can be retried."""


class StorageError(IrisError):
    """The file system or the database failed to read or write."""


class NoEyeError(IrisError):
    """The image was read, but shows no iris that can be used."""

    reason_code = "no_eye"


class TwoEyesError(NoEyeError):
    """The image shows two eyes where one is needed, and neither was chosen."""

    reason_code = "two_eyes"


class RefusedError(IrisError):
    """A gallery did not store a sample, because of its quality or its identity."""


class MismatchError(IrisError):
    """Templates were made by different schemes, so they cannot be compared."""


class DamagedError(StorageError):
    """A gallery is corrupt: a checksum or a consistency check failed."""


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 sample` or `1,200 samples`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def make_batch_error(failures: Sequence[IrisError]) -> IrisError:
    """Return one error for a batch in which every input failed."""
    return type(failures[0])(f"none of the {len(failures):,} files could be used. {failures[0]}")


def collect_distinct_errors(results: Iterable[object]) -> list[IrisError]:
    """Return the errors among `results`, without repeated messages."""
    return list(
        {str(result): result for result in results if isinstance(result, IrisError)}.values()
    )


def reject_unused_options(reason: str, **settings: object) -> None:
    """Raise if any of `settings` is neither None nor False. `reason` says why it has no effect."""
    for name, value in settings.items():
        if value is not None and value is not False:
            raise InvalidInputError(f"`{name}` has no effect {reason}")


@contextmanager
def error_context(path: str | os.PathLike[str]) -> Iterator[None]:
    """Set `path` on errors that have none, and convert `OSError` to `IrisError`."""
    try:
        yield
    except IrisError as error:
        error.path = error.path or os.fspath(path) or None
        raise
    except BrokenPipeError:
        raise
    except OSError as cause:
        reason = cause.strerror or str(cause)
        error_type = NotFoundError if isinstance(cause, FileNotFoundError) else StorageError
        raise error_type(reason[:1].lower() + reason[1:], path) from cause


def call_catching_errors[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result | IrisError:
    """Return the result of `function`, or the `IrisError` that it raised."""
    try:
        return function(*arguments)
    except IrisError as error:
        # A traceback would keep the failed image in memory.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
