"""Compare the identification metrics with reference implementations and with scikit-learn."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import top_k_accuracy_score

from osiriskit import evaluate
from osiriskit.evaluation.metrics import identification
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.metrics.identification import FPIR_OPERATING_POINTS
from osiriskit.evaluation.protocols import pair_selection
from tests.evaluation import reference_metrics
from tests.helpers import make_noisy_copy, make_random_template, read_csv_rows


def make_calibrated_fusion(samples, matrix, references):
    """Return the reference fusion function, calibrated on the probe-reference pairs."""
    pairs = reference_metrics.list_scored_pairs(samples, matrix)
    pairs = [pair for pair in pairs if (pair[0] in references) != (pair[1] in references)]
    curve = ErrorCurve.from_distances(*map(np.array, reference_metrics.split_by_class(pairs)))
    return reference_metrics.make_reference_fusion(curve.compute_calibration())


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_compute_identification_matches_reference(seed):
    samples, matrix = reference_metrics.make_random_scores(
        seed, subject_count=26, decimal_count=3, failure_fraction=0.2, separation=0.06
    )
    samples[0][3]["session"] = samples[1][3]["session"] = 2  # an eye that is not enrolled
    result = evaluate(samples, scores=matrix, references="session=1")
    one_eye_metrics = result.metrics()["identification"]
    references = [index for index, sample in enumerate(samples) if sample[3]["session"] == 1]
    probes = [index for index in range(len(samples)) if index not in references]
    probes_by_eye = [[index for index in probes if index // 4 == eye] for eye in range(52)]
    probe_pairs = [
        pair for eye in range(0, 52, 2) for pair in zip(*probes_by_eye[eye : eye + 2], strict=False)
    ]
    fuse = make_calibrated_fusion(samples, matrix, references)
    for metrics, searches, get_class, fuse_distances in (
        (one_eye_metrics, [[probe] for probe in probes], lambda index: samples[index][1:3], min),
        (one_eye_metrics["two_eyes"], probe_pairs, lambda index: samples[index][1], fuse),
    ):
        ranks, mate_distances, impostor_distances = reference_metrics.compute_identification(
            samples, matrix, searches, references, get_class, fuse_distances
        )
        expected_cmc = [np.mean(ranks <= rank) for rank in range(1, len(metrics["cmc"]) + 1)]
        assert metrics["cmc"] == approx(expected_cmc)
        assert metrics["rank1"] == metrics["cmc"][0]
        assert metrics["mated_searches"] == len(mate_distances)
        for name, fpir in FPIR_OPERATING_POINTS.items():
            threshold, fnir = reference_metrics.compute_operating_point(
                mate_distances, impostor_distances, fpir
            )
            assert metrics["thresholds"][name] == approx(threshold, abs=1e-4)
            assert metrics[name] == approx(fnir, abs=1e-4)


def test_two_eye_accumulator_is_invariant_to_pruning_and_score_range(monkeypatch):
    samples, matrix = reference_metrics.make_random_scores(
        0, subject_count=30, image_count=3, decimal_count=5, separation=0.08
    )

    def compute_two_eye_rates(scores, **options):
        result = evaluate(samples, scores=scores, references="session=1", **options)
        metrics = result.metrics()["identification"]["two_eyes"]
        return [*metrics["cmc"][:3], *map(metrics.get, FPIR_OPERATING_POINTS)]

    expected = compute_two_eye_rates(matrix)
    monkeypatch.setattr(identification, "_MAX_CANDIDATE_COUNT", 9)
    monkeypatch.setattr(identification, "_MAX_CELL_COUNT", 200)
    assert compute_two_eye_rates(900 - 2000 * matrix, similarity=True) == approx(expected)


def test_compute_identification_uses_unenrolled_probes_as_non_mated():
    rng = np.random.default_rng(0)
    samples = [(f"r{n}", str(n), "", {"role": "reference"}) for n in range(40)]
    samples += [(f"p{n}", str(n), "", {"role": "probe"}) for n in range(400)]
    matrix = rng.normal(size=(400, 40)) + 2.5 * np.eye(400, 40)
    result = evaluate(samples, scores=matrix, similarity=True, probes={"role": "probe"})
    metrics = result.metrics()["identification"]
    _, fnir = reference_metrics.compute_operating_point(
        -matrix.diagonal(), -matrix[40:].max(axis=1), 0.01
    )
    assert metrics["non_mated_searches"] == 360
    assert metrics["fnir_at_fpir_0.01"] == approx(fnir)
    expected_cmc = [top_k_accuracy_score(range(40), matrix[:40], k=k) for k in range(1, 40)]
    assert metrics["cmc"][:-1] == approx(expected_cmc)
    assert metrics["two_eyes"] is None


def test_evaluate_in_many_chunks_matches_saved_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(pair_selection, "_TASK_PAIR_COUNT", 50)
    rng, samples = np.random.default_rng(0), reference_metrics.make_random_scores(0)[0]
    templates = {sample[1:3]: make_random_template(rng) for sample in samples}
    for name, subject, side, _ in samples:
        make_noisy_copy(rng, templates[subject, side], rng.uniform(0.2, 0.42)).save(tmp_path / name)
    samples = [(tmp_path / name, *labels) for name, *labels in samples]
    options = {"references": "session=1", "by": "site"}
    computed = evaluate(samples, save_scores=tmp_path / "s.csv", **options).metrics()
    reloaded = evaluate(samples, scores=tmp_path / "s.csv", **options).metrics()
    rows = read_csv_rows(tmp_path / "s.csv")
    genuine_rows = [row for row in rows if row["probe"][:-6] == row["reference"][:-6]]
    assert len(rows) == 24 * 24
    assert 0 < computed["identification"]["rank1"] < 1
    expected_fnmr = np.mean([row["decision"] != "match" for row in genuine_rows])
    assert computed["fnmr_at_threshold"] == approx(expected_fnmr)
    for select_rates in (
        lambda m: [m[key] for key in ("eer", "fmr_at_threshold", "fnmr_at_threshold")],
        lambda m: [m["groups"]["site"]["north"][key] for key in ("eer", "fnmr_at_threshold")],
        lambda m: m["identification"]["cmc"] + m["identification"]["two_eyes"]["cmc"],
    ):
        assert select_rates(computed) == approx(select_rates(reloaded))
    assert computed["eer_threshold"] == approx(reloaded["eer_threshold"], abs=2e-6)
