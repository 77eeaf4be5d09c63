"""Build the result tables for the terminal, the HTML report, a notebook and LaTeX."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from osiriskit.datasets import Dataset
from osiriskit.evaluation.metrics.bootstrap import Metrics
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS
from osiriskit.evaluation.metrics.identification import FPIR_OPERATING_POINTS
from osiriskit.evaluation.metrics.verification import to_score
from osiriskit.evaluation.runs.run import Run, compute_differences, describe_coverage_differences

_OPERATING_POINT_HEADINGS = {
    "fmr10": "FMR10",
    "fmr100": "FMR100",
    "fmr1000": "FMR1000",
    "fmr10000": "FMR10k",
    "fmr100000": "FMR100k",
    "fmr1000000": "FMR1M",
}
_COUNT_HEADINGS = {
    "genuine_pairs": "genuine pairs",
    "impostor_pairs": "impostor pairs",
    "genuine_errors_at_eer": "missed at EER",
    "failed_pairs": "failed pairs",
    "enrolled": "enrolled",
    "mated_searches": "mated",
    "non_mated_searches": "non-mated",
}
_THRESHOLD_HEADINGS = {
    "threshold": "threshold",
    "eer_threshold": "at EER",
    **{f"{key}_threshold": f"at {heading}" for key, heading in _OPERATING_POINT_HEADINGS.items()},
}
_HEADINGS = {
    "eer": "EER",
    "d_prime": "d'",
    "auc": "AUC",
    "fmr_at_threshold": "FMR",
    "fnmr_at_threshold": "FNMR",
    "failed_to_acquire": "failures to acquire",
    "leave_one_out": "leave-one-out rank 1",
    "rank1": "rank 1",
    "rank10": "rank 10",
    **{key: f"FNIR at {fpir:g}" for key, fpir in FPIR_OPERATING_POINTS.items()},
    **_OPERATING_POINT_HEADINGS,
    **_COUNT_HEADINGS,
    **_THRESHOLD_HEADINGS,
}
_MAX_CURVE_POINT_COUNT = 10_000
_DECIMAL_COUNTS = {"d_prime": 2, "auc": 4}
_PAIR_COUNT_KEYS = "genuine_pairs", "impostor_pairs"
_FNIR_KEY = "fnir_at_fpir_0.01"
_DECISION_RATE_KEYS = "fmr_at_threshold", "fnmr_at_threshold"
SEARCH_LABELS = {"one_eye": "one eye", "two_eyes": "two eyes"}

_Row = tuple[Sequence[str], Metrics]
"""A row's labels and metrics."""


class Cell(NamedTuple):
    text: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


class Table(NamedTuple):
    """A result table, whose first `label_count` columns hold labels and the others numbers."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    label_count: int
    note: str


def build_result_tables(runs: Sequence[Run], *, brief: bool = False) -> list[Table]:
    """Return the tables of `runs`. `brief` omits columns and intervals, for a narrow page."""
    builders = (
        _build_verification_tables,
        _build_threshold_tables,
        _build_identification_tables,
        _build_merged_tables,
        _build_difference_tables,
        _build_group_tables,
    )
    return [table for build_tables in builders for table in build_tables(runs, brief) if table.rows]


def get_notes(settings: Metrics, dataset: Dataset | None) -> list[str]:
    """Return the sentences that define the tables' rates and intervals."""
    return [
        "Pairs that failed are left out."
        if settings.get("skip_failures")
        else "Pairs that failed count as non-matches. With failures to acquire and to enrol counted"
        " in, FMR and FNMR here are the generalized rates of ISO/IEC 19795-1, GFAR and GFRR.",
        *["Ranges are 95% intervals, by resampling subjects."] * bool(dataset),
        "Where no error occurred, the 95% bound takes the trials as independent.",
    ]


def get_warnings(runs: Sequence[Run], dataset: Dataset | None) -> list[str]:
    """Return a warning for each run with missing images, or other pairs than `runs[0]`."""
    return [
        f"{run.name}: {run.missing_images.format_message()}"
        for run in runs
        if run.missing_images.names
    ] + describe_coverage_differences(runs, dataset)


