"""The `osiriskit` command: dispatch to a subcommand, and map errors to exit codes."""

import errno
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

import click

from osiriskit.cli import exit_codes, output
from osiriskit.errors import InvalidInputError, IrisError, NotFoundError, StorageError

_COMMANDS = [
    *("demo", "check", "encode", "match", "inspect", "evaluate", "gallery"),
    *("osiris", "synth", "kernels", "segmenter", "normalizer", "deep"),
]
_GALLERY_COMMANDS = "enroll", "identify", "verify", "dedupe"
_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_LEARN_EXTRA_MODULES = "torch", "safetensors"


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"osiriskit.cli.{cmd_name}"), f"run_{cmd_name}_command")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _GALLERY_COMMANDS:
            ctx.fail(f"No such command '{args[0]}'. Did you mean 'gallery {args[0]}'?")
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="osiriskit")
def osiriskit() -> None:
    """Iris recognition. To see it work, run `osiriskit demo`."""


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit code."""
    try:
        with (
            output.redirect_messages(),
            osiriskit.make_context("osiriskit", list(arguments)) as context,
        ):
            exit_code = osiriskit.invoke(context)
        sys.stdout.flush()
        return int(exit_code or 0)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except BrokenPipeError:
        _discard_stdout()
        return exit_codes.BROKEN_PIPE
    except (Exception, KeyboardInterrupt) as exception:
        error, kind, exit_code = _classify_exception(exception)
        with suppress(OSError):  # stdout and stderr can be on the disk that is full
            if isinstance(exception, click.ClickException):
                exception.show()
            else:
                output.print_message("Interrupted." if kind == "interrupted" else f"Error: {error}")
            if "--json" in takewhile("--".__ne__, arguments):
                output.print_error_json(error, kind)
        return exit_code


def _classify_exception(exception: BaseException) -> tuple[IrisError, str, int]:
    """Return the error to report, its kind for the JSON key `error`, and the exit code."""
    match exception:
        case IrisError():
            return (
                exception,
                exit_codes.get_error_kind(exception),
                exit_codes.get_error_exit_code(exception),
            )
        case click.ClickException():
            return InvalidInputError(exception.format_message()), "usage", exit_codes.USAGE_ERROR
        case KeyboardInterrupt() | click.Abort():
            return InvalidInputError("interrupted"), "interrupted", exit_codes.INTERRUPTED
        case OSError(errno=int(code), filename=None) if code in _DISK_FULL_ERRNOS:
            _discard_stdout()
            return (
                StorageError(os.strerror(code).lower(), "stdout"),
                "storage",
                exit_codes.USAGE_ERROR,
            )
        case ModuleNotFoundError(name=name) if name in _LEARN_EXTRA_MODULES:
            advice = "Install the learn extra: pip install '.[learn]' in osiriskit's directory"
            error = NotFoundError(f"this command needs {name}. {advice}")
            return error, "not_found", exit_codes.USAGE_ERROR
    traceback.print_exception(exception)
    return (
        IrisError(f"an internal error of osiriskit: {exception!r}"),
        "internal",
        exit_codes.INTERNAL_ERROR,
    )


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_and_exit() -> NoReturn:
    # Each worker processes entire images, so the libraries' thread pools would oversubscribe the
    # cores.
    for name in "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS":
        os.environ.setdefault(name, "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # decoding failures raise IrisError
    # Numba imports SciPy's BLAS only to test for it, which costs 10% of a short run.
    sys.modules.setdefault("scipy.linalg.cython_blas", None)  # type: ignore[arg-type]
    # Importing Numba allocates many objects and no cycles; collecting costs 10% of a short run.
    gc.set_threshold(200_000)
    # Freeing a large block raises glibc's mmap threshold, so image buffers are then reused.
    bytes(16 * 2**20)
    code = main(sys.argv[1:])
    # Skip the garbage collection at exit, unless Triton is loaded, which would report leaks.
    if "triton" not in sys.modules:
        gc.freeze()
    sys.exit(code)
