"""Dictionary-encoded table columns, which store and convert each distinct value once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from osiriskit.arrays import Array


@dataclass(frozen=True, eq=False)
class Column[Value]:
    """A dictionary-encoded column: the value of row `n` is `values[codes[n]]`.

    If `codes` is None, `values` has one element for each row, all of the same type.
    """

    values: Sequence[Value]
    codes: Array | None = None

    @staticmethod
    def from_integers(integers: Array) -> Column[int]:
        values, codes = np.unique(integers.astype(np.int64), return_inverse=True)
        return Column(values.tolist(), codes)

    def map_values[Result](self, convert: Callable[[Value], Result]) -> Column[Result]:
        return Column(list(map(convert, self.values)), self.codes)

    def __iter__(self) -> Iterator[Value]:
        if self.codes is None:
            return iter(self.values)
        return iter(np.array(self.values, object)[self.codes].tolist())


def format_numbers(values: Array, format_value: Callable[[float], str]) -> Array:
    """Return `values` as an array of strings, calling `format_value` once per distinct value."""
    unique_values, codes = np.unique(values, return_inverse=True)
    return np.array([format_value(value) for value in unique_values.tolist()], object)[codes]


def join_columns(columns: Sequence[Array]) -> str:
    """Concatenate the cells of `columns` in row-major order, without separators."""
    return "".join(np.stack(columns, axis=1).ravel().tolist())
