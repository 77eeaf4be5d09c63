"""Rebuild the accuracy table in docs/measurements.md or, if asked, the bundled thresholds."""

import json
import re
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.common import format_markdown_table, format_percent, load_sets, make_argument_parser
from osiriskit import Pipeline, evaluate
from osiriskit.decision.calibration import Calibration
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.io import bundled
from osiriskit.profile import Profile
from osiriskit.profiles.serialization import CALIBRATION_SCHEMA

MEASUREMENTS_PATH = Path(__file__).parents[1] / "docs" / "measurements.md"
PROFILES = "standard", "dense", "learned", "osiris"
HEADINGS = [
    *("set", "profile", "EER %", "95% interval", "genuine pairs missed", "FNMR at FMR 0.1%"),
    *("d'", "EER %, held out", "default threshold: FMR", "FNMR %", "FMR, unseen set"),
]


def main():
    parser = make_argument_parser(__doc__)
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--write", action="store_true", help="write the table to docs/measurements.md"
    )
    mode_group.add_argument(
        "--thresholds", action="store_true", help="rewrite the bundled thresholds"
    )
    options = parser.parse_args()
    pipelines = {name: Pipeline(name) for name in PROFILES}
    datasets = load_sets(options.sets)
    results = {name: evaluate(dataset, pipelines) for name, dataset in datasets.items()}
    if options.thresholds:
        for index, profile in enumerate(PROFILES):
            write_thresholds(
                profile,
                compute_strictest_calibration(
                    [result.runs[index].audited_curve for result in results.values()]
                ),
            )
        return
    held_out_results = {
        name: evaluate(select_held_out_subjects(dataset), pipelines)
        for name, dataset in datasets.items()
    }
    rows = []
    for index, profile in enumerate(PROFILES):
        for name, full_result in results.items():
            other_curves = [
                other.runs[index].audited_curve
                for other in results.values()
                if other is not full_result
            ]
            calibration = compute_strictest_calibration(
                other_curves or [full_result.runs[index].audited_curve]
            )
            cross_dataset_result = evaluate(
                datasets[name], replace(Profile.load(profile), calibration=calibration)
            )
            cells = format_metric_cells(
                full_result.runs[index],
                held_out_results[name].runs[index],
                cross_dataset_result.runs[0],
            )
            rows.append([name, f"`{profile}`", *cells])
    print(table := format_markdown_table(HEADINGS, rows))
    for name, full_result in results.items():
        failure_count = sum(len(run.failures) for run in full_result.runs)
        print(
            f"{name}: {failure_count} failed",
            *(" ".join(map(str, suspect)) for suspect in full_result.suspects),
            sep="\n  ",
        )
    if options.write:
        table_pattern = r"(?s)(?<=<!-- accuracy -->\n).*(?=<!-- /accuracy -->)"
        MEASUREMENTS_PATH.write_text(
            re.sub(table_pattern, lambda _: table, MEASUREMENTS_PATH.read_text())
        )


def select_held_out_subjects(dataset):
    """Return the subjects not used for tuning: the last 3 digits of their id divide by 3."""
    subject_ids = (int(re.sub(r"\D", "", sample.subject)[-3:] or 0) for sample in dataset.samples)
    return dataset.select(
        index for index, subject_id in enumerate(subject_ids) if subject_id % 3 == 0
    )


def format_metric_cells(run, held_out_run, cross_dataset_run):
    metrics = run.metrics_by_side["both"]
    return [
        format_percent(metrics["eer"], 3),
        "{} to {}".format(*map(format_percent, metrics["intervals"]["eer"])),
        f"{metrics['genuine_errors_at_eer']:,} of {metrics['genuine_pairs']:,}",
        format_percent(metrics["fmr1000"]),
        f"{metrics['d_prime']:.2f}",
        format_percent(held_out_run.metrics_by_side["both"]["eer"], 3),
        f"{1e5 * metrics['fmr_at_threshold']:.2f}",
        format_percent(metrics["fnmr_at_threshold"]),
        f"{1e5 * cross_dataset_run.metrics_by_side['both']['fmr_at_threshold']:.2f}",
    ]


def merge_curves(curves):
    """Return one curve of the pairs of all `curves`."""
    columns = zip(
        *((curve.distances, curve.genuine_counts, curve.impostor_counts) for curve in curves),
        strict=True,
    )
    all_distances, *counts = map(np.concatenate, columns)
    distances, indices = np.unique(all_distances, return_inverse=True)
    return ErrorCurve(
        distances, *(np.bincount(indices, class_counts).astype(np.int64) for class_counts in counts)
    )


def compute_strictest_calibration(curves):
    """Return the minimum threshold at each rate, over the pooled and the individual `curves`.

    An individual curve is used only at the rates that it can measure.
    """
    pooled = merge_curves(curves).compute_calibration()
    calibrations = [curve.compute_calibration() for curve in curves]
    distances = [
        min(
            [
                distance,
                *(
                    calibration.get_threshold(rate)
                    for calibration in calibrations
                    if calibration.is_measured(rate)
                ),
            ]
        )
        for rate, distance in zip(pooled.rates, pooled.distances, strict=True)
    ]
    thresholds = tuple(int(1e5 * distance) / 1e5 for distance in accumulate(distances, min))
    return Calibration(pooled.rates, thresholds, pooled.pair_count)


def write_thresholds(name, calibration):
    path, _ = bundled.locate_resource("profiles", name)
    fields = json.loads(path.read_text())
    fields |= {
        "thresholds": CALIBRATION_SCHEMA.serialize_value(calibration),
        "fingerprint": Profile.load(name).scheme.fingerprint,
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
