"""Print a table or a JSON list of any length, from pages of columns."""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import cast

lazy from rich.cells import cell_len

from osiriskit.cli import exit_codes, output
from osiriskit.errors import IrisError
from osiriskit.io.text.columns import Column

CellColumn = Column[str | int | None]


def print_pages(
    headings: Sequence[str], pages: Iterable[Sequence[CellColumn]], as_json: bool
) -> None:
    """Print `pages` as one table, or as one JSON array if `as_json`. No page may be empty."""
    (_print_json_array if as_json else _print_table)(headings, pages)


def _print_table(headings: Sequence[str], pages: Iterable[Sequence[CellColumn]]) -> None:
    """Print `pages`, padding each column to the width of its widest cell so far."""
    widths, header_rows = list(map(len, headings)), [headings]
    for page in pages:
        columns = [_format_cells(column, str, "-") for column in page]
        for column_index, column in enumerate(columns[:-1]):
            cells, widths[column_index] = _pad_cells(column.values, widths[column_index])
            columns[column_index] = Column(cells, column.codes)
        lines = chain(
            ([*map(str.ljust, row, widths, strict=True)] for row in header_rows),
            zip(*columns, strict=True),
        )
        output.print_result("\n".join(map("  ".join, lines)))
        header_rows = []
    if header_rows:
        output.print_result("  ".join(headings))


def _print_json_array(headings: Sequence[str], pages: Iterable[Sequence[CellColumn]]) -> None:
    element_format, separator = " {" + ", ".join(f'"{name}": %s' for name in headings) + "}", "[\n"
    try:
        for page in pages:
            columns = (
                _format_cells(column, json.encoder.encode_basestring_ascii, "null")
                for column in page
            )
            elements = ",\n".join(map(element_format.__mod__, zip(*columns, strict=True)))
            print(separator, elements, sep="", end="")
            separator, output.invocation.has_printed_json = ",\n", True
    except IrisError as error:
        if output.invocation.has_printed_json:  # stdout must stay one valid JSON value
            last_element = {
                "error": exit_codes.get_error_kind(error),
                **output.serialize_error(error),
            }
            print(f",\n {json.dumps(last_element)}\n]")
        raise
    print("[]" if separator == "[\n" else "\n]")


def _format_cells(
    column: CellColumn, format_text: Callable[[str], str], null_text: str
) -> Column[str]:
    """Convert `column` to text, with `format_text` for strings and `null_text` for None."""
    value_types = set(map(type, column.values[: 1 if column.codes is None else None]))
    if value_types == {str}:
        texts = cast(Column[str], column)
        return texts if format_text is str else texts.map_values(format_text)
    if value_types == {int}:
        return column.map_values(repr)
    return column.map_values(
        lambda value: (
            null_text
            if value is None
            else format_text(value)
            if isinstance(value, str)
            else repr(value)
        )
    )


def _pad_cells(cells: Sequence[str], width: int) -> tuple[Sequence[str], int]:
    """Return `cells`, escaped and padded to a common width of at least `width`, and that width."""
    if (joined_text := "".join(cells)).isascii() and joined_text.isprintable():
        lengths = set(map(len, cells))
        width = max(width, *lengths)
        return cells if lengths == {width} else list(map(str.ljust, cells, repeat(width))), width
    cells = list(map(output.escape_unprintable, cells))
    cell_widths = list(map(cell_len, cells))
    width = max(width, *cell_widths)
    return [
        cell + " " * (width - cell_width)
        for cell, cell_width in zip(cells, cell_widths, strict=True)
    ], width
