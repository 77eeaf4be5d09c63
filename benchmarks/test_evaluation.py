"""Benchmark `evaluate` against scikit-learn and NumPy, and measure its peak memory."""

import numpy as np
import pytest
from sklearn import metrics

from benchmarks.conftest import measure_seconds, run_command
from osiriskit import evaluate
from osiriskit.quality.measures import Quality
from tests.helpers import make_noisy_copy, make_random_template

RESAMPLE_COUNT = 200


def compute_sklearn_metrics(is_genuine, distances, weights=None):
    """Return scikit-learn's EER, FNMR at an FMR of 0.1%, and AUC for `distances`."""
    fmr, tmr, _ = metrics.roc_curve(is_genuine, -distances, sample_weight=weights)
    return np.interp(0, fmr + tmr - 1, fmr), 1 - tmr[fmr <= 1e-3].max(), metrics.auc(fmr, tmr)


def make_random_scores(sample_count):
    """Return `sample_count` samples, ten per eye, and all pairs' indices, labels and scores."""
    samples = [(f"{index}.png", str(index // 10), "L") for index in range(sample_count)]
    probes, references = np.triu_indices(sample_count, 1)
    is_genuine = probes // 10 == references // 10
    distances = (np.random.default_rng(0).normal(0.45, 0.02, len(probes)) - 0.1 * is_genuine).round(
        6
    )
    return samples, probes, references, is_genuine, distances


@pytest.mark.parametrize("sample_count", [100, 4000])
def test_evaluate_speed_on_unlabeled_scores(sample_count, measure, record_note):
    *_, is_genuine, distances = make_random_scores(sample_count)
    scores = {"genuine": distances[is_genuine], "impostor": distances[~is_genuine]}
    assert evaluate(**scores).eer == pytest.approx(
        compute_sklearn_metrics(is_genuine, distances)[0]
    )
    seconds = measure(lambda: evaluate(**scores).metrics())
    baseline_seconds = measure_seconds(lambda: compute_sklearn_metrics(is_genuine, distances))
    record_note(
        f"{len(is_genuine):,} scores in {seconds * 1e3:,.1f} ms:"
        f" {baseline_seconds / seconds:.1f}x scikit-learn"
    )


@pytest.mark.parametrize("sample_count", [100, 2000])
def test_evaluate_speed_on_score_file(sample_count, measure, record_note, tmp_path):
    """Compare with `numpy.loadtxt` and a subject bootstrap by scikit-learn's sample weights."""
    samples, probes, references, is_genuine, distances = make_random_scores(sample_count)
    rows = zip(probes.tolist(), references.tolist(), distances.tolist(), strict=True)
    (path := tmp_path / "scores.txt").write_text(
        "".join(f"{probe}.png {reference}.png {distance}\n" for probe, reference, distance in rows)
    )
    subject_weights = np.random.default_rng(0).poisson(1, sample_count // 10)
    weights = subject_weights[probes // 10] * np.where(
        is_genuine, 1, subject_weights[references // 10]
    )
    seconds = measure(lambda: evaluate(samples, scores=path).metrics())
    read_seconds = measure_seconds(lambda: np.loadtxt(path, "U16,U16,f8"))
    baseline_seconds = read_seconds + RESAMPLE_COUNT * measure_seconds(
        lambda: compute_sklearn_metrics(is_genuine, distances, weights)
    )
    record_note(
        f"{len(probes):,} lines in {seconds:.2f} s: {baseline_seconds / seconds:.1f}x the baseline,"
        f" and {read_seconds / seconds:.2f}x numpy.loadtxt"
    )


@pytest.mark.parametrize("reference_count", [100, 2000])
def test_evaluate_speed_on_identification(reference_count, measure, record_note):
    """Compare all metrics and their intervals with scikit-learn's top-k accuracy for 100 ranks."""
    samples = [
        (f"{role}{index}", str(index), "", {"role": role})
        for role in "rp"
        for index in range(reference_count)
    ]
    matrix = np.random.default_rng(0).normal(size=(reference_count,) * 2) + 3 * np.eye(
        reference_count
    )
    seconds = measure(
        lambda: evaluate(samples, scores=matrix, similarity=True, references="role=r")
    )
    baseline_seconds = 100 * measure_seconds(
        lambda: metrics.top_k_accuracy_score(range(reference_count), matrix, k=10)
    )
    record_note(
        f"{matrix.size:,} scores in {seconds:.2f} s: {baseline_seconds / seconds:.1f}x scikit-learn"
    )


def test_evaluate_command_memory_with_all_groupings(measure, record_note, tmp_path):
    rng, peak_megabytes = np.random.default_rng(0), []
    lines = [",".join(["path", "subject", "eye", "session", *Quality._fields])]
    for subject in range(2000):
        template = make_random_template(rng)
        for sample_index in range(10):
            make_noisy_copy(rng, template, 0.25).save(
                tmp_path / (name := f"{subject}_{sample_index}.iris")
            )
            measures = map(str, rng.uniform(20, 60, len(Quality._fields)).round(2))
            lines.append(",".join([name, str(subject), "L", str(sample_index % 2), *measures]))
    (tmp_path / "m.csv").write_text("\n".join(lines))
    command_line = "evaluate m.csv -o out --references session=0 --by quality --by subject"
    seconds = measure(
        lambda: peak_megabytes.append(run_command(*command_line.split(), directory=tmp_path)), 1, 0
    )
    record_note(
        f"100 million pairs, searched and in 12 groupings, in {seconds:.0f} s and"
        f" {peak_megabytes[0]:.0f} MB"
    )
    assert peak_megabytes[0] < 2000
