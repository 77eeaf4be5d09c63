"""Quantize distances to bin indices, so that they can be counted."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array

_UNIT_BIN_COUNT = 1_000_000
_COARSE_BIN_COUNT = 2**11


class BinnedScores(NamedTuple):
    """`(n, 2)` sample indices, probe first, with each pair's bin index and match decision."""

    pairs: Array
    bin_indices: Array
    match_mask: Array


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """Bin `i` represents the distance `bin_edges[i]`. The last is infinite, for failed pairs.

    Resampling uses coarser bins, which end at the indices `coarse_bin_ends`. The distance of a
    `similarity` score is its negative.
    """

    bin_edges: Array
    coarse_bin_ends: Array
    similarity: bool = False

    @classmethod
    def from_distances(
        cls, distances: Array, genuine_mask: Array, similarity: bool
    ) -> tuple[Self, Array]:
        """Return one bin per distinct value of `distances`, and each distance's bin index."""
        bin_edges, bin_indices = np.unique(np.append(distances, np.inf), return_inverse=True)
        bin_indices, failure_bin = bin_indices[:-1].astype(np.int32), len(bin_edges) - 1
        coarse_bin_ends = np.arange(failure_bin + 1)
        if failure_bin > _COARSE_BIN_COUNT:
            # Uniform bins keep d' accurate, and quantile bins the rates, for any score range.
            step_count = _COARSE_BIN_COUNT // 4
            uniform_ends = np.searchsorted(
                bin_edges, np.linspace(bin_edges[0], bin_edges[-2], 2 * step_count)
            )
            fraction_grids = (
                np.linspace(0, 1, step_count),
                np.geomspace(1 / len(bin_indices), 1, step_count),
            )
            quantiles = (
                np.sort(class_bins)[(fractions * (len(class_bins) - 1)).astype(int)]
                for class_bins, fractions in zip(
                    (bin_indices[genuine_mask], bin_indices[~genuine_mask]),
                    fraction_grids,
                    strict=True,
                )
                if len(class_bins)
            )
            coarse_bin_ends = np.unique(
                np.concatenate([uniform_ends, *quantiles, [failure_bin - 1, failure_bin]])
            )
        return cls(bin_edges, coarse_bin_ends, similarity), bin_indices

    @property
    def failure_bin(self) -> int:
        """The bin index of a pair that was not compared."""
        return len(self.bin_edges) - 1

    @cached_property
    def coarse_bin_indices(self) -> Array:
        """The coarse bin index of each bin."""
        return np.repeat(
            np.arange(len(self.coarse_bin_ends), dtype=np.int16),
            np.diff(self.coarse_bin_ends, prepend=-1),
        )


@cache
def get_unit_bins() -> ScoreBins:
    """Return bins for distances from 0 to 1, at the six decimals of a score file."""
    coarse_bin_ends = np.arange(_COARSE_BIN_COUNT + 1) * _UNIT_BIN_COUNT // _COARSE_BIN_COUNT
    return ScoreBins(
        np.append(np.arange(_UNIT_BIN_COUNT + 1) / _UNIT_BIN_COUNT, np.inf),
        np.append(coarse_bin_ends, _UNIT_BIN_COUNT + 1),
    )


def to_unit_bin_indices(distances: Array) -> Array:
    """Return the bin of each of `distances` in `get_unit_bins()`.

    Distances are rounded up, so a bin's edge is an upper bound of its distances.
    """
    bin_indices = np.empty(len(distances), np.int32)
    _quantize_distances(np.ascontiguousarray(distances, np.float32), bin_indices)
    return bin_indices


@jit
def _quantize_distances(distances: Array, bin_indices: Array) -> None:
    for index in range(len(distances)):
        bin_index = np.ceil(np.float64(distances[index]) * _UNIT_BIN_COUNT)
        bin_indices[index] = (
            max(bin_index, 0) if bin_index <= _UNIT_BIN_COUNT else _UNIT_BIN_COUNT + 1
        )
