"""95% confidence intervals, by a bootstrap over subjects."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from osiriskit.arrays import Array

Metrics = dict[str, Any]
"""A JSON-compatible part of metrics.json."""
RESAMPLE_COUNT = 200
_MAX_BLOCK_COUNT = 128


class Bootstrap(NamedTuple):
    """Each sample's block of subjects, and the draw count of each block in each resample.

    Both depend only on the subjects, so all runs share their resamples and can be paired.
    """

    block_indices: Array
    weights: Array

    @classmethod
    def from_subjects(cls, subjects: Array) -> Self:
        order = np.random.default_rng(0).permutation(subjects.max() + 1)
        block_count = min(len(order), _MAX_BLOCK_COUNT)
        weights = np.random.default_rng(0).multinomial(
            block_count, [1 / block_count] * block_count, RESAMPLE_COUNT
        )
        return cls((order % _MAX_BLOCK_COUNT)[subjects], weights)


class Estimate(NamedTuple):
    """A metric's value, and its value in each resample (NaN where it is undefined).

    For a rate, `trial_count` is its denominator and `error_free_value` is 0 or 1.
    """

    value: float
    resamples: Array
    trial_count: int = 0
    error_free_value: int = 0

    @property
    def has_no_errors(self) -> bool:
        return self.trial_count > 0 and abs(self.value - self.error_free_value) < 1e-12

    def compute_interval(self) -> list[float] | None:
        """Return the 95% confidence interval, or None if there is no basis for one."""
        defined_values = self.resamples[~np.isnan(self.resamples)]
        bounds = np.percentile(defined_values, [2.5, 97.5]).tolist() if len(defined_values) else []
        if self.has_no_errors:
            # Resampling cannot estimate a rate with no errors, so use the rule of three.
            bounds.append(abs(self.error_free_value - (1 - 0.05 ** (1 / self.trial_count))))
        return [min(self.value, *bounds), max(self.value, *bounds)] if bounds else None

    def compute_difference(self, baseline: Estimate) -> Metrics:
        """Return this value minus `baseline`, with an interval from the paired resamples."""
        difference, interval = self.value - baseline.value, None
        bounds, baseline_bounds = self.compute_interval(), baseline.compute_interval()
        if bounds and baseline_bounds and self.has_no_errors and baseline.has_no_errors:
            interval = [bounds[0] - baseline_bounds[1], bounds[1] - baseline_bounds[0]]
        elif len(self.resamples) == len(baseline.resamples):
            interval = Estimate(difference, self.resamples - baseline.resamples).compute_interval()
        return {"difference": difference, "interval": interval}


def build_estimates(
    metrics: Metrics,
    resamples: Sequence[Mapping[str, float | None]],
    trial_counts: Mapping[str, int],
    success_rate_names: Sequence[str] = (),
) -> dict[str, Estimate]:
    """Return an estimate for each of `metrics` that has a key in `trial_counts`.

    `success_rate_names` lists the metrics whose error-free value is 1.
    """
    return {
        name: Estimate(
            metrics[name],
            np.array([resample.get(name) for resample in resamples], float),
            trial_count,
            int(name in success_rate_names),
        )
        for name, trial_count in trial_counts.items()
        if metrics.get(name) is not None
    }


def compute_intervals(estimates: Mapping[str, Estimate]) -> dict[str, list[float]]:
    return {
        name: interval
        for name, estimate in estimates.items()
        if (interval := estimate.compute_interval())
    }
