import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from osiriskit import Pipeline, evaluate, read_image, segment
from osiriskit.datasets import Dataset
from osiriskit.decision.calibration import Calibration
from osiriskit.evaluation.metrics.curve import FMR_OPERATING_POINTS, ErrorCurve
from osiriskit.io.images.codecs import write_image
from tests.helpers import make_noisy_copy, make_random_template, read_csv_rows

TOP_ROWS_MASK = np.arange(280)[:, None] < 30


@given(st.integers(0, 2**32), st.sampled_from([2, 6]))
def test_error_curve_metrics_match_scikit_learn(seed, digit_count):
    rng = np.random.default_rng(seed)
    genuine, impostor = (
        rng.normal(0.3, 0.08, 300).round(digit_count),
        rng.normal(0.45, 0.02, 3000).round(digit_count),
    )
    labels, scores = np.arange(3300) < 300, -np.concatenate([genuine, impostor])
    fmr, tmr, _ = roc_curve(labels, scores, drop_intermediate=False)
    metrics = ErrorCurve.from_distances(genuine, impostor).compute_metrics()
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores))
    assert metrics["eer"] == pytest.approx(np.interp(0, fmr + tmr - 1, fmr))
    assert metrics["d_prime"] == pytest.approx(
        (impostor.mean() - genuine.mean()) / np.sqrt((genuine.var() + impostor.var()) / 2)
    )
    for name, rate in FMR_OPERATING_POINTS.items():
        assert metrics[name] == pytest.approx(1 - tmr[fmr <= rate + 1e-15].max())


@given(st.floats(-12, -1.1))
def test_calibration_get_fmr_inverts_get_threshold(exponent):
    calibration = Calibration((0.1, 0.01, 0.001), (0.44, 0.42, 0.405), 10_000)
    assert calibration.get_fmr(calibration.get_threshold(10**exponent)) == pytest.approx(
        10**exponent
    )


@pytest.mark.slow
def test_evaluate_command_writes_report_for_directory(cli, eyes, tmp_path):
    result = cli("evaluate", eyes, "-o", "out", "--save-scores")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert result.code == 0
    assert "12 subjects, 24 eyes, 72 images" in result.err
    assert "0.00%" in result.out
    assert metrics["images"] == 72
    assert metrics["failed"] == 0
    assert metrics["eer"] == 0
    assert metrics["rank1"] == 1
    assert metrics["genuine_pairs"] == 72
    assert metrics["left"]["impostor_pairs"] == 36 * 35 // 2 - 36
    assert read_csv_rows(tmp_path / "out/suspects.csv") == []
    report = (tmp_path / "out/report.html").read_text()
    assert "biometric images" in report
    assert "image/jpeg" in report
    first_row = read_csv_rows(tmp_path / "out/scores.csv")[0]
    pair = eyes / first_row["probe"], eyes / first_row["reference"]
    assert Pipeline(tmp_path / "out/profile.json").match(*pair).distance == float(
        first_row["distance"]
    )
    reloaded_metrics = cli(
        "evaluate", eyes, "--scores", "out/scores.csv", "-o", "again", "--json"
    ).json
    assert reloaded_metrics["d_prime"] == pytest.approx(metrics["d_prime"], rel=1e-4)


@pytest.mark.slow
def test_evaluate_command_segments_once_for_several_profiles(cli, eyes, tmp_path, segmented):
    result = cli(
        "evaluate",
        eyes,
        "-o",
        ".",
        "--profile",
        "standard",
        "--profile",
        "dense",
        "--no-images",
        "--json",
        "-j1",
    )
    assert list(result.json["runs"]) == ["standard", "dense"]
    assert len(segmented) == 72
    assert "image/jpeg" not in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_evaluate_selects_pairs_by_protocol_or_list(eyes, tmp_path):
    boyd_metrics = evaluate(eyes, protocol="boyd").metrics()
    assert boyd_metrics["genuine_pairs"] == 72
    assert boyd_metrics["impostor_pairs"] == 2 * 12 * 11
    assert evaluate(eyes, protocol="boyd").metrics() == boyd_metrics
    assert evaluate(eyes, protocol="boyd", seed=1).metrics() != boyd_metrics

    (tmp_path / "pairs.txt").write_text("001_L_01.png 001_L_02.png\n001_L_01.png 002_R_01.png\n")
    pair_list_metrics = evaluate(eyes, pairs=tmp_path / "pairs.txt").metrics()
    assert pair_list_metrics["genuine_pairs"] == 1
    assert pair_list_metrics["impostor_pairs"] == 1
    assert pair_list_metrics["images"] == 3


@pytest.mark.slow
def test_evaluate_counts_failures_as_non_matches_unless_skipped(eyes, tmp_path):
    shutil.copytree(eyes, tmp_path / "set")
    write_image(tmp_path / "set/001_L_01.png", np.zeros((99, 99), np.uint8))
    default_metrics, skipped_metrics = (
        evaluate(tmp_path / "set", skip_failures=skip_failures).metrics()
        for skip_failures in (False, True)
    )
    assert default_metrics["failed"] == 1
    assert default_metrics["fmr100"] == pytest.approx(2 / 72)
    assert skipped_metrics["fmr100"] == 0
    assert default_metrics["d_prime"] == skipped_metrics["d_prime"]


