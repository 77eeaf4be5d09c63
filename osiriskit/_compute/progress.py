"""Progress reporting for long loops. It is disabled until a caller sets `progress_display`."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Protocol


class ProgressDisplay(Protocol):
    def __call__[Item](
        self, items: Iterable[Item], total: int, label: str, /
    ) -> Iterable[Item]: ...


progress_display: ContextVar[ProgressDisplay | None] = ContextVar("display", default=None)


def track_progress[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Wrap `items` in the current progress display, if one is set."""
    display = progress_display.get()
    return display(items, total, label) if display else items
