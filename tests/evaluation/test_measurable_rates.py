"""Only measurable rates are reported, and a search covers the same references as a gallery's."""

import numpy as np
import pytest

from osiriskit import evaluate
from tests.evaluation import reference_metrics
from tests.helpers import make_noisy_copy, make_random_template


@pytest.mark.parametrize(
    ("impostor_count", "expected"),
    [(3, []), (10, ["fmr10"]), (999, ["fmr10", "fmr100"]), (1000, ["fmr10", "fmr100", "fmr1000"])],
)
def test_metrics_omit_fmr_below_one_false_match(impostor_count, expected):
    impostor = [*np.linspace(0.4, 0.5, impostor_count), np.nan]
    metrics = evaluate(genuine=[0.1, 0.2], impostor=impostor).metrics()
    keys = "fmr10", "fmr100", "fmr1000"
    assert [key for key in keys if metrics[key] is not None] == expected
    assert [key for key in keys if metrics["thresholds"][key] is not None] == expected
    assert [key for key in keys if metrics["intervals"][key] is not None] == expected


def test_report_omits_unmeasurable_rates(tmp_path):
    samples, matrix = reference_metrics.make_random_scores(0, subject_count=25, failure_fraction=0)
    result = evaluate(samples[:24], scores=matrix[:24, :24], references="session=1", by="site")
    result.save(tmp_path)
    for name in "report.html", "table.tex":
        text = (tmp_path / name).read_text()
        assert "FMR1000" not in text
        assert "at 0.0" not in text
    (fnir_line,) = result.figures()["fnir"].axes[0].lines
    assert fnir_line.get_markevery() == []
    tick_labels = [label.get_text() for label in result.figures()["det"].axes[0].get_xticklabels()]
    assert min(float(label) for label in tick_labels if label != "0") >= 100 / 48


def test_identification_omits_fpir_below_one_false_positive():
    samples, matrix = reference_metrics.make_random_scores(0, subject_count=25, failure_fraction=0)
    metrics = evaluate(samples, scores=matrix, references="session=1").metrics()["identification"]
    assert metrics["non_mated_searches"] == 100
    assert metrics["fnir_at_fpir_0.01"] is not None
    assert metrics["fnir_at_fpir_0.001"] is None
    assert metrics["thresholds"]["fnir_at_fpir_0.001"] is None
    assert metrics["intervals"]["fnir_at_fpir_0.001"] is None
    assert metrics["two_eyes"]["fnir_at_fpir_0.01"] is None


def test_evaluate_searches_references_of_both_sides():
    rng = np.random.default_rng(0)
    eyes = {(subject, side): make_random_template(rng) for subject in "abc" for side in "LR"}
    samples = [
        (make_noisy_copy(rng, eye), *label, {"role": "reference"}) for label, eye in eyes.items()
    ]
    samples += [
        (make_noisy_copy(rng, eye), *label, {"role": "probe"}) for label, eye in eyes.items()
    ]
    samples[1] = samples[8][0], "a", "R", {"role": "reference"}  # identical to b's left probe
    del samples[7]  # a's right probe
    metrics = evaluate(samples, references="role=reference").metrics()
    assert metrics["identification"]["enrolled"] == 6
    assert metrics["identification"]["rank1"] == pytest.approx(4 / 5)
    assert metrics["impostor_pairs"] == 10


def test_identification_counts_only_the_eyes_that_were_searched(caplog):
    samples, matrix = reference_metrics.make_random_scores(0, failure_fraction=0)
    probes, references, _, distances = zip(
        *reference_metrics.list_scored_pairs(samples, matrix), strict=True
    )
    scores = {"both sides": matrix, "same side": (probes, references, distances)}
    runs = evaluate(samples, scores=scores, references="session=1").metrics()["runs"]
    assert runs["both sides"]["identification"]["enrolled"] == 12
    assert runs["same side"]["identification"]["enrolled"] == 6
    assert "same side searches 6 eyes and both sides searches 12" in caplog.text


def test_precomputed_scores_have_no_threshold_for_unmeasurable_fmr(caplog):
    metrics = evaluate(genuine=[0.1], impostor=np.linspace(0.4, 0.5, 100), fmr=1e-5).metrics()
    assert metrics["threshold"] is None
    assert metrics["fnmr_at_threshold"] is None
    assert "impostor pairs" in caplog.text


def test_fmr_threshold_of_precomputed_scores_ignores_cross_side_pairs():
    samples, matrix = reference_metrics.make_random_scores(0, decimal_count=6, failure_fraction=0)
    sides = np.array([sample[2] for sample in samples])
    matrix[sides[:, None] != sides] = 0.9
    metrics = evaluate(samples, scores=matrix, references="session=1", fmr=0.1).metrics()
    assert metrics["fmr_at_threshold"] == pytest.approx(0.1)
