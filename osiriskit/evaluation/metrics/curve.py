"""Error rates from counts of genuine and impostor distances."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.calibration import CALIBRATION_RATES, MIN_FALSE_MATCH_COUNT, Calibration
from osiriskit.errors import IrisError

FMR_OPERATING_POINTS = {"fmr10": 1e-1, "fmr100": 1e-2, "fmr1000": 1e-3}
_SUMMARY_KEYS = "eer", "d_prime", "auc"  # metrics.json is recognized by its first key
_LOW_FMR_OPERATING_POINTS = {"fmr10000": 1e-4, "fmr100000": 1e-5, "fmr1000000": 1e-6}


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The number of genuine and impostor pairs at each of the ascending `distances`.

    A final infinite distance represents the pairs that failed, which never match.
    """

    distances: Array
    genuine_counts: Array
    impostor_counts: Array

    @classmethod
    def from_distances(cls, genuine: Array, impostor: Array) -> Self:
        distances, indices = np.unique(np.concatenate([genuine, impostor]), return_inverse=True)
        counts = (
            np.bincount(class_indices, minlength=len(distances))
            for class_indices in np.split(indices, [len(genuine)])
        )
        return cls(distances, *counts)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.genuine_counts.any() and self.impostor_counts.any())

    def exclude_failures(self) -> Self:
        finite = slice(self._finite_count)
        return type(self)(
            self.distances[finite], self.genuine_counts[finite], self.impostor_counts[finite]
        )

    def exclude_impostors(self, distances: Array) -> Self:
        """Return the curve with one impostor pair removed for each of `distances`."""
        excluded_counts = np.bincount(
            self.distances.searchsorted(distances), minlength=len(self.distances)
        )
        is_nonempty = self.genuine_counts + self.impostor_counts > excluded_counts
        return type(self)(
            self.distances[is_nonempty],
            self.genuine_counts[is_nonempty],
            (self.impostor_counts - excluded_counts)[is_nonempty],
        )

    @cached_property
    def _finite_count(self) -> int:
        """The number of finite distances."""
        return int(self.distances.searchsorted(np.inf))

    @cached_property
    def fmr(self) -> Array:
        """The FMR at a threshold below all distances, and then at each distance."""
        return np.concatenate([[0], np.cumsum(self.impostor_counts)]) / self.impostor_counts.sum()

    @cached_property
    def fnmr(self) -> Array:
        genuine_count = self.genuine_counts.sum()
        return (
            genuine_count - np.concatenate([[0], np.cumsum(self.genuine_counts)])
        ) / genuine_count

    @property
    def eer(self) -> float:
        """The rate at which FMR and FNMR cross, interpolated between adjacent thresholds."""
        differences = self.fmr - self.fnmr
        crossing_index = int(np.argmax(differences >= 0))
        fraction = differences[crossing_index - 1] / (
            differences[crossing_index - 1] - differences[crossing_index]
        )
        return float(
            self.fmr[crossing_index - 1]
            + fraction * (self.fmr[crossing_index] - self.fmr[crossing_index - 1])
        )

    @property
    def eer_threshold(self) -> float | None:
        """The smallest distance that minimizes the difference between FMR and FNMR."""
        if not (self.has_both_classes and self._finite_count):
            return None
        differences = np.abs(self.fmr - self.fnmr)[1 : self._finite_count + 1].round(12)
        return float(self.distances[differences.argmin()])

    def get_fnmr_at_fmr(self, fmr: float) -> float:
        """Return the lowest FNMR at an FMR of at most `fmr`."""
        return float(self.fnmr[self._get_index_at_fmr(fmr)])

    def get_threshold_at_fmr(self, fmr: float) -> float | None:
        """Return the largest distance with an FMR of at most `fmr`, or None."""
        index = self._get_index_at_fmr(fmr) if self.impostor_counts.any() else 0
        return float(self.distances[index - 1]) if index else None

    def get_downsampled_indices(self, max_count: int) -> Array:
        """Return up to about `max_count` log-spaced indices into `fmr` and `fnmr`."""
        if self._finite_count <= max_count:
            return np.arange(1, self._finite_count + 1)
        fmr_grid, fnmr_grid = (
            np.geomspace(1 / counts.sum(), 1, max_count // 4)
            for counts in (self.impostor_counts, self.genuine_counts)
        )
        indices = np.concatenate(
            [
                np.searchsorted(self.fmr, fmr_grid),
                np.searchsorted(-self.fnmr, -fnmr_grid, "right"),
            ]
        )
        # Include each step's preceding point, so that the step is drawn exactly.
        return np.unique(np.concatenate([indices - 1, indices]).clip(1, self._finite_count))

    def _get_index_at_fmr(self, fmr: float) -> int:
        return min(int(self.fmr.searchsorted(fmr * (1 + 1e-12), "right")) - 1, self._finite_count)

    @property
    def auc(self) -> float:
        return float(np.diff(self.fmr) @ (1 - (self.fnmr[1:] + self.fnmr[:-1]) / 2))

    @property
    def d_prime(self) -> float | None:
        """The decidability index, excluding the pairs that failed."""
        curve = self.exclude_failures()
        if not curve.has_both_classes:
            return None
        distances = curve.distances.astype(float)
        weights = [c / c.sum() for c in (curve.genuine_counts, curve.impostor_counts)]
        means = [distances @ w for w in weights]
        variance = (
            sum((distances - mean) ** 2 @ w for mean, w in zip(means, weights, strict=True)) / 2
        )
        return float(abs(means[1] - means[0]) / np.sqrt(variance)) if variance > 5e-21 else None

    def can_measure_fmr(self, fmr: float) -> bool:
        """Return whether one false match among the compared impostor pairs is within `fmr`."""
        return bool(self.impostor_counts[: self._finite_count].sum() * fmr >= 1 - 1e-9)

    def get_operating_points(self) -> dict[str, float]:
        """Return the measurable FMRs to report, by key. The lower ones need 10 false matches."""
        return {
            name: fmr for name, fmr in FMR_OPERATING_POINTS.items() if self.can_measure_fmr(fmr)
        } | {
            name: fmr
            for name, fmr in _LOW_FMR_OPERATING_POINTS.items()
            if self.can_measure_fmr(fmr / MIN_FALSE_MATCH_COUNT)
        }

    def compute_rates(self, operating_points: Mapping[str, float]) -> dict[str, float | None]:
        """Return the EER, d', AUC and the FNMR at each of `operating_points`.

        All are None unless the curve has both genuine and impostor pairs.
        """
        if not self.has_both_classes:
            return dict.fromkeys((*_SUMMARY_KEYS, *operating_points))
        return {"eer": self.eer, "d_prime": self.d_prime, "auc": self.auc} | {
            name: self.get_fnmr_at_fmr(fmr) for name, fmr in operating_points.items()
        }

    def compute_metrics(self) -> dict[str, float | None]:
        genuine_count, failure_slice = (
            int(self.genuine_counts.sum()),
            slice(self._finite_count, None),
        )
        return {
            **dict.fromkeys((*_SUMMARY_KEYS, *FMR_OPERATING_POINTS)),
            **self.compute_rates(self.get_operating_points()),
            "genuine_pairs": genuine_count,
            "impostor_pairs": int(self.impostor_counts.sum()),
            "genuine_errors_at_eer": round(self.eer * genuine_count)
            if self.has_both_classes
            else None,
            "failed_pairs": int(
                self.genuine_counts[failure_slice].sum() + self.impostor_counts[failure_slice].sum()
            ),
        }

    def compute_calibration(self, subject_count: int | None = None) -> Calibration | None:
        """Measure a threshold at each half decade of FMR that the impostor pairs support.

        With `subject_count`, the thresholds include the safety margin for that many subjects.
        """
        curve = self.exclude_failures()
        pair_count = int(curve.impostor_counts.sum())
        # The extrapolation needs three points, even if the third has only three false matches.
        if CALIBRATION_RATES[2] * pair_count < 3:
            return None
        rate_count = sum(rate * pair_count >= MIN_FALSE_MATCH_COUNT for rate in CALIBRATION_RATES)
        rates = CALIBRATION_RATES[: max(rate_count, 3)]
        try:
            calibration = Calibration(
                rates, tuple(curve.get_threshold_at_fmr(rate) or 0.0 for rate in rates), pair_count
            )
        except IrisError:  # the distances do not decrease, as when all are equal
            return None
        return calibration if subject_count is None else calibration.add_margin(subject_count)
