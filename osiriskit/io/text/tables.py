"""Read delimited text, and write CSV that is safe from spreadsheet formula injection."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from statistics import mode
from types import SimpleNamespace

from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import limits
from osiriskit.io.files import FilePath, read_text

MAX_TITLE_ROW_COUNT = 10_000
_SAMPLE_LINE_COUNT = 200
_FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER_PATTERN = re.compile(
    r"[-+\N{MINUS SIGN}]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII
)
_COMMA_NUMBER_PATTERN = re.compile(
    r"(?<![^\s;|])[-+\N{MINUS SIGN}]?(\d+,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)(?![^\s;|])"
)
_QUOTE_HINT = 'close each quote in its own row, and write a literal " as "" inside quotes'


class Table:
    """Rows of delimited text. Quoting follows RFC 4180, and a violation is an error.

    Attributes
    ----------
    delimiter : str
        A tab, semicolon, comma, bar or space: by default, the one that splits the most lines.
    raw_rows : iterator of list of str
        The remaining rows, including empty ones, with their cells as written.
    headings : list of str
        The header row, which `read_header` sets.
    """

    def __init__(self, text: str, delimiter: str | None = None) -> None:
        self._sample_lines = _read_sample_lines(text)
        self.delimiter = delimiter or _detect_delimiter(self._sample_lines)
        has_quotes = '"' in text
        if self.delimiter == " ":
            text = text.replace("\t", " ")
            self._sample_lines = [line.replace("\t", " ") for line in self._sample_lines]
        elif has_quotes:  # the strict parser rejects spaces after a closing quote
            text = re.sub(rf'"(?<!"") +(?=[{self.delimiter}\r\n]|\Z)', '"', text)
        self._reader = csv.reader(
            _iterate_lines(text), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        self.raw_rows: Iterator[list[str]] = self._validate_quotes() if has_quotes else self._reader
        self.headings: list[str] = []

    @cached_property
    def sample_rows(self) -> list[list[str]]:
        """The first non-empty rows, for inferring the layout before `raw_rows` is read."""
        return [
            list(map(unescape_cell, _split_line(line, self.delimiter)))
            for line in self._sample_lines
        ]

    def __iter__(self) -> Iterator[list[str]]:
        """Yield the remaining non-empty rows, with each cell unescaped."""
        return (
            cells for row in self.raw_rows if any(cells := [unescape_cell(cell) for cell in row])
        )

    def make_line_error(self, message: str) -> InvalidInputError:
        """Return an error with `message` and the current line number."""
        return InvalidInputError(f"line {self._reader.line_num}: {message}")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the errors of the `csv` module as `InvalidInputError`."""
        try:
            yield
        except csv.Error as error:
            raise self.make_line_error(f"invalid delimited text ({error})") from error

    def read_preamble(
        self, is_first_row: Callable[[list[str]], object], max_row_count: int | None = None
    ) -> tuple[list[list[str]], list[str]]:
        """Return the title rows, and the first row that satisfies `is_first_row` or else `[]`.

        That row is not consumed: `raw_rows` yields it next.
        """
        title_rows: list[list[str]] = []
        for row in islice(self.raw_rows, max_row_count):
            if any(cells := [unescape_cell(cell) for cell in row]):
                if is_first_row(cells):
                    self.raw_rows = chain([row], self.raw_rows)
                    return title_rows, cells
                title_rows.append(cells)
        return title_rows, []

    def read_header(
        self, names: Mapping[str, Sequence[str]], required: Sequence[str]
    ) -> dict[str, int]:
        """Read through the row with the `required` columns, and return the columns' indices."""

        def is_header(cells: list[str]) -> bool:
            return find_columns(cells, names).keys() >= set(required)

        _, self.headings = self.read_preamble(is_header, MAX_TITLE_ROW_COUNT)
        if not self.headings:
            raise InvalidInputError(f"no header row with the columns {', '.join(required)}")
        next(self.raw_rows)
        return find_columns(self.headings, names)

    def iterate_records(self, columns: Mapping[str, int]) -> Iterator[dict[str, str]]:
        """Yield each remaining row as a dict with the keys of `columns`."""
        for cells in self:
            self.validate_width(cells, len(self.headings))
            cells += [""] * (len(self.headings) - len(cells))
            yield {name: cells[index] for name, index in columns.items()}

    def validate_width(self, cells: Sequence[str], column_count: int) -> None:
        """Raise if `cells` has values beyond `column_count`, as after an unquoted delimiter."""
        if any(cells[column_count:]):
            raise self.make_line_error(
                f"the row has {len(cells)} cells, but the header has {column_count}; quote each"
                f" value that contains {self.delimiter!r}, and write numbers with a decimal point"
            )

    def parse_finite_number(self, cell: str) -> float:
        """Parse `cell` as a finite number."""
        try:
            value = parse_float(cell)
        except ValueError:
            raise self.make_line_error(f"'{cell[:40]}' is not a number") from None
        if not math.isfinite(value):
            raise self.make_line_error(f"'{cell[:40]}' is not a finite number")
        return value

    def _validate_quotes(self) -> Iterator[list[str]]:
        """Yield the rows, and raise at an unbalanced quote."""
        reader, start_line_number = self._reader, 1
        try:
            for row in reader:
                if reader.line_num > start_line_number and self._contains_rows(row):
                    raise InvalidInputError(
                        f"line {start_line_number}: a quote opens here and closes on line"
                        f" {reader.line_num}, which joins several rows; {_QUOTE_HINT}"
                    )
                start_line_number = reader.line_num + 1
                yield row
        except csv.Error as error:
            raise InvalidInputError(
                f"line {start_line_number}: a quote is unclosed or misplaced ({error});"
                f" {_QUOTE_HINT}"
            ) from error

    def _contains_rows(self, multiline_row: list[str]) -> bool:
        """Return whether `multiline_row` is several rows between stray quotes, not a multiline
        cell.
        """
        column_count = min(len(multiline_row), mode(map(len, self.sample_rows or [[]])))
        first_line, *next_lines = self.delimiter.join(multiline_row).split("\n")
        is_complete = (line.count(self.delimiter) >= column_count - 1 for line in next_lines)
        return (column_count <= 1 or self.delimiter in first_line) and any(is_complete)


