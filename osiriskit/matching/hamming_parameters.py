"""The settings of the masked Hamming matcher."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits

_MIN_NOMINAL_SHIFT_COLUMNS = 1e-6  # `compute_shift_weights` overflows near 0


@dataclass(frozen=True)
class HammingParameters:
    """The probe is rotated by up to `max_shift` columns each way, in steps of `shift_step`.

    The distance is the minimum of `0.5 - (0.5 - hamming) sqrt(w s)` over those shifts.

    `s` is `1 - overlap_weight + overlap_weight overlap / reference_overlap`, where overlap is the
    fraction of the code's bits that were compared, and must be at least `min_overlap`. Below
    `sparse_overlap`, `s` decreases in proportion as in Daugman's formula, because a small number of
    bits can agree by chance.

    `w` decreases from 1 to `1 - rotation_penalty` as the shift exceeds `nominal_shift` columns:
    genuine pairs seldom have a large rotation, but an impostor's best shift is uniform.
    """

    max_shift: int
    shift_step: int
    shift_masks: bool
    overlap_weight: float
    reference_overlap: float
    min_overlap: float
    rotation_penalty: float = 0.0
    sparse_overlap: float = 0.0
    nominal_shift: float = 24

    def __post_init__(self) -> None:
        max_column_count = limits.MAX_STRIP_COLUMNS
        vars(self).update(
            max_shift=limits.validate_integer(
                "rule.reach", self.max_shift, max_column_count // 2, minimum=0
            ),
            shift_step=limits.validate_integer("rule.step", self.shift_step, max_column_count),
        )
        if self.shift_masks not in (True, False):
            raise InvalidInputError(
                f"rule.shift_masks must be true or false, got {self.shift_masks!r}"
            )
        vars(self)["shift_masks"] = bool(self.shift_masks)
        bounds = {
            "scaling": (self.overlap_weight, 0 <= self.overlap_weight <= 1, "in [0, 1]"),
            "typical": (self.reference_overlap, 0 < self.reference_overlap <= 1, "in (0, 1]"),
            "least_overlap": (self.min_overlap, 0 <= self.min_overlap <= 1, "in [0, 1]"),
            "handicap": (self.rotation_penalty, 0 <= self.rotation_penalty < 1, "in [0, 1)"),
            "sparse": (self.sparse_overlap, 0 <= self.sparse_overlap < 1, "in [0, 1)"),
            "usual_shift": (
                self.nominal_shift,
                self.nominal_shift >= _MIN_NOMINAL_SHIFT_COLUMNS,
                f"at least {_MIN_NOMINAL_SHIFT_COLUMNS:g}",
            ),
        }
        for key, (value, is_valid, bound) in bounds.items():
            if not is_valid:
                raise InvalidInputError(f"rule.{key} must be {bound}, got {value}")

    def scale_shifts(self, factor: float) -> Self:
        """Return parameters that cover the same angles on a strip with `factor` times the
        columns.
        """
        return replace(
            self,
            max_shift=round(self.max_shift * factor),
            shift_step=max(1, round(self.shift_step * factor)),
            nominal_shift=self.nominal_shift * factor,
        )

    @cached_property
    def shifts(self) -> Array:
        """The shifts in columns, by magnitude, so that a tie selects the smaller rotation."""
        step_count = self.max_shift // self.shift_step
        return np.array(sorted(range(-step_count, step_count + 1), key=abs)) * self.shift_step

    @cached_property
    def shift_weights(self) -> Array:
        """`w` for each of `shifts`."""
        return self.compute_shift_weights(self.shifts)

    def compute_shift_weights(self, shifts: Array) -> Array:
        penalty_fractions = 1 - np.exp(-((shifts / self.nominal_shift) ** 2))
        return np.asarray(1 - self.rotation_penalty * penalty_fractions, np.float32)


OSIRIS_HAMMING_PARAMETERS = HammingParameters(
    10, 1, shift_masks=False, overlap_weight=0.0, reference_overlap=1.0, min_overlap=0.0
)
"""OSIRIS's parameters, which give a distance at any nonzero overlap."""
