"""Measure two-eye search: the false non-matches that fusion avoids, and its actual FPIR."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.common import format_markdown_table, load_sets, make_argument_parser, shrink_dataset
from benchmarks.faulty_cameras import FAULTS, apply_fault
from osiriskit import Eye, Gallery, Pipeline, Template, Workers, read_image

IRIS_RADIUS_PX = 16
ENROLLMENT_COUNT = 3
MEASURED_FPIRS = 1e-2, 1e-3
REQUESTED_FPIRS = 1e-2, 1e-4


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=["none", "banding"])
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    distance_rows, decision_rows = [], []
    with Workers(options.jobs) as workers:
        for name, dataset in load_sets(options.sets).items():
            for condition, images in generate_conditions(dataset, options.faults):
                pairs_by_subject = group_pairs_by_subject(
                    dataset.samples, Pipeline().encode_all(images, workers)
                )
                if condition == f"{IRIS_RADIUS_PX} px":
                    distance_rows += [
                        [name, *row]
                        for row in count_misses_at_measured_fpir(pairs_by_subject, workers)
                    ]
                decision_rows += [
                    [name, condition, *row]
                    for row in count_decision_errors(pairs_by_subject, workers)
                ]
    print(
        format_markdown_table(
            ["set", "measured FPIR", "searches", "missed, lesser", "fused", "ratio"], distance_rows
        )
    )
    headings = ["set", "images", "fpir", "searches", "allowed", "impostors named, lesser", "fused"]
    print(format_markdown_table([*headings, "mates missed, lesser", "fused"], decision_rows))


def generate_conditions(dataset, faults):
    yield (
        f"{IRIS_RADIUS_PX} px",
        [sample.content for sample in shrink_dataset(dataset, IRIS_RADIUS_PX).samples],
    )
    for name in faults:
        yield name, (apply_fault(read_image(path), FAULTS[name]) for path in dataset.paths)


def group_pairs_by_subject(samples, templates):
    """Pair each subject's nth left and nth right template, if both were encoded."""
    eyes = defaultdict(lambda: defaultdict(list))
    for sample, template in zip(samples, templates, strict=True):
        eyes[sample.subject][sample.eye].append(template)
    pairs_by_subject = {
        subject: [
            pair
            for pair in zip(templates_by_side["L"], templates_by_side["R"], strict=False)
            if all(isinstance(eye_template, Template) for eye_template in pair)
        ]
        for subject, templates_by_side in eyes.items()
    }
    return {subject: pairs for subject, pairs in pairs_by_subject.items() if len(pairs) > 1}


def generate_galleries(pairs_by_subject, workers):
    """Yield a gallery of each subject's nth pair, with the other pairs as its searches."""
    for pair_index in range(ENROLLMENT_COUNT):
        eligible_pairs = {
            subject: pairs for subject, pairs in pairs_by_subject.items() if len(pairs) > pair_index
        }
        searches = [
            (s, pair)
            for s, pairs in eligible_pairs.items()
            for pair in pairs
            if pair is not pairs[pair_index]
        ]
        samples = [
            (t, s, side)
            for s in eligible_pairs
            for t, side in zip(eligible_pairs[s][pair_index], "LR", strict=True)
        ]
        with (
            tempfile.TemporaryDirectory() as directory,
            Gallery(Path(directory, "g.db"), workers=workers) as gallery,
        ):
            gallery.enroll_all(samples, bulk=True, force=True)
            yield gallery, searches


def search_with_both_methods(gallery, searches, k, fpir):
    """Yield each search's candidates by minimum distance, at half of `fpir` per eye, and fused."""
    probes = [Eye(t, side) for _, pair in searches for t, side in zip(pair, "LR", strict=True)]
    fused_results = gallery.identify_all(probes, k, together=True, fpir=fpir)
    one_eye_results = gallery.identify_all(probes, k, fpir=fpir / 2)
    for (subject, _), fused_result, left, right in zip(
        searches, fused_results, one_eye_results[::2], one_eye_results[1::2], strict=True
    ):
        minimum_candidates = sorted(
            [*left.candidates, *right.candidates], key=lambda candidate: candidate.distance
        )
        yield subject, minimum_candidates, fused_result.candidates


def count_misses_at_measured_fpir(pairs_by_subject, workers):
    """Count misses by distance alone. Without its mate, each search is also a non-mated one."""
    scores = [
        [
            [
                next((c.distance for c in candidates if (c.subject == subject) == is_mate), 1)
                for candidates in methods
            ]
            for is_mate in (True, False)
        ]
        for gallery, searches in generate_galleries(pairs_by_subject, workers)
        for subject, *methods in search_with_both_methods(gallery, searches, 5, 1e-4)
    ]
    mated_distances, nonmated_distances = np.transpose(scores, (1, 0, 2))
    for fpir in MEASURED_FPIRS:
        minimum_miss_count, fused_miss_count = (
            mated_distances
            >= np.sort(nonmated_distances, axis=0)[int(fpir * len(nonmated_distances))]
        ).sum(axis=0)
        yield (
            f"{fpir:g}",
            f"{len(mated_distances):,}",
            minimum_miss_count,
            fused_miss_count,
            f"{fused_miss_count / max(minimum_miss_count, 1):.2f}",
        )


def count_decision_errors(pairs_by_subject, workers):
    """Count errors by decision, with the guard. Each search is also a non-mated one."""
    errors_by_fpir = defaultdict(list)
    for gallery, searches in generate_galleries(pairs_by_subject, workers):
        for fpir in REQUESTED_FPIRS:
            for subject, *methods in search_with_both_methods(gallery, searches, 2, fpir):
                has_false_match, has_true_match = (
                    [
                        get_best_decision(candidates, subject, is_mate) == "match"
                        for candidates in methods
                    ]
                    for is_mate in (False, True)
                )
                errors_by_fpir[fpir].append([*has_false_match, *np.logical_not(has_true_match)])
    for fpir, rows in errors_by_fpir.items():
        yield f"{fpir:g}", f"{len(rows):,}", f"{fpir * len(rows):.2g}", *np.sum(rows, axis=0)


def get_best_decision(candidates, subject, is_mate):
    """Return the decision on the mate if `is_mate`, or else on the nearest other subject."""
    return next((c.decision for c in candidates if (c.subject == subject) == is_mate), None)


if __name__ == "__main__":
    main()