def iterate_curve_rows(runs: Sequence[Run]) -> Iterator[tuple[object, ...]]:
    """Yield the rows of curves.csv."""
    for run in runs:
        curve = run.curves["both"]
        indices = curve.get_downsampled_indices(_MAX_CURVE_POINT_COUNT)
        columns = curve.distances[indices - 1], curve.fmr[indices], curve.fnmr[indices]
        for distance, *rates in zip(*(column.tolist() for column in columns), strict=True):
            yield run.name, to_score(distance, run.similarity), *rates


def format_percent(rate: float) -> str:
    """Format `rate` with two decimals, or enough for two digits of its margin to 0 or 100%."""
    margin_percent = 100 * min(abs(rate), abs(1 - rate))
    decimal_count = (
        max(2, 1 - math.floor(math.log10(margin_percent))) if margin_percent > 1e-9 else 2
    )
    return f"{rate:z.{decimal_count}%}"


def _build_verification_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    rows = [
        ((run.name, side), metrics) for run in runs for side, metrics in run.metrics_by_side.items()
    ]
    failure_keys = ["failed_to_acquire", "failed_pairs"]
    yield _build_table(
        "Verification",
        ["run", "eyes"],
        rows,
        [
            "eer",
            "d_prime",
            "auc",
            *([*FMR_OPERATING_POINTS, *failure_keys] if brief else _OPERATING_POINT_HEADINGS),
        ],
        "FMR10, FMR100 and so on are the lowest false non-match rates at a false match rate of at"
        " most 1 in 10, 1 in 100 and so on. Each needs at least that many impostor pairs.",
        ["eer"] if brief else None,
    )
    if not brief:
        yield _build_table(
            "Pairs and failures",
            ["run", "eyes"],
            [(labels, metrics | {"leave_one_out": metrics["rank1"]}) for labels, metrics in rows],
            [*_PAIR_COUNT_KEYS, "genuine_errors_at_eer", *failure_keys, "leave_one_out"],
            "A failure to acquire is an image that gave no code or, in given scores, one whose"
            " pairs all failed. Leave-one-out rank 1 is the share of images whose nearest other"
            " image is of the same eye. Any of several mates will do, so it flatters a method.",
        )


def _build_threshold_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    rows, operating_points = [], FMR_OPERATING_POINTS if brief else _OPERATING_POINT_HEADINGS
    for run in runs:
        metrics = run.metrics_by_side["both"]
        thresholds = {f"{key}_threshold": value for key, value in metrics["thresholds"].items()}
        rows.append(([run.name], metrics | thresholds))
    yield _build_table(
        "Thresholds, and the rates at the one in use",
        ["run"],
        rows,
        [
            "threshold",
            *_DECISION_RATE_KEYS,
            "eer_threshold",
            *(f"{key}_threshold" for key in operating_points),
        ],
        "FMR and FNMR count decisions, in which an undecided pair is no match. Thresholds are in"
        " each run's own scores, and a score equal to one matches.",
    )


def _build_identification_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    rows = [
        ((run.name, SEARCH_LABELS[search_type]), identification.metrics)
        for run in runs
        for search_type, identification in run.identifications.items()
    ]
    note = (
        "Rank 1 is closed-set. FNIR is the share of mated searches whose mate lies beyond the"
        " threshold, at the stated share of non-mated searches that return anyone (FPIR). It"
        " needs at least 1/FPIR non-mated searches."
    )
    if any(metrics["non_mated_simulated"] for _, metrics in rows):
        note += " Non-mated searches are the probes with their own mates left out."
    yield _build_table(
        "Identification",
        ["run", "search"],
        rows,
        [
            "rank1",
            "rank10",
            *FPIR_OPERATING_POINTS,
            "enrolled",
            "mated_searches",
            "non_mated_searches",
        ],
        note,
        [_FNIR_KEY] if brief else None,
    )


def _build_merged_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    yield _build_table(
        "With each person's ids merged",
        ["run", "subjects"],
        [
            ((run.name, variant_name), _combine_run_metrics(variant))
            for run in runs
            if run.merged_run
            for variant_name, variant in (("as labelled", run), ("merged", run.merged_run))
        ],
        ["eer", "fmr100", "fmr1000", *_DECISION_RATE_KEYS, "rank1", _FNIR_KEY, "genuine_pairs"],
        "The audit found people under several ids. Every other table takes the labels as given.",
        ["eer"] if brief else None,
    )


