"""The result of one run (a profile, a model or a score file), and the comparison of runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.evaluation.metrics.bootstrap import Estimate, Metrics
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS, ErrorCurve
from osiriskit.evaluation.metrics.identification import FPIR_OPERATING_POINTS, IdentificationMetrics
from osiriskit.evaluation.metrics.label_audit import AuditResult, Suspect
from osiriskit.evaluation.metrics.neighbors import ScoredPair
from osiriskit.evaluation.protocols.pair_selection import MissingImages
from osiriskit.profile import Profile
from osiriskit.sources.types import Source


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The metrics of one profile, model or score file.

    `curves` and `metrics_by_side` have the keys `both`, `left` and `right`, and `identifications`
    has `one_eye` and `two_eyes`. The curves hold distances, which are negated scores if
    `similarity` is set. `merged_run` is the run with duplicate subject ids merged. `audited_curve`
    excludes the impostor pairs that the label audit flags, and `profile` holds the thresholds
    calibrated on it. `render_sample` draws a sample for the report.
    """

    name: str
    curves: dict[str, ErrorCurve]
    metrics_by_side: dict[str, Metrics]
    estimates: dict[str, Estimate]
    similarity: bool
    settings: Metrics
    metrics_by_group: dict[str, dict[str, Metrics]] = field(default_factory=dict)
    identifications: dict[str, IdentificationMetrics] = field(default_factory=dict)
    discard_metrics: Metrics | None = None
    pair_checksums: Array | None = None
    worst_pairs: dict[str, list[ScoredPair]] = field(default_factory=dict)
    missing_images: MissingImages = field(default_factory=MissingImages)
    audit: AuditResult = field(default_factory=AuditResult)
    merged_run: Run | None = None
    failures: Sequence[IrisError] = ()
    audited_curve: ErrorCurve | None = None
    profile: Profile | None = None
    render_sample: Callable[[Source], Array] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: EER {self.metrics_by_side['both']['eer']:.3%}>"

    def get_metrics(self) -> Metrics:
        return self._get_error_rates() | {
            "name": self.name,
            "failed": len(self.failures),
            "absent_images": len(self.missing_images.names),
            "absent_pairs": self.missing_images.pair_count,
            "groups": self.metrics_by_group,
            "discard": self.discard_metrics,
            "merged": self.merged_run and self.merged_run._get_error_rates(),
            "run_settings": self.settings,
        }

    def _get_error_rates(self) -> Metrics:
        sides = {side: metrics for side, metrics in self.metrics_by_side.items() if side != "both"}
        one_eye, two_eyes = (self.identifications.get(mode) for mode in ("one_eye", "two_eyes"))
        identification = one_eye and one_eye.metrics | {"two_eyes": two_eyes and two_eyes.metrics}
        return {**self.metrics_by_side["both"], **sides, "identification": identification}


def validate_curve(curve: ErrorCurve) -> None:
    """Raise if `curve` has no genuine pairs or no impostor pairs."""
    if not curve.genuine_counts.any():
        raise InvalidInputError(
            "found 0 genuine pairs; at least 2 usable images of one eye are required"
        )
    if not curve.impostor_counts.any():
        raise InvalidInputError(
            "found 0 impostor pairs; at least 2 eyes of the same side are required"
        )


def collect_suspects(runs: Sequence[Run]) -> list[Suspect]:
    """Return the suspect labels of `runs`, without repeating those that an earlier run reported."""
    suspects: dict[object, Suspect] = {}
    for run in runs:
        earlier_keys = set(suspects)
        for suspect in run.audit.suspects:
            key = frozenset(suspect[:2]), suspect.reason.partition("(")[0]
            if key not in earlier_keys:
                suspects[key if key not in suspects else suspect] = suspect
    return list(suspects.values())


def compute_differences(runs: Sequence[Run]) -> list[Metrics]:
    """Return, for each pair of `runs`, the later run's metrics minus the earlier run's."""
    return [
        {
            "run": run.name,
            "baseline": baseline.name,
            "same_pairs": _has_same_pairs(run, baseline),
            **_subtract_estimates(run.estimates, baseline.estimates, FMR_OPERATING_POINTS),
            "identification": {
                mode: _subtract_estimates(
                    identification.estimates,
                    baseline.identifications[mode].estimates,
                    FPIR_OPERATING_POINTS,
                )
                for mode, identification in run.identifications.items()
                if mode in baseline.identifications
            },
        }
        for baseline, run in combinations(runs, 2)
    ]


def describe_coverage_differences(runs: Sequence[Run], dataset: Dataset | None) -> list[str]:
    """Return a warning for each of `runs` that may cover other pairs than `runs[0]`."""
    notes, baseline = [], runs[0]
    for run in runs[1:]:
        count_summary = "{:,} genuine and {:,} impostor pairs against {:,} and {:,}.".format(
            *_get_pair_counts(run), *_get_pair_counts(baseline)
        )
        if (has_same_pairs := _has_same_pairs(run, baseline)) is None:
            notes.append(
                f"{run.name} and {baseline.name} may cover different pairs: {count_summary}"
            )
        elif not has_same_pairs:
            notes.append(f"{run.name} and {baseline.name} cover different pairs: {count_summary}")
            if dataset and run.pair_checksums is not None and baseline.pair_checksums is not None:
                sample_indices = np.flatnonzero(run.pair_checksums != baseline.pair_checksums)
                example_name = dataset.samples[sample_indices[0]].name
                notes[-1] += (
                    f" The pairs of {len(sample_indices):,} images differ, such as {example_name}."
                )
        elif (
            len(gallery_sizes := _get_gallery_sizes([run, baseline])) == 2
            and gallery_sizes[0] != gallery_sizes[1]
        ):
            notes.append(
                f"{run.name} searches {gallery_sizes[0]:,} eyes and {baseline.name} searches"
                f" {gallery_sizes[1]:,}, so their one-eye identification rates are not comparable."
            )
    return notes


def _get_gallery_sizes(runs: Sequence[Run]) -> list[int]:
    return [
        run.identifications["one_eye"].metrics["enrolled"]
        for run in runs
        if "one_eye" in run.identifications
    ]


def _has_same_pairs(run: Run, baseline: Run) -> bool | None:
    """Return whether both runs cover the same pairs, or None if one has no image names to check."""
    if run.pair_checksums is None or baseline.pair_checksums is None:
        return None if _get_pair_counts(run) == _get_pair_counts(baseline) else False
    return np.array_equal(run.pair_checksums, baseline.pair_checksums)


def _get_pair_counts(run: Run) -> tuple[int, int]:
    metrics = run.metrics_by_side["both"]
    return metrics["genuine_pairs"], metrics["impostor_pairs"]


def _subtract_estimates(
    estimates: Mapping[str, Estimate],
    baseline: Mapping[str, Estimate],
    required_keys: Iterable[str],
) -> Metrics:
    """Return `estimates` minus `baseline` by key. Unmeasurable `required_keys` get null values."""
    return {key: {"difference": None, "interval": None} for key in required_keys} | {
        key: estimate.compute_difference(baseline[key])
        for key, estimate in estimates.items()
        if key in baseline
    }
