"""Read the OSIRIS text files that are sequences of numbers: banks, points and contours."""

import logging
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.io.files import FilePath, read_text
from osiriskit.io.text.tables import Table, is_number

_log = logging.getLogger(__name__)
_MAX_MAGNITUDE = 1e9


class NumberStream:
    """Reads the numbers in a file sequentially. Title lines and `#` comments are skipped."""

    def __init__(self, path: FilePath) -> None:
        text = re.sub(r"#[^\r\n]*", "", read_text(path, limits.MAX_SETTINGS_BYTES, "replace"))
        with (table := Table(text)).translate_errors():
            if not table.read_preamble(_is_numeric_row)[1]:
                raise InvalidInputError("the file contains no numeric line")
            text = " ".join(chain.from_iterable(table.raw_rows)).replace("\N{MINUS SIGN}", "-")
        # A comma that is not the delimiter is a decimal comma, unless there are decimal points.
        self._tokens = text.replace(",", " " if "." in text else ".").replace(";", " ").split()
        self._path = path
        self._offset = 0

    def read_values(self, value_count: int, description: str) -> Array:
        """Return the next `value_count` numbers. `description` names them in error messages."""
        tokens = self._tokens[self._offset : self._offset + value_count]
        self._offset += value_count
        if len(tokens) < value_count:
            raise InvalidInputError(
                f"unexpected end of file in {description}:"
                f" expected {value_count} values, got {len(tokens)}"
            )
        try:
            values = np.array(tokens, np.float64)
        except ValueError as error:
            raise InvalidInputError(f"{description}: {str(error)[:80]}") from None
        if len(invalid_values := values[~(np.abs(values) < _MAX_MAGNITUDE)]):
            raise InvalidInputError(
                f"{description}: {invalid_values[0]:g} is not a number within ±{_MAX_MAGNITUDE:g}"
            )
        return values

    def read_count(self, description: str, maximum: int) -> int:
        """Return the next number, which must be an integer from 1 to `maximum`."""
        return limits.validate_integer(description, self.read_values(1, description)[0], maximum)

    def validate_end_of_file(self, *, lenient: bool = False) -> None:
        """Raise if unread numbers remain or, if `lenient`, ignore them with a warning as OSIRIS
        does.
        """
        if extra_count := len(self._tokens) - self._offset:
            message = f"the file contains {extra_count} more values than its counts declare"
            if not lenient:
                raise InvalidInputError(message)
            _log.warning("%s: %s; they are ignored", self._path, message)


def _is_numeric_row(cells: Sequence[str]) -> bool:
    return all(map(is_number, re.findall(r"[^\s,;]+", " ".join(cells)) or [""]))