def _build_difference_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    rows = []
    for comparison in compute_differences(runs):
        entries = comparison | comparison["identification"].get("one_eye", {})
        differences = {key: entries[key] for key in _HEADINGS if key in entries}
        metrics = {
            **{key: value["difference"] for key, value in differences.items()},
            "intervals": {key: value["interval"] for key, value in differences.items()},
        }
        coverage = {True: "same", False: "differ", None: "unknown"}[comparison["same_pairs"]]
        rows.append(((comparison["run"], comparison["baseline"], coverage), metrics))
    yield _build_table(
        "Differences between runs",
        ["run", "minus", "pairs"],
        rows,
        [
            "eer",
            "fmr1000",
            *([] if brief else ["d_prime", "fnmr_at_threshold", "rank1", _FNIR_KEY]),
        ],
        "Rates differ by percentage points. Both runs are measured on the same resamples of the"
        " subjects, so an interval without 0 is a significant difference.",
        signed=True,
    )


def _build_group_tables(runs: Sequence[Run], brief: bool) -> Iterator[Table]:
    for column in runs[0].metrics_by_group:
        yield _build_table(
            f"By {column}",
            ["run", column],
            [
                ((run.name, group), metrics)
                for run in runs
                for group, metrics in run.metrics_by_group.get(column, {}).items()
            ],
            [
                "eer",
                *([] if brief else ["fmr100"]),
                "fmr1000",
                *_DECISION_RATE_KEYS,
                *_PAIR_COUNT_KEYS,
            ],
            "FMR and FNMR are at the threshold in use, which is the same for all groups.",
            ["eer"] if brief else None,
        )


def _combine_run_metrics(run: Run) -> Metrics:
    """Return the verification metrics of `run`, merged with its one-eye identification metrics."""
    metrics = run.metrics_by_side["both"] | {"rank1": None}
    if not (identification := run.identifications.get("one_eye")):
        return metrics
    return (
        metrics
        | identification.metrics
        | {"intervals": metrics["intervals"] | identification.metrics["intervals"]}
    )


def _build_table(
    title: str,
    label_headings: Sequence[str],
    rows: Sequence[_Row],
    keys: Iterable[str],
    note: str,
    interval_keys: Sequence[str] | None = None,
    *,
    signed: bool = False,
) -> Table:
    """Return a table of `rows`, with a column for each of `keys` that has a value.

    Intervals are shown for `interval_keys`, or for all keys if it is None.
    """
    keys = [key for key in keys if any(metrics.get(key) is not None for _, metrics in rows)]
    interval_keys = keys if interval_keys is None else interval_keys
    return Table(
        title,
        [*label_headings, *(_HEADINGS[key] for key in keys)],
        [
            [
                *map(Cell, labels),
                *(_format_cell(key, metrics, key in interval_keys, signed) for key in keys),
            ]
            for labels, metrics in rows
        ],
        len(label_headings),
        note,
    )


def _format_cell(key: str, metrics: Metrics, show_interval: bool, signed: bool) -> Cell:
    if (value := metrics.get(key)) is None:
        return Cell("-")
    if key == "failed_to_acquire":
        return Cell(
            f"{value:,}", format_percent(metrics["failure_to_acquire_rate"]) if value else ""
        )
    if key in _COUNT_HEADINGS:
        return Cell(f"{value:,}")
    if key in _THRESHOLD_HEADINGS:
        return Cell(f"{value:.6g}")

    def format_value(value: float) -> str:
        digits = (
            f"{value:z.{_DECIMAL_COUNTS[key]}f}"
            if key in _DECIMAL_COUNTS
            else format_percent(value)[:-1]
        )
        return "+" * (signed and value > 0) + digits

    unit = "" if signed or key in _DECIMAL_COUNTS else "%"
    text = format_value(value) + unit
    if not (show_interval and (interval := metrics.get("intervals", {}).get(key))):
        return Cell(text)
    low, high = interval
    if high - low < 1e-12:
        return Cell(text, "in every resample")
    if not signed and key != "d_prime":
        if value == 0:
            return Cell(text, f"< {format_value(high)}{unit}")
        if format_value(value) == format_value(1) and low > 0:
            return Cell(text, f"> {format_value(min(low, 0.9999))}{unit}")
    return Cell(text, " to ".join(format_value(bound) if bound else "0" for bound in interval))
