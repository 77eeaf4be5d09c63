"""Find the first data row of a score file, and the column that holds the scores."""

import math
import re
from collections.abc import Sequence, Set
from statistics import mode
from typing import NamedTuple

from osiriskit.datasets.pairs import FILE_SUFFIX_PATTERN, PAIR_COLUMNS
from osiriskit.errors import InvalidInputError
from osiriskit.io.text.tables import (
    MAX_TITLE_ROW_COUNT,
    Table,
    find_columns,
    is_number,
    normalize_heading,
    parse_float,
)

ScoreColumn = str | int
"""A heading, or a 1-based column index."""
SUMMARY_LABELS = frozenset({"total", "sum", "mean", "average"})
_SCORE_HEADINGS = frozenset({"distance", "score", "similarity"})
_OTHER_COLUMNS = PAIR_COLUMNS | {"decision": ["decision"], "reason": ["reason"]}
_NAME_COLUMN_COUNT = 2
_LABEL_VALUE_COUNT = 2
_MAX_LISTED_COLUMN_COUNT = 12
_LAST_THOUSANDS_GROUP = re.compile(r"\d{3}\.\d*")


class ScoreLayout(NamedTuple):
    """The columns of a score file.

    `indices` maps `score`, `probe` and `reference` to their column indices, and also `decision`
    and `reason` if the header has them. `headings` is empty if there is no header.
    `is_inferred` is True if neither a heading nor the caller chose the score column.
    """

    indices: dict[str, int]
    headings: list[str]
    column_count: int
    is_inferred: bool


class _RowClassifier:
    """Distinguishes titles, the header and data rows, by the most common row in a sample."""

    def __init__(self, table: Table, has_names: bool, score_headings: Set[str]) -> None:
        self._has_names, self._score_headings = has_names, score_headings
        self._is_space_delimited = table.delimiter == " "
        rows = [cells for row in table.sample_rows if (cells := trim_row(row))]
        self._common_types = mode([_get_cell_types(cells) for cells in reversed(rows)] or [()])
        self.column_count = len(self._common_types)
        self.data_rows = [
            cells for cells in rows if len(cells) == self.column_count and self._is_data_row(cells)
        ]
        self._names = {name for cells in self.data_rows for name in cells[:-1][:_NAME_COLUMN_COUNT]}

    def is_header(self, cells: list[str]) -> bool:
        """Return whether `cells` are score or pair headings, rather than a title with them."""
        has_score = not self._score_headings.isdisjoint(map(normalize_heading, cells))
        has_pair = len(find_columns(cells, PAIR_COLUMNS)) == _NAME_COLUMN_COUNT
        if len(cells) < self.column_count:
            return has_pair
        if len(cells) > self.column_count and self._is_space_delimited:
            return has_pair and has_score
        return has_pair or has_score

    def is_header_or_data(self, row: list[str]) -> bool:
        if not (cells := trim_row(row)):
            return False
        # A row that starts with a recurring name is not a title, even if its score is invalid.
        if len(cells) == self.column_count and cells[0] and cells[0] in self._names:
            return True
        return self.is_header(cells) or self._is_data_row(cells)

    def _is_data_row(self, cells: list[str]) -> bool:
        types = _get_cell_types(cells)
        if types == self._common_types and set(types) != {str}:
            return True
        if (
            "not compared" in cells
            or sum(bool(FILE_SUFFIX_PATTERN.search(cell)) for cell in cells) > 1
        ):
            return True
        is_numeric = [cell_type is not str for cell_type in types]
        lacks_names = self._has_names and len(cells) <= _NAME_COLUMN_COUNT
        if lacks_names or not (any(is_numeric) and cells[0]):
            return False
        has_words = any(map(str.isalpha, " ".join(cells).replace(",", " ").split()))
        if has_words and types[-1] is int and int(cells[-1][:9]) > 1 and float not in types:
            return False  # a title that ends in a year
        return is_numeric[-1] or is_numeric == [
            common_type is not str for common_type in self._common_types
        ]


