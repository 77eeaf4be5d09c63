"""Compare the verification metrics with reference implementations and with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import confusion_matrix, det_curve, jaccard_score

from osiriskit import evaluate
from osiriskit.datasets import Dataset
from osiriskit.evaluation.metrics import histogram
from osiriskit.evaluation.metrics.bootstrap import Bootstrap
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS, ErrorCurve
from osiriskit.evaluation.metrics.score_bins import get_unit_bins, to_unit_bin_indices
from osiriskit.evaluation.segmentation import compute_mask_metrics
from tests.evaluation import reference_metrics
from tests.helpers import read_csv_rows

SEEDS = st.integers(0, 2**32)
THRESHOLD = 0.385


def assert_metrics_match_reference(metrics, pairs, to_score=lambda distance: distance):
    genuine, impostor = reference_metrics.split_by_class(pairs)
    assert metrics["genuine_pairs"] == len(genuine)
    assert metrics["impostor_pairs"] == len(impostor)
    if not (genuine and impostor):
        assert metrics["eer"] is None
        return
    assert metrics["eer"] == approx(reference_metrics.compute_eer(genuine, impostor))
    expected_threshold = reference_metrics.compute_eer_threshold(genuine, impostor)
    assert metrics["eer_threshold"] == approx(to_score(expected_threshold))
    expected_fmr, expected_fnmr = reference_metrics.compute_rates(genuine, impostor, THRESHOLD)
    assert metrics["fmr_at_threshold"] == approx(expected_fmr)
    assert metrics["fnmr_at_threshold"] == approx(expected_fnmr)
    for name, fmr in FMR_OPERATING_POINTS.items():
        threshold, fnmr = reference_metrics.compute_operating_point(genuine, impostor, fmr)
        assert metrics["thresholds"][name] == approx(threshold and to_score(threshold))
        assert metrics[name] == approx(fnmr)


@settings(max_examples=6)
@given(SEEDS, st.booleans(), st.booleans())
def test_evaluate_reports_thresholds_in_score_units(seed, skip_failures, similarity):
    def to_score(distance):
        return 900 - 1e4 * distance if similarity else distance

    samples, matrix = reference_metrics.make_random_scores(seed)
    options = {
        "threshold": to_score(THRESHOLD),
        "similarity": similarity,
        "skip_failures": skip_failures,
    }
    metrics = evaluate(samples, scores=to_score(matrix), **options).metrics()
    pairs = reference_metrics.list_scored_pairs(samples, matrix, skip_failures)
    assert_metrics_match_reference(metrics, pairs, to_score)
    left_pairs = [pair for pair in pairs if samples[pair[0]][2] == "L"]
    assert_metrics_match_reference(metrics["left"], left_pairs, to_score)
    genuine, impostor = (to_score(np.array(d)) for d in reference_metrics.split_by_class(pairs))
    unlabeled_metrics = evaluate(genuine=genuine, impostor=impostor, **options).metrics()
    assert_metrics_match_reference(unlabeled_metrics, pairs, to_score)


@settings(max_examples=6)
@given(SEEDS)
@pytest.mark.slow
def test_evaluate_groups_and_discard_curves_match_reference(seed):
    samples, matrix = reference_metrics.make_random_scores(seed)
    columns = "site", "sharpness", "dilation_difference"
    metrics = evaluate(samples, scores=matrix, by=columns, threshold=THRESHOLD).metrics()
    pairs, groups = reference_metrics.list_scored_pairs(samples, matrix), metrics["groups"]

    def get_value(index, column):
        return samples[index][3][column]

    for site, group_metrics in groups["site"].items():
        group_pairs = [p for p in pairs if get_value(p[0], "site") == site]
        assert_metrics_match_reference(group_metrics, group_pairs)
    for label, group_metrics in groups["sharpness"].items():
        low, high = map(float, label.split(" to "))
        group_pairs = [p for p in pairs if low <= get_value(p[0], "sharpness") <= high]
        assert_metrics_match_reference(group_metrics, group_pairs)
    dilation_groups = {
        p: min(abs(get_value(p[0], "dilation") - get_value(p[1], "dilation")) // 5, 3)
        for p in pairs
    }
    for index, group_metrics in enumerate(groups["dilation_difference"].values()):
        group_pairs = [p for p in pairs if dilation_groups[p] == index]
        assert_metrics_match_reference(group_metrics, group_pairs)
    for column in columns:
        assert sum(group["genuine_pairs"] for group in groups[column].values()) == 72

    genuine_pairs = [
        (min(get_value(a, "sharpness"), get_value(b, "sharpness")), distance)
        for a, b, is_genuine, distance in pairs
        if is_genuine
    ]
    expected = {}  # FNMR by discarded fraction
    for min_quality in range(30):
        if errors := [d > THRESHOLD for quality, d in genuine_pairs if quality >= min_quality]:
            expected[round(1 - len(errors) / len(genuine_pairs), 9)] = np.mean(errors)
    curve = metrics["discard"]["curves"]["sharpness"]
    assert [round(x, 9) for x in curve["discarded"]] == [x for x in expected if x <= 0.5]
    assert curve["fnmr"] == approx([fnmr for x, fnmr in expected.items() if x <= 0.5])


def test_score_histogram_merges_bins_for_many_groups(monkeypatch):
    samples, matrix = reference_metrics.make_random_scores(
        0, subject_count=26, image_count=3, decimal_count=6
    )
    monkeypatch.setattr(histogram, "_MAX_BIN_COUNT", 1)  # merges 16 adjacent scores into one bin
    groups = evaluate(samples, scores=matrix, by="subject").metrics()["groups"]["subject"]
    pairs = reference_metrics.list_scored_pairs(samples, matrix)
    bin_edges = np.array(
        reference_metrics.list_thresholds(*reference_metrics.split_by_class(pairs))
    )
    binned_pairs = [
        (*p[:3], bin_edges.searchsorted(p[3]) // 16 if p[3] < reference_metrics.INF else p[3])
        for p in pairs
    ]
    for subject in "0", "7", "24":
        subject_pairs = [pair for pair in binned_pairs if samples[pair[0]][1] == subject]
        expected_eer = reference_metrics.compute_eer(
            *reference_metrics.split_by_class(subject_pairs)
        )
        assert groups[subject]["eer"] == approx(expected_eer)


@settings(max_examples=3)
@given(SEEDS)
@pytest.mark.slow
def test_compute_difference_matches_paired_bootstrap(seed):
    samples, baseline = reference_metrics.make_random_scores(
        seed, subject_count=20, failure_fraction=0
    )
    _, noise = reference_metrics.make_random_scores(
        seed + 1, subject_count=20, failure_fraction=0, separation=0
    )
    perturbed = (baseline + noise / 2 - 0.225).round(2)
    runs = {"a": baseline, "b": perturbed, "c": baseline}
    metrics = evaluate(samples, scores=runs, threshold=THRESHOLD).metrics()
    b_minus_a, c_minus_a, _ = metrics["differences"]
    bootstrap = Bootstrap.from_subjects(Dataset.load(samples).subjects)
    draw_counts = bootstrap.weights[:, bootstrap.block_indices]
    resamples = {"eer": [], "fnmr_at_threshold": []}
    for matrix in baseline, perturbed:
        probes, references, is_genuine, distances = map(
            np.array, zip(*reference_metrics.list_scored_pairs(samples, matrix), strict=True)
        )
        weights = draw_counts[:, probes] * np.where(is_genuine, 1, draw_counts[:, references])
        genuine, impostor = (
            [np.repeat(distances[mask], w[mask]) for w in weights]
            for mask in (is_genuine, ~is_genuine)
        )
        curves = map(ErrorCurve.from_distances, genuine, impostor, strict=True)
        resamples["eer"].append([curve.eer for curve in curves])
        resamples["fnmr_at_threshold"].append([np.mean(d > THRESHOLD) for d in genuine])
    # Impostor pairs are weighted to first order, so only the FNMR is exact.
    for key, tolerance in ("fnmr_at_threshold", 1e-9), ("eer", 0.006):
        expected = np.percentile(np.diff(resamples[key], axis=0), [2.5, 97.5])
        assert b_minus_a[key]["interval"] == approx(expected, abs=tolerance)
        assert c_minus_a[key] == {"difference": 0, "interval": [0, 0]}


def test_score_bins_keep_precision_with_outlier():
    samples, matrix = reference_metrics.make_random_scores(
        0, subject_count=14, decimal_count=9, failure_fraction=0
    )
    expected = evaluate(samples, scores=matrix).metrics()
    matrix[0, 8] = 1e12
    actual = evaluate(samples, scores=matrix).metrics()
    assert actual["eer"] == approx(expected["eer"], abs=1e-3)
    assert actual["intervals"]["eer"] == approx(expected["intervals"]["eer"], abs=3e-3)


def test_save_writes_det_curve_to_csv(tmp_path):
    genuine, impostor = np.random.default_rng(0).normal([[2], [0]], size=(2, 300)).round(2)
    evaluate(genuine=genuine, impostor=impostor, similarity=True).save(tmp_path)
    rows = {float(row["threshold"]): row for row in read_csv_rows(tmp_path / "curves.csv")}
    curve = det_curve(np.arange(600) < 300, np.concatenate([genuine, impostor]))
    for fmr, fnmr, threshold in zip(*curve, strict=True):
        assert float(rows[threshold]["fmr"]) == approx(fmr)
        assert float(rows[threshold]["fnmr"]) == approx(fnmr)


@given(SEEDS)
def test_get_downsampled_indices_keeps_endpoints(seed):
    distances = np.random.default_rng(seed).normal([[0], [3]], size=(2, 2000))
    curve = ErrorCurve.from_distances(*distances)
    indices = curve.get_downsampled_indices(200)
    assert len(indices) <= 200
    assert curve.fnmr[indices][curve.fmr[indices] == 0].min() == curve.get_fnmr_at_fmr(0)
    assert curve.fmr[indices][curve.fnmr[indices] == 0].min() == curve.fmr[curve.fnmr == 0].min()


@given(st.lists(st.floats(0, 1, width=32) | st.just(reference_metrics.INF), min_size=1))
def test_to_unit_bin_indices_rounds_up(distances):
    bin_indices = to_unit_bin_indices(np.array(distances, np.float32))
    assert bin_indices.tolist() == np.searchsorted(get_unit_bins().bin_edges, distances).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_compute_mask_metrics_matches_scikit_learn(seed):
    predicted, truth = np.random.default_rng(seed).random((2, 20, 30)) < [[[0.3]], [[0.5]]]
    (_, fpr), (fnr, _) = confusion_matrix(truth.ravel(), predicted.ravel(), normalize="true")
    iou = jaccard_score(truth.ravel(), predicted.ravel())
    expected = iou, np.mean(predicted ^ truth), (fpr + fnr) / 2
    assert compute_mask_metrics(predicted, truth) == approx(expected)
