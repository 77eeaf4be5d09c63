"""Sampling points: the positions on a strip at which bits are compared."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import bundled, limits
from osiriskit.io.files import FilePath, write_atomic
from osiriskit.io.text.number_stream import NumberStream
from osiriskit.normalization.strip import STRIP_SHAPE

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Points:
    """The positions on a strip at which bits are compared.

    Parameters
    ----------
    positions : ndarray of int, shape (n, 2)
        The row and the column of each point. They are stored sorted, without duplicates.
    shape : (int, int)
        The rows and columns of the strip.

    Examples
    --------
    >>> Points([[6, 23], [6, 7], [6, 7]]).positions.tolist()
    [[6, 7], [6, 23]]
    """

    positions: Array
    shape: tuple[int, int] = STRIP_SHAPE

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _validate_shape(self.shape))
        positions = _validate_positions(self.positions)
        if not (inside := _are_inside_strip(positions, self.shape)).all():
            raise InvalidInputError(
                f"point {positions[~inside][0].tolist()} is outside the"
                f" {self.shape[0]}x{self.shape[1]} strip"
            )
        flat_indices = np.array(sorted(set((positions @ [self.shape[1], 1]).tolist())), np.int64)
        object.__setattr__(
            self, "positions", np.column_stack(np.divmod(flat_indices, self.shape[1]))
        )

    def __len__(self) -> int:
        return len(self.positions)

    @classmethod
    def grid(
        cls, rows: Iterable[int], columns: Iterable[int], shape: tuple[int, int] = STRIP_SHAPE
    ) -> Self:
        """Return the product of `rows` and `columns`, on a strip of `shape`.

        Examples
        --------
        >>> len(Points.grid(range(6, 49, 6), range(7, 512, 16)))
        256
        """
        if not (isinstance(rows, Iterable) and isinstance(columns, Iterable)):
            raise InvalidInputError(
                f"rows and columns must be iterable, got {rows!r:.40} and {columns!r:.40}"
            )
        mesh = np.meshgrid(list(rows), list(columns))
        return cls(np.stack(mesh, axis=2).reshape(-1, 2), shape)

    @classmethod
    def load(
        cls,
        name: FilePath = "stock",
        shape: tuple[int, int] = STRIP_SHAPE,
        *,
        lenient: bool = False,
    ) -> Self:
        """Read a bundled layout, or a file in OSIRIS's format.

        Parameters
        ----------
        name : str or path
            `stock`, `dense` or a file.
        shape : (int, int)
            The strip's rows and columns. Points outside it are reported and skipped.
        lenient : bool
            Ignore numbers beyond the count that the file declares, as OSIRIS does.

        Examples
        --------
        >>> len(Points.load("stock"))
        256
        """
        shape = _validate_shape(shape)
        path, _ = bundled.locate_resource("points", name)
        with error_context(path):
            number_stream = NumberStream(path)
            point_count = number_stream.read_count(
                "the number of points", limits.MAX_SAMPLING_POINT_COUNT
            )
            positions = number_stream.read_values(2 * point_count, "the points").reshape(-1, 2)
            number_stream.validate_end_of_file(lenient=lenient)
            inside = _are_inside_strip(positions, shape)
            if not inside.any():
                raise InvalidInputError(
                    f"none of the {point_count} points is inside the {shape[0]}x{shape[1]} strip"
                )
            if not inside.all():
                outside_count = point_count - inside.sum()
                _log.warning(
                    "%s: skipped %d points outside the %dx%d strip", path, outside_count, *shape
                )
            return cls(positions[inside], shape)

    def save(self, path: FilePath) -> None:
        """Write the points to `path`, in OSIRIS's format."""
        write_atomic(path, self.to_text())

    def to_text(self) -> str:
        """Return the content of the file that `save` writes."""
        lines = [str(len(self)), *(f"{row}\t{column}" for row, column in self.positions)]
        return "\n".join(lines) + "\n"

    def scaled_to(self, shape: tuple[int, int]) -> Self:
        """Return the points at the same relative radii and angles, on a strip of `shape`."""
        return type(self)((self.positions + 0.5) * _validate_shape(shape) // self.shape, shape)

    @cached_property
    def rows(self) -> Array:
        """The rows that hold points, ascending."""
        return np.flatnonzero(np.bincount(self.positions[:, 0]))

    @cached_property
    def cells(self) -> Array:
        """`positions`, with each row replaced by its index in `rows`."""
        rows, columns = self.positions.T
        return np.column_stack([np.searchsorted(self.rows, rows), columns])

    def to_dict(self) -> dict[str, list[int]]:
        """Return the stored form: the strip's shape, and the differences of the flat indices."""
        flat_indices = self.positions @ [self.shape[1], 1]
        return {"shape": list(self.shape), "gaps": np.diff(flat_indices, prepend=0).tolist()}

    @classmethod
    def from_dict(cls, stored: dict[str, list[int]]) -> Self:
        """Parse the result of `to_dict`."""
        shape = limits.check_strip_shape(*stored["shape"])
        gaps = np.asarray(stored["gaps"])
        if gaps.dtype.kind != "i":
            raise InvalidInputError(f"points.gaps must be integers, got {stored['gaps']!r:.40}")
        return cls(np.column_stack(np.divmod(np.cumsum(gaps), shape[1])), shape)


def _validate_shape(shape: tuple[int, int]) -> tuple[int, int]:
    try:
        row_count, column_count = shape
    except TypeError, ValueError:
        raise InvalidInputError(f"shape must be (rows, columns), got {shape!r:.40}") from None
    return limits.check_strip_shape(row_count, column_count)


def _validate_positions(positions: Array) -> Array:
    with suppress(ValueError):  # ragged rows
        array = np.asarray(positions)
        limits.validate_integer(
            "the number of points", len(np.atleast_1d(array)), limits.MAX_SAMPLING_POINT_COUNT
        )
        is_numeric = array.dtype.kind in "iuf" and np.isfinite(array).all()
        if array.shape[1:] == (2,) and is_numeric and not (array % 1).any():
            return array
    raise InvalidInputError(
        f"`positions` must be pairs of integers (row, column), got {positions!r:.40}"
    )


def _are_inside_strip(positions: Array, shape: tuple[int, int]) -> Array:
    return np.asarray(((positions >= 0) & (positions < shape)).all(axis=1))
