"""Read score files: those of osiriskit and OSIRIS, or any table with a score column."""

import logging
import re
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import PairList
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.evaluation.runs.score_columns import (
    SUMMARY_LABELS,
    ScoreColumn,
    ScoreLayout,
    read_score_layout,
    trim_row,
)
from osiriskit.io.files import FilePath
from osiriskit.io.text.tables import (
    Table,
    is_number,
    normalize_heading,
    open_table,
    unescape_cell,
)

_log = logging.getLogger(__name__)
NO_DECISION, MATCH, NO_MATCH, WITHHELD, _UNKNOWN_DECISION = range(5)
"""A file's decision on a pair. The guard withholds a match as `undecided`, with a reason."""
_DECISIONS = {
    "match": MATCH,
    "no match": NO_MATCH,
    "undecided": NO_DECISION,
    "not compared": NO_DECISION,
}
_LABEL_VALUES = -1, 0, 1
_THOUSANDS_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")


class ScoreFile(NamedTuple):
    """The content of a score file. A failed comparison is NaN, and `decisions` may be empty."""

    pair_list: PairList
    scores: Array
    decisions: Array


def read_scores(
    path: FilePath, *, named: bool, similarity: bool, score_column: ScoreColumn | None = None
) -> ScoreFile:
    """Read the score file at `path`. If `named` is set, each row must have two image names."""
    with open_table(path) as table:
        layout = read_score_layout(table, named, score_column)
        reader = _ScoreReader(table, layout, named)
        reader.read_rows()
        scores = np.array(reader.scores)
        if layout.is_inferred and layout.column_count > 1 and np.isin(scores, _LABEL_VALUES).all():
            one_based_index = layout.indices["score"] + 1
            raise InvalidInputError(
                f"column {one_based_index} holds only -1, 0 or 1, like a label; if"
                " those are the scores,"
                f" set `score_column` to {one_based_index}"
            )
    is_normalized = not ((scores < 0) | (scores > 1)).any()
    if named and table.delimiter == " " and is_normalized and not similarity:
        scores[scores == 1] = np.nan  # OSIRIS writes 1 for a failed comparison
    pair_list = PairList(
        list(reader.names), np.array(reader.pairs).reshape(-1, 2), Path(path).parent
    )
    if _UNKNOWN_DECISION in (decisions := np.array(reader.decisions)):
        _log.warning(
            "%s: the decision column is not used: it has values other than 'match' and 'no match'.",
            path,
        )
        decisions = decisions[:0]
    return ScoreFile(pair_list, scores, decisions)


class _ScoreReader:
    def __init__(self, table: Table, layout: ScoreLayout, has_names: bool) -> None:
        self._table, self._layout, self._has_names = table, layout, has_names
        self._indices = layout.indices
        self._heading_keys = list(map(normalize_heading, layout.headings))
        self._thousands_error: IrisError | None = None
        self._has_decimal_comma = False
        self.names: dict[str, int] = {}
        self.pairs, self.scores, self.decisions = array("i"), array("d"), array("b")

    def read_rows(self) -> None:
        """Read all rows. Rows with a finite score and two known names take a fast path."""
        names, has_names, column_count = self.names, self._has_names, self._layout.column_count
        score_index, probe_index, reference_index = (
            self._indices[column] for column in ("score", "probe", "reference")
        )
        append_name_index, append_score = self.pairs.append, self.scores.append
        has_decisions = "decision" in self._indices
        if self._layout.headings:
            next(self._table.raw_rows)
        for row in self._table.raw_rows:
            try:
                score = float(row[score_index])
                if has_names:
                    probe, reference = names[row[probe_index]], names[row[reference_index]]
            except ValueError, LookupError:
                score = np.nan
            # `score - score` is NaN, which is true, unless the score is finite.
            if score - score or (len(row) != column_count and not self._is_padded(row)):
                self._parse_row(trim_row([unescape_cell(cell) for cell in row]))
                continue
            if has_names:
                append_name_index(probe)
                append_name_index(reference)
            elif column_count > 1 and row[0].strip().lower() in SUMMARY_LABELS:
                continue
            append_score(score)
            if has_decisions:
                self._parse_decision(row)
        if not self.scores:
            raise InvalidInputError("the file has no scores")
        if self._thousands_error and not self._has_decimal_comma:
            raise self._thousands_error

    def _is_padded(self, row: list[str]) -> bool:
        column_count = self._layout.column_count
        return len(row) > column_count and not any(row[column_count:])

    def _parse_row(self, cells: list[str]) -> None:
        if not cells or self._is_repeated_header(cells):
            return
        score_cell = self._select_score_cell(cells)
        if self._has_names:
            for index in self._indices["probe"], self._indices["reference"]:
                if len(cells) <= max(index, 2):
                    raise self._table.make_line_error(
                        f"expected two names and a score, got {cells!r:.80}"
                    )
                self.pairs.append(self.names.setdefault(cells[index], len(self.names)))
        has_failed = score_cell.lower().lstrip("+-") == "nan" or (
            not score_cell and "not compared" in map(str.lower, cells)
        )
        self.scores.append(np.nan if has_failed else self._table.parse_finite_number(score_cell))
        if "," in score_cell and not self._has_decimal_comma:
            self._has_decimal_comma = not _THOUSANDS_PATTERN.fullmatch(score_cell)
            self._thousands_error = self._thousands_error or self._table.make_line_error(
                f"the comma in {score_cell} may be a decimal or a thousands separator; save the"
                " scores with a decimal point and no thousands separator"
            )
        if "decision" in self._indices:
            self._parse_decision(cells + [""] * (self._layout.column_count - len(cells)))

    def _is_repeated_header(self, cells: list[str]) -> bool:
        """Return whether `cells` repeat the header, as in concatenated files."""
        is_text = not any(map(is_number, cells[self._indices["score"] :][:1]))
        return is_text and list(map(normalize_heading, cells)) == self._heading_keys

    def _select_score_cell(self, cells: list[str]) -> str:
        layout, index = self._layout, self._indices["score"]
        if layout.headings:
            self._table.validate_width(cells, layout.column_count)
        elif len(cells) != layout.column_count:
            # Names that contain the delimiter change the width, but only one cell is a number.
            if (
                layout.is_inferred
                and not self._has_names
                and list(filter(is_number, cells)) == cells[-1:]
            ):
                return cells[-1]
            if any(map(is_number, cells[layout.column_count :])):
                raise self._table.make_line_error(
                    f"the row has {len(cells)} cells, but most rows have {layout.column_count};"
                    " quote names that contain the delimiter, and use a decimal point"
                )
        return cells[index] if index < len(cells) else ""

    def _parse_decision(self, cells: list[str]) -> None:
        indices = self._indices
        decision = cells[indices["decision"]].strip().lower()
        is_withheld = decision == "undecided" and "reason" in indices and cells[indices["reason"]]
        self.decisions.append(
            WITHHELD if is_withheld else _DECISIONS.get(decision, _UNKNOWN_DECISION)
        )
