"""The second stage of matching: align and rescore the pairs within a first-pass cutoff."""

from dataclasses import dataclass

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.matching.alignment import align_sectors

_NOMINAL_ROTATION_TURNS = 24 / 512
_NOMINAL_OVERLAP_FRACTION = 0.6
_MIN_NOMINAL_NULL_VARIANCE = 0.001
_SOFT_CLIP_MARGIN = 0.015  # refined distances are compressed into this interval below the cutoff


@dataclass(frozen=True)
class Refinement:
    """The second stage's parameters, for pairs whose first-pass distance is at most `cutoff`.

    The distance is `0.5 - gain agreement sqrt(w) / (o ** overlap_power s ** null_variance_power)`.
    `o` is the overlap divided by a nominal one, and `s` the pair's null variance divided by
    `nominal_null_variance`. `w` decreases from 1 to `1 - rotation_penalty` with the shift, as in
    `HammingParameters`. The result is limited to [0, `cutoff`], so a refined pair never ranks after
    an unrefined one.
    """

    cutoff: float
    gain: float
    overlap_power: float
    null_variance_power: float
    nominal_null_variance: float
    rotation_penalty: float

    def __post_init__(self) -> None:
        bounds = {
            "cutoff": (
                self.cutoff,
                _SOFT_CLIP_MARGIN < self.cutoff <= 0.5,
                f"in ({_SOFT_CLIP_MARGIN}, 0.5]",
            ),
            "gain": (self.gain, self.gain > 0, "above 0"),
            "overlap_power": (self.overlap_power, 0 <= self.overlap_power <= 1, "in [0, 1]"),
            "spread_power": (
                self.null_variance_power,
                0 <= self.null_variance_power <= 1,
                "in [0, 1]",
            ),
            "usual_spread": (
                self.nominal_null_variance,
                self.nominal_null_variance >= _MIN_NOMINAL_NULL_VARIANCE,
                f"at least {_MIN_NOMINAL_NULL_VARIANCE}",
            ),
            "rotation_penalty": (
                self.rotation_penalty,
                0 <= self.rotation_penalty <= 1,
                "in [0, 1]",
            ),
        }
        for key, (value, is_valid, bound) in bounds.items():
            if not is_valid:
                raise InvalidInputError(f"refinement.{key} must be {bound}, got {value}")

    def refine_distances(
        self,
        probes: Array,
        references: Array,
        pairs: Array,
        first_pass_distances: Array,
        shifts: Array,
        strip_width: int,
    ) -> Array:
        """Return the float32 final distances of `(n, 2)` `pairs` of `probes` and `references`.

        `shifts` are the first pass's rotations, in columns.
        """
        distances = np.array(first_pass_distances, np.float32)
        close_indices = np.flatnonzero(distances <= np.float32(self.cutoff))
        shifts = np.asarray(shifts, np.float64)[close_indices]
        agreement, overlap, null_variance = align_sectors(
            probes, references, pairs[close_indices], shifts, strip_width
        )
        weights = 1 - self.rotation_penalty * (
            1 - np.exp(-np.square(shifts / strip_width / _NOMINAL_ROTATION_TURNS))
        )
        scale = np.maximum(overlap / _NOMINAL_OVERLAP_FRACTION, 1e-3) ** self.overlap_power
        scale *= (
            np.maximum(null_variance / self.nominal_null_variance, 0.1) ** self.null_variance_power
        )
        refined = np.maximum(0.5 - self.gain * agreement * np.sqrt(weights) / scale, 0)
        excess = np.maximum(refined - (self.cutoff - _SOFT_CLIP_MARGIN), 0)
        distances[close_indices] = (
            refined - excess + _SOFT_CLIP_MARGIN * excess / (excess + _SOFT_CLIP_MARGIN)
        )
        return distances
