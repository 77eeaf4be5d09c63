"""Thresholds by false match rate: measured within the range of a dataset, else extrapolated."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from osiriskit.errors import InvalidInputError

DEFAULT_FMR = 1e-5
CALIBRATION_RATES = tuple(float(f"{10 ** (-step / 2):.3g}") for step in range(1, 25))
"""Half decades from 0.316 to 1e-12."""
MIN_FALSE_MATCH_COUNT = 10
"""A rate counts as measured if it corresponds to at least this many impostor pairs."""
_TAIL_POINT_COUNT = 5
_MIN_SUBJECT_COUNT = 2


@dataclass(frozen=True)
class Calibration:
    """The threshold `distances[i]` for each FMR `rates[i]`, from `pair_count` impostor pairs.

    Both sequences decrease. Beyond the last point, log(FMR) is extrapolated linearly, because real
    impostor tails are longer than a normal distribution's. `subject_count` is the sample size of
    the safety margin that `distances` include, or None if they include none.
    """

    rates: tuple[float, ...]
    distances: tuple[float, ...]
    pair_count: int
    default_fmr: float = DEFAULT_FMR
    subject_count: int | None = None

    def __post_init__(self) -> None:
        rates, distances = np.array(self.rates, float), np.array(self.distances, float)
        if not (
            len(rates) == len(distances) > 1
            and (np.diff([1, *rates, 0]) < 0).all()
            and (np.diff([1, *distances, 0]) <= 0).all()
            and distances[-_TAIL_POINT_COUNT:][0] > distances[-1]
            and self.pair_count >= 0
        ):
            raise InvalidInputError(
                "thresholds need two or more decreasing rates and distances in [0, 1], and"
                f" pairs >= 0; got rates {self.rates!r:.60}, distances {self.distances!r:.60}"
                f" and pairs {self.pair_count}"
            )

    def add_margin(self, subject_count: int) -> Self:
        """Return stricter thresholds that cover the sampling error of `subject_count` subjects.

        Pairs that share a subject are correlated, so the sample size n is the subject count, or
        sqrt(`pair_count`) if smaller. Each threshold's logarithmic offset from the impostor
        median is multiplied by 1 + 1 / sqrt(n), which keeps the threshold positive.
        """
        sample_size = max(min(subject_count, math.isqrt(self.pair_count)), _MIN_SUBJECT_COUNT)
        median = self.distances[0] + (self.distances[0] - self.distances[1]) / 2
        exponent = 1 + 1 / math.sqrt(sample_size)
        distances = tuple(median * (distance / median) ** exponent for distance in self.distances)
        return replace(self, distances=distances, subject_count=sample_size)

    def extend_with_reference(self, reference: Calibration) -> Self:
        """Append, for each lower rate, the stricter of this and `reference`'s threshold."""
        points = {
            rate: distance
            for rate in CALIBRATION_RATES
            if rate < self.rates[-1]
            and (distance := min(self.get_threshold(rate), reference.get_threshold(rate))) > 0
        }
        return replace(
            self, rates=(*self.rates, *points), distances=(*self.distances, *points.values())
        )

    def is_measured(self, fmr: float) -> bool:
        """Return whether the threshold for `fmr` was observed, as opposed to extrapolated."""
        return fmr >= self.min_measured_rate

    @cached_property
    def min_measured_rate(self) -> float:
        """The lowest of `rates` that `pair_count` supports; at most the first."""
        supported_rates = (
            rate for rate in self.rates if rate * self.pair_count >= MIN_FALSE_MATCH_COUNT
        )
        return min(supported_rates, default=self.rates[0])

    def get_threshold(self, fmr: float) -> float:
        """Return the largest distance that matches at `fmr`."""
        if fmr >= self.rates[-1]:
            return float(np.interp(-np.log(fmr), -np.log(self.rates), self.distances))
        return max(0.0, self.distances[-1] + float(np.log(fmr / self.rates[-1])) / self._tail_slope)

    def get_fmr(self, threshold: float) -> float:
        """Return the false match rate to expect at `threshold`."""
        if threshold >= self.distances[-1]:
            log_fmr = np.interp(-threshold, -np.array(self.distances), np.log(self.rates), left=0)
            return float(np.exp(log_fmr))
        return float(self.rates[-1] * np.exp(self._tail_slope * (threshold - self.distances[-1])))

    @cached_property
    def _tail_slope(self) -> float:
        tail = slice(-_TAIL_POINT_COUNT, None)
        return float(np.polyfit(self.distances[tail], np.log(self.rates[tail]), 1)[0])
