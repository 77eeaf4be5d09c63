"""Print results to stdout, and messages to stderr."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path

lazy from rich.cells import cell_len

from osiriskit._compute.progress import progress_display
from osiriskit.cli import exit_codes, progress
from osiriskit.errors import IrisError, format_count
lazy from osiriskit.decision.results import Match
lazy from osiriskit.evaluation import Evaluation
lazy from osiriskit.evaluation.report.tables import build_result_tables
lazy from osiriskit.gallery import Enrolment

logger = logging.getLogger("osiriskit")
_PARAMETER_PATTERN = re.compile(r"`([a-z_]+)`")


@dataclass
class _Invocation:
    """The state of the running command's output.

    `flags` maps the names of the library's parameters to this command's flags.
    """

    flags: dict[str, str] = field(default_factory=dict)
    has_printed_json: bool = False


invocation = _Invocation()


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(
            ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        )


@contextmanager
def redirect_messages() -> Iterator[None]:
    """Print the library's log records and progress to stderr, for the duration of the block."""
    handler, token, level = (
        _MessageHandler(),
        progress_display.set(_track_unless_quiet),
        logger.level,
    )
    invocation.flags, invocation.has_printed_json = {}, False
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        progress_display.reset(token)
        progress.clear_progress()


def print_message(message: str) -> None:
    with progress.pause_progress():
        print(escape_unprintable(replace_parameters_with_flags(message)), file=sys.stderr)


def replace_parameters_with_flags(message: str) -> str:
    """Replace each `parameter` in `message` with its flag, if the running command has one."""
    return _PARAMETER_PATTERN.sub(
        lambda keyword: invocation.flags.get(keyword[1], keyword[0]), message
    )


def print_result(text: str) -> None:
    encoding = sys.stdout.encoding
    with progress.pause_progress() if sys.stdout.isatty() else nullcontext():
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def escape_unprintable(text: str) -> str:
    """Escape line breaks and terminal control codes in `text`."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))
    invocation.has_printed_json = True


def print_error_json(error: IrisError, kind: str) -> None:
    """Print `error` as the command's JSON result, unless one has been printed."""
    if not invocation.has_printed_json:
        print_json({"error": kind, **serialize_error(error)})


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    columns = []
    for column in zip(headings, *rows, strict=True):
        cells = [escape_unprintable("-" if value is None else str(value)) for value in column]
        lengths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        width = max(lengths)
        columns.append([c + " " * (width - n) for c, n in zip(cells, lengths, strict=True)])
    print_result("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def print_match(match: Match, as_json: bool) -> None:
    if as_json:
        print_json(asdict(match))
    elif match.distance is None:
        print_result(escape_unprintable(f"{match.decision}: {match.reason}"))
    else:
        details = (
            f" (hamming {match.hamming}, {match.bits} bits, rotated {match.rotation_deg} degrees)"
        )
        print_result(f"{match.decision}: distance {match.distance}{details if match.bits else ''}")
    explain_undecided(match.decision, match.reason)


def explain_undecided(decision: str, reason: str | None, probe: str = "") -> None:
    if decision == "undecided":
        no_threshold_reason = (
            "no threshold was measured for these settings; give `threshold`, or a `profile` file"
        )
        logger.info("%s: %s.", probe or "Undecided", reason or no_threshold_reason)


def print_evaluation(result: Evaluation, as_json: bool) -> int:
    if as_json:
        print_json(result.metrics())
    else:
        for table_index, table in enumerate(build_result_tables(result.runs, brief=True)):
            if table_index:
                print_result("\n" + escape_unprintable(table.title))
            print_table(table.headings, table.rows)
    return print_failures(result.failures)


def print_report(result: Evaluation, report_directory: Path, as_json: bool = False) -> int:
    logger.info(
        "%s. See %s",
        format_count(len(result.suspects), "suspect label"),
        report_directory / "report.html",
    )
    return print_evaluation(result, as_json)


def print_batch_summary(
    counts: dict[str, int], failures: Sequence[IrisError], as_json: bool
) -> int:
    counts = counts | {"failed": len(failures)}
    if as_json:
        print_json(counts | {"failures": _serialize_errors(failures)})
    else:
        print_result(", ".join(f"{count:,} {label}" for label, count in counts.items()))
    return print_failures(failures)


def print_enrollment_json(enrollment: Enrolment) -> None:
    print_json(vars(enrollment) | {"refused": _serialize_errors(enrollment.refused)})


def _serialize_errors(failures: Sequence[IrisError]) -> list[dict[str, str | None]]:
    return list(map(serialize_error, failures))


def serialize_error(error: IrisError) -> dict[str, str | None]:
    reason = replace_parameters_with_flags(error.reason)
    return {"path": error.path, "reason": reason, "reason_code": error.reason_code}


def print_failures(failures: Sequence[IrisError]) -> int:
    """Print each of `failures`, and return the batch's exit code."""
    for failure in failures:
        print_message(f"Failed: {failure}")
    return exit_codes.INCOMPLETE if failures else exit_codes.SUCCESS


def _track_unless_quiet[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    return (
        progress.track_progress(items, total, label) if logger.isEnabledFor(logging.INFO) else items
    )
