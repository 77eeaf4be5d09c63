"""The scores of many pairs, held as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from osiriskit.arrays import Array


@dataclass(frozen=True, eq=False)
class Scores:
    """Float32 scores in any arrangement of pairs.

    `distance` is in [0, 1], and is infinite for a pair that was not compared. `alignment` stacks
    three arrays of its shape: the fractional Hamming distance, the count of compared bits and the
    rotation in degrees. It is None for a matcher that aligns no bits. `reason_ordinals` is set if
    the guard withheld a decision: for each pair, a `Reason.ordinal` or 0. `decide_pairs` also sets
    `decisions`, which indexes `DECISIONS`.
    """

    distance: Array
    alignment: Array | None = None
    reason_ordinals: Array | None = None
    decisions: Array | None = None

    def map_arrays(self, transform: Callable[[Array], Array]) -> Self:
        """Apply `transform`, which selects or reorders along the last axes, to every array."""
        optional_arrays = (
            None if array is None else transform(array)
            for array in (self.alignment, self.reason_ordinals, self.decisions)
        )
        return type(self)(transform(self.distance), *optional_arrays)

    def flatten_pairs(self) -> Self:
        """Reshape `(probes, references)` scores to one dimension, in row-major order."""
        return self.map_arrays(lambda array: array.reshape(*array.shape[:-2], -1))

    def select_pairs(self, indices: Array | slice) -> Self:
        """Return the scores at `indices` of one-dimensional scores."""
        if isinstance(indices, slice):
            return self.map_arrays(lambda array: array[..., indices])
        return self.map_arrays(lambda array: array.take(indices, axis=-1))

    @classmethod
    def from_parts(cls, parts: Sequence[Scores]) -> Self:
        """Concatenate `parts`, without reasons or decisions. A missing alignment is NaN."""
        distance = np.concatenate([part.distance for part in parts])
        if all(part.alignment is None for part in parts):
            return cls(distance)
        alignments = [
            np.full((3, len(part.distance)), np.nan, np.float32)
            if part.alignment is None
            else part.alignment
            for part in parts
        ]
        return cls(distance, np.concatenate(alignments, axis=1))
