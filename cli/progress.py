"""Report progress on stderr: a bar in a terminal, and periodic lines otherwise."""

import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

_LINE_INTERVAL_SECONDS = 5
_active_bars: list[Progress] = []


def track_progress[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Yield `items`, and report the progress. A `total` of 0 means an unknown length."""
    return (_track_with_bar if sys.stderr.isatty() else _track_with_lines)(items, total, label)


@contextmanager
def pause_progress() -> Iterator[None]:
    """Hide the progress bar while the block prints."""
    for bar in _active_bars:
        bar.stop()
    try:
        yield
    finally:
        for bar in _active_bars:
            bar.start()


def clear_progress() -> None:
    """Stop any progress bar that an exception left active, to restore the cursor."""
    while _active_bars:
        _active_bars.pop().stop()


def _track_with_bar[Item](items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    if _active_bars:  # only the outermost loop has a bar
        yield from items
        return
    console = Console(stderr=True, width=min(shutil.get_terminal_size().columns, 100))
    # By default Rich replaces sys.stdout, and would print results on stderr.
    bar = Progress(
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(label, total=total or None)
    _active_bars.append(bar)
    bar.start()
    try:
        for item_count, item in enumerate(items, 1):
            if item_count == total:  # the caller may not exhaust the iterator
                clear_progress()
            yield item
            bar.advance(task)
    finally:
        if bar in _active_bars:
            clear_progress()


def _track_with_lines[Item](items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    last_report_time = time.monotonic()
    for item_count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_report_time > _LINE_INTERVAL_SECONDS:
            print(f"{label}: {item_count:,}" + (f" of {total:,}" if total else ""), file=sys.stderr)
            last_report_time = time.monotonic()