@contextmanager
def open_table(path: FilePath) -> Iterator[Table]:
    """Open the table at `path`. Errors that are raised in the block name the file."""
    with (
        error_context(path),
        (table := Table(read_text(path, limits.MAX_TABLE_BYTES))).translate_errors(),
    ):
        yield table


def _iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` from UTF-8 bytes, since `StringIO` uses 4 bytes per character."""
    return io.TextIOWrapper(
        io.BytesIO(text.encode(errors="surrogateescape")), "utf-8", "surrogateescape"
    )


def _read_sample_lines(text: str) -> list[str]:
    nonempty_lines = (line for line in _iterate_lines(text) if line.strip(' \t\n,;|"'))
    return list(islice(nonempty_lines, _SAMPLE_LINE_COUNT))


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` at `delimiter`, without validating its quotes. An overlong line is truncated."""
    line = line[: csv.field_size_limit()].rstrip(" \n")
    if '"' in line or delimiter == " ":
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(delimiter)


def _detect_delimiter(lines: Sequence[str]) -> str:
    # In "a b 0,31" the comma is a decimal separator. A line such as "0,31" stays ambiguous.
    lines = [
        _COMMA_NUMBER_PATTERN.sub("0", line)
        if "," in line and re.search(r"[\s;|]", line.strip(" \n"))
        else line
        for line in lines
    ]
    split_counts = {delimiter: _count_split_lines(lines, delimiter) for delimiter in "\t;,|"}
    delimiter, space_split_count = (
        max(split_counts, key=split_counts.__getitem__),
        _count_split_lines(lines, " "),
    )
    if split_counts[delimiter] >= max(1, space_split_count / 2):
        return delimiter
    # A spreadsheet may save a single column with a delimiter after each cell.
    last_line = "".join(lines[-1:]).rstrip()
    return (
        last_line[-1]
        if last_line.endswith((";", ",")) and space_split_count <= len(lines) / 2
        else " "
    )


def _count_split_lines(lines: Sequence[str], delimiter: str) -> int:
    rows = (_split_line(line, delimiter) for line in lines if delimiter in line)
    return sum(len(list(filter(str.strip, row))) > 1 for row in rows)


def find_columns(cells: Sequence[str], names: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the index in `cells` of each column. `names` lists its spellings, preferred first."""
    keys = list(map(normalize_heading, cells))
    columns = {}
    for name, spellings in names.items():
        if key := next((key for key in spellings if key in keys), None):
            if keys.count(key) > 1:
                raise InvalidInputError(f"the header has the column '{key}' twice")
            columns[name] = keys.index(key)
    return columns


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with a decimal point or comma, `nan` or `inf`."""
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def parse_float(cell: str) -> float:
    """Parse a number with a decimal point or a decimal comma, or raise `ValueError`."""
    return float(cell.replace("\N{MINUS SIGN}", "-").replace(",", "."))


def normalize_heading(text: str) -> str:
    """Return a key that is equal for headings that differ in case, whitespace or punctuation."""
    return re.sub(r"[\W_]", "", text.lower()) or text


def unescape_cell(cell: str) -> str:
    """Strip whitespace from `cell`, and the apostrophe that `format_csv_row` prepends."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def format_csv_cell(text: str) -> str:
    """Format `text` as one CSV field, as `format_csv_row` does."""
    return format_csv_row([text, None]).removesuffix(",\n")


def format_csv_row(row: Iterable[object]) -> str:
    """Format `row` so that a spreadsheet neither splits its text nor runs it as a formula."""
    cells = (
        f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell
        for cell in row
    )
    # The writer quotes the characters of its line terminator, and returns the result of `write`.
    writer = csv.writer(SimpleNamespace(write=str), lineterminator=";\t")
    return str(writer.writerow(cells)).removesuffix(";\t") + "\n"


def format_csv_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return format_csv_row(header) + "".join(map(format_csv_row, rows))