def read_score_layout(
    table: Table, has_names: bool, score_column: ScoreColumn | None
) -> ScoreLayout:
    """Read `table` up to its header or its first row of scores, and return its layout."""
    column_text = str(score_column).strip()
    is_heading = score_column is not None and not column_text.isdecimal()
    score_headings = {normalize_heading(column_text)} if is_heading else _SCORE_HEADINGS
    classifier = _RowClassifier(table, has_names, score_headings)
    rows, column_count = classifier.data_rows, classifier.column_count
    title_rows, first_row = table.read_preamble(classifier.is_header_or_data, MAX_TITLE_ROW_COUNT)
    if not (first_row := trim_row(first_row)):
        raise InvalidInputError("the file has no scores")
    headings = first_row if classifier.is_header(first_row) else []
    if table.delimiter == " " and headings[:1] == ["#"]:  # as `numpy.savetxt` writes a header
        headings = headings[1:]
    indices = find_columns(headings, _OTHER_COLUMNS)
    # Unrecognized headings are used only to describe the columns in error messages.
    titles = headings or next((row for row in title_rows[-1:] if len(row) == column_count), [])
    descriptions = _describe_columns(titles, rows[0] if rows else first_row)

    candidates = [i for i, cell in enumerate(headings) if normalize_heading(cell) in score_headings]
    if column_text.isdecimal():
        candidates = [i for i in range(len(descriptions)) if str(i + 1) == column_text]
    if is_inferred := score_column is None and not candidates:
        excluded_indices = (
            {indices.get("probe", 0), indices.get("reference", 1)} if has_names else set()
        )
        # Without a numeric column, parsing the last column raises the error.
        candidates = _infer_score_columns(rows, excluded_indices, table.delimiter) or [
            max(column_count, len(headings)) - 1
        ]
    if len(candidates) != 1:
        raise _make_ambiguity_error(descriptions, candidates, score_column, table.delimiter)
    name_indices = [i for i in range(_NAME_COLUMN_COUNT + 1) if i != candidates[0]]
    defaults = {"score": candidates[0], "probe": name_indices[0], "reference": name_indices[1]}
    return ScoreLayout(defaults | indices, headings, len(headings) or column_count, is_inferred)


def trim_row(cells: Sequence[str]) -> list[str]:
    """Return `cells` without trailing empty cells, or `[]` for a summary row such as `Total`."""
    trimmed_cells = list(cells)
    while trimmed_cells and not trimmed_cells[-1]:
        trimmed_cells.pop()
    return [] if trimmed_cells and trimmed_cells[0].lower() in SUMMARY_LABELS else trimmed_cells


def _get_cell_types(cells: Sequence[str]) -> tuple[type, ...]:
    return tuple((int if cell.isdecimal() else float) if is_number(cell) else str for cell in cells)


def _infer_score_columns(
    rows: Sequence[Sequence[str]], name_indices: set[int], delimiter: str
) -> list[int]:
    """Return the indices of the numeric columns of `rows`, excluding `name_indices`.

    If only the last has fractional values, return it alone, provided that the others are
    identifiers (the first two columns) or binary labels.
    """
    columns = {
        index: numeric_cells
        for index, cells in enumerate(zip(*rows, strict=True))
        if index not in name_indices and (numeric_cells := list(filter(is_number, cells)))
    }
    if len(columns) < 2:
        return list(columns)
    *other_indices, last_index = columns
    last_cells = columns[last_index]
    # The digits after a decimal comma or a thousands separator are not a separate column.
    may_be_fragment = delimiter == "," and (
        not any("." in cell for cell in last_cells)
        or all(map(_LAST_THOUSANDS_GROUP.fullmatch, last_cells))
    )
    are_labels = all(
        not _has_fractions(columns[index])
        and (index < _NAME_COLUMN_COUNT or len(set(columns[index])) <= _LABEL_VALUE_COUNT)
        for index in other_indices
    )
    is_score = _has_fractions(last_cells) and are_labels and not may_be_fragment
    return [last_index] if is_score else list(columns)


def _has_fractions(cells: Sequence[str]) -> bool:
    return any(math.isfinite(value) and not value.is_integer() for value in map(parse_float, cells))


def _describe_columns(headings: Sequence[str], example_row: Sequence[str]) -> list[str]:
    """Return each column's 1-based index, followed by its heading or else by an example value."""
    labels = [
        *(f"'{heading:.30}'" for heading in headings),
        *(f"such as {cell:.30}" for cell in example_row[len(headings) :]),
    ]
    return [f"{one_based_index} ({label})" for one_based_index, label in enumerate(labels, 1)]


def _make_ambiguity_error(
    descriptions: Sequence[str],
    candidates: Sequence[int],
    score_column: ScoreColumn | None,
    delimiter: str,
) -> InvalidInputError:
    if not candidates:
        columns = ", ".join(descriptions[:_MAX_LISTED_COLUMN_COUNT])
        return InvalidInputError(f"`score_column` is {score_column}, but the columns are {columns}")
    columns = " or ".join(descriptions[index] for index in candidates[:_MAX_LISTED_COLUMN_COUNT])
    remedy = ". If a comma is part of the score, save it with a decimal point" * (delimiter == ",")
    return InvalidInputError(
        f"the score could be column {columns}; set `score_column` to its index or heading{remedy}"
    )