@pytest.mark.slow
def test_evaluate_command_reports_label_errors_with_escaped_ids(cli, tmp_path):
    rng = np.random.default_rng(0)
    templates_by_subject = {f"{subject:03}": make_random_template(rng) for subject in range(20)}
    templates_by_subject["=1+1"], templates_by_subject["<b>"] = [make_random_template(rng)] * 2
    rows = [
        (name, make_noisy_copy(rng, template))
        for name, template in templates_by_subject.items()
        for _ in range(3)
    ]
    rows += [("001", make_noisy_copy(rng, templates_by_subject["002"])), rows[15]]
    for index, (_, template) in enumerate(rows):
        template.save(tmp_path / f"{index}.iris")
    lines = (f"{index}.iris,{name},L\n" for index, (name, _) in enumerate(rows))
    (tmp_path / "m.csv").write_text("path,subject,eye\n" + "".join(lines))
    assert cli("evaluate", "m.csv", "-o", "out").code == 0
    reasons = {
        (row["subject_a"], row["subject_b"]): row["reason"]
        for row in read_csv_rows(tmp_path / "out/suspects.csv")
    }
    assert reasons.keys() == {("005", "005"), ("001", "002"), ("'=1+1", "<b>")}
    assert "duplicate" in reasons["005", "005"]
    assert "not its own" in reasons["001", "002"]
    assert "two subject ids" in reasons["'=1+1", "<b>"]
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text()
    assert len(Dataset.load(tmp_path / "m.csv")) == len(rows)


@pytest.mark.slow
def test_evaluate_command_rejects_swapped_score_files(cli, tmp_path):
    (tmp_path / "g.txt").write_text("0.1\n0.2\n0.44\n")
    (tmp_path / "i.txt").write_text("0.43\n0.45\n0.5\n")
    result = cli("evaluate", "--genuine", "g.txt", "--impostor", "i.txt", "-o", "a", "--json")
    assert result.json["eer"] == pytest.approx(1 / 3)
    swapped_arguments = "evaluate", "--genuine", "i.txt", "--impostor", "g.txt", "-o", "b"
    result = cli(*swapped_arguments)
    assert result.code == 2
    assert "i.txt and g.txt are swapped" in result.err
    assert cli(*swapped_arguments, "--similarity").code == 0


def test_evaluate_command_reads_osiris_scores(cli, reference):
    pattern_arguments = "--pattern", r"(?P<subject>[ab])\d"
    result = cli(
        "evaluate",
        reference / "images",
        *pattern_arguments,
        "--scores",
        reference / "stock/scores.txt",
        "-o",
        ".",
        "--json",
    )
    assert result.json["eer"] == 0
    assert result.json["genuine_pairs"] == 12
    assert result.json["impostor_pairs"] == 18
    assert "assuming" in result.err


@pytest.mark.slow
def test_evaluate_command_counts_nan_as_failed_pair(cli, tmp_path):
    (tmp_path / "g.txt").write_text("NaN\n0.1\n0.2\n-nan\n")
    (tmp_path / "i.txt").write_text("0.4\n0.5\n")
    arguments = "evaluate", "--genuine", "g.txt", "--impostor", "i.txt", "-o", "out", "--json"
    metrics = cli(*arguments).json
    assert metrics["failed_pairs"] == 2
    assert metrics["eer"] == 0.5
    assert cli(*arguments, "--skip-failures").json["eer"] == 0


@pytest.mark.slow
def test_evaluate_uses_contours_and_segmenter_of_each_run(eyes):
    pipelines = {
        "default": Pipeline(),
        "ground_truth": Pipeline(contours=eyes / "truth"),
        "occluded": Pipeline(
            segmenter=lambda image: segment(np.where(TOP_ROWS_MASK, 0, image).astype("u1"))
        ),
    }
    combined_runs = evaluate(eyes, pipelines).metrics()["runs"]
    separate_d_primes = {
        name: evaluate(eyes, pipeline).d_prime for name, pipeline in pipelines.items()
    }
    assert {name: run["d_prime"] for name, run in combined_runs.items()} == separate_d_primes
    assert len(set(separate_d_primes.values())) == 3


def test_evaluate_accepts_profile_names_and_sample_tuples(eyes):
    paths = sorted(eyes.glob("00[12]_L_*.png"))
    samples = [(path.read_bytes(), path.name[:3], "left") for path in paths]
    runs = evaluate(samples, ["standard", "dense"]).metrics()["runs"]
    path_result = evaluate([(path, path.name[:3], "L") for path in paths], "dense")
    assert list(runs) == ["standard", "dense"]
    assert runs["dense"]["d_prime"] == path_result.d_prime


def test_evaluate_copies_reused_frame_buffer(eyes):
    paths = sorted(eyes.glob("00[12]_L_0[12].png"))

    def read_frames():
        buffer = read_image(paths[0]).copy()
        for path in paths:
            buffer[:] = read_image(path)
            yield buffer, path.name[:3], "L"

    expected = evaluate([(path, path.name[:3], "L") for path in paths])
    actual = evaluate(read_frames())
    assert actual.eer == 0
    assert actual.d_prime == expected.d_prime
