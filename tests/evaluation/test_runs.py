"""Tests of `evaluate` with mixed runs, manifest-based protocols and duplicate subject ids."""

import re

import numpy as np
import pytest

from osiriskit import evaluate
from osiriskit.errors import InvalidInputError
from osiriskit.quality.measures import Quality
from tests.evaluation import reference_metrics
from tests.helpers import make_noisy_copy, make_random_template


@pytest.fixture
def manifest_path(templates, tmp_path):
    """The path of a manifest of `templates`. Each eye's first sample is in session 1."""
    for name, template in templates.items():
        template.save(tmp_path / f"{name}.iris")
    rows = (f"{name}.iris,{name[:3]},{name[4]},{min(int(name[-1]), 2)}\n" for name in templates)
    (tmp_path / "m.csv").write_text("path,subject,eye,session\n" + "".join(rows))
    return tmp_path / "m.csv"


@pytest.mark.slow
def test_evaluate_command_combines_profile_distances_and_similarities(cli, manifest_path, tmp_path):
    evaluate(manifest_path, references="session=1", save_scores="s.csv")
    rows = [
        command_line.split(",")[:3]
        for command_line in (tmp_path / "s.csv").read_text().splitlines()[1:]
    ]
    (tmp_path / "a=b.txt").write_text(
        "".join(
            f"{reference[:-5]}.bmp {probe[:-5]}.bmp {distance}\n"
            for probe, reference, distance in rows
        )
    )
    (tmp_path / "custom.csv").write_text(
        "".join(
            f"{probe};{reference};{-99 * float(distance)}\n"
            for probe, reference, distance in rows[9:]
        )
    )
    command_line = "evaluate m.csv -o out --json --profile standard --scores a=b.txt"
    command_line += (
        " --scores x=y=custom.csv --references session=1 --probes session=2 --threshold x=y=-30"
    )
    assert "--similarity-run x=y" in cli(*command_line.split()).err
    result = cli(*command_line.split(), "--similarity-run", "x=y")
    metrics = result.json
    standard_run, osiris_run, custom_run = (
        metrics["runs"][name] for name in ("standard", "a=b.txt", "x=y")
    )
    assert osiris_run["d_prime"] == pytest.approx(standard_run["d_prime"], 1e-4)
    assert osiris_run["fmr_at_threshold"] is None
    assert standard_run["genuine_pairs"] == 48
    assert standard_run["impostor_pairs"] == 48 * 11
    assert custom_run["identification"]["rank1"] == 47 / 48
    assert custom_run["threshold"] == -30
    assert [difference["same_pairs"] for difference in metrics["differences"]] == [
        True,
        False,
        False,
    ]
    assert "x=y and standard cover different pairs" in result.err
    assert metrics["settings"]["probes"] == {"session": ["2"]}
    assert custom_run["run_settings"]["similarity"] is True
    assert re.fullmatch(r"\d+\.\d+\.\d+", metrics["version"])


def test_evaluate_returns_same_keys_for_every_run():
    samples, matrix = reference_metrics.make_random_scores(0)
    metrics = evaluate(samples, scores=matrix, genuine=[0.1], impostor=[0.2]).metrics()
    matrix_run, unlabeled_run = metrics["runs"].values()
    assert matrix_run.keys() - {"left", "right"} == unlabeled_run.keys()
    assert unlabeled_run.keys() <= metrics.keys()
    assert matrix_run["groups"] == {}
    assert matrix_run["identification"] is None
    assert matrix_run["fmr_at_threshold"] is None
    assert metrics["differences"][0]["eer"]["interval"] is None


@pytest.mark.parametrize(
    ("options", "genuine_count", "impostor_count", "eer_threshold"),
    [
        ({}, 72, 480, 0.5),
        ({"protocol": "all"}, 36, 96, 0),
        ({"protocol": "boyd"}, 36, 12, 0),
        ({"pairs": "pairs.txt"}, 1, 1, 0.5),
        ({"references": "session=1"}, 24, 48, 0.5),
        ({"references": ["session=2", "eye=left"], "probes": "path=*_[01].png"}, 12, 24, 0),
    ],
)
def test_evaluate_selects_protocol_pairs_from_precomputed_scores(
    tmp_path, monkeypatch, options, genuine_count, impostor_count, eer_threshold
):
    monkeypatch.chdir(tmp_path)
    samples, _ = reference_metrics.make_random_scores(0, 3)
    probes, references = np.indices((24, 24)).reshape(2, -1)
    scores = probes, references, (probes // 4 != references // 4) + (probes > references) / 2
    (tmp_path / "pairs.txt").write_text("0_L_1.png 0_L_0.png\n0_L_0.png 1_R_0.png\n")
    metrics = evaluate(samples, scores=scores, **options).metrics()
    assert metrics["genuine_pairs"] == genuine_count
    assert metrics["impostor_pairs"] == impostor_count
    assert metrics["eer_threshold"] == eer_threshold


def test_evaluate_thresholds_precomputed_scores_at_fmr():
    metrics = evaluate(genuine=[1, 2, 5, 9], impostor=np.arange(4, 14), fmr=0.2).metrics()
    assert metrics["threshold"] == 5
    assert metrics["fmr_at_threshold"] == 0.2
    assert metrics["fnmr_at_threshold"] == 0.25


@pytest.mark.parametrize(("skip_failures", "expected"), [(False, True), (True, False)])
def test_evaluate_same_pairs_depends_on_skipped_failures(skip_failures, expected):
    samples, matrix = reference_metrics.make_random_scores(0)
    runs = {"a": matrix, "b": reference_metrics.make_random_scores(1)[1]}
    metrics = evaluate(samples, scores=runs, skip_failures=skip_failures).metrics()
    assert metrics["differences"][0]["same_pairs"] == expected


INVALID_ARGUMENTS = [
    ({"references": "session"}, "COLUMN=VALUE"),
    ({"references": "camera=1"}, "it has path, subject, eye, session"),
    ({"probes": "session=3"}, "that column holds 1, 2"),
    ({"references": "session=1", "probes": "eye=L"}, "must be disjoint"),
    ({"references": "eye=L"}, "no eye in common"),
    ({"by": "margin"}, "no image could be measured"),
    ({"scores": np.zeros((3, 4))}, "must be 48x48"),
    ({"scores": ([0], [99], [0.1])}, "from 0 to 47"),
    ({"scores": ([0], [1, 2], [0.1])}, "must have equal shapes"),
    ({"scores": (["x"], ["y"], [0.1])}, "x is not in the dataset"),
    ({"scores": {"a": [["b"]]}}, "a: expected a file, a matrix"),
    ({"genuine": {"a": [0.1]}, "impostor": {"b": [0.2]}}, "needs both"),
    ({"genuine": {"scores": [0.1]}, "impostor": {"scores": [0.2]}}, "duplicate run name 'scores'"),
    ({"genuine": [0.1], "impostor": [1.7e308]}, "write nan"),
    ({"threshold": float("nan")}, "finite"),
    ({"threshold": "0.3"}, "`threshold` must be a finite number"),
    ({"protocol": "boyd", "seed": -1}, "`seed` must be a non-negative integer, got -1"),
    ({"by": [3]}, "`by` must be str, got 3"),
    ({"references": 5}, "`references` must be str, got 5"),
    ({"pairs": 5}, "`pairs` must be str or PathLike, got 5"),
    ({"similarity_run": 3}, "`similarity_run` must be str"),
    ({"pipeline": [5]}, "`pipeline` must be Pipeline or Profile"),
    ({"pipeline": {"a": ()}}, "needs 1 or 2 pipelines"),
    ({"workers": 2}, "`workers` must be Workers, got 2"),
    ({"dataset": 5}, "`dataset` must be str or PathLike or Dataset or Iterable, got 5"),
    ({"pipeline": "standard", "save_scores": 5}, "`save_scores` must be str or PathLike, got 5"),
    ({"pipeline": "standard", "save_scores": True}, "`save_scores` must be .*, got True"),
]


@pytest.mark.parametrize(("options", "expected_message"), INVALID_ARGUMENTS)
def test_evaluate_rejects_invalid_arguments(options, expected_message):
    samples, matrix = reference_metrics.make_random_scores(0)
    with pytest.raises(InvalidInputError, match=expected_message):
        evaluate(**{"dataset": samples, "scores": matrix} | options)


@pytest.mark.slow
def test_evaluate_reuses_segmentation_for_quality(eyes, manifest_path, segmented):
    samples = [(path, path.name[:3], path.name[4]) for path in sorted(eyes.glob("00[12]_*.png"))]
    metrics = evaluate(samples, by="quality").metrics()
    assert len(segmented) == 12
    measures = {*Quality._fields, "dilation_difference"}
    assert metrics["groups"].keys() == measures
    assert metrics["discard"]["curves"].keys() == measures
    with pytest.raises(InvalidInputError, match="only on images"):
        evaluate(manifest_path, by="sharpness")


def test_evaluate_reports_metrics_with_duplicate_ids_merged(templates, tmp_path):
    samples = [(template, name[:3], name[4]) for name, template in templates.items()]
    relabeled_samples = [
        (sample_template, "alias" if index in (2, 4, 5) else subject, eye)
        for index, (sample_template, subject, eye) in enumerate(samples)
    ]
    expected_metrics = evaluate(samples).metrics()
    result = evaluate(relabeled_samples, save_scores=tmp_path / "s.csv")
    precomputed_result = evaluate(relabeled_samples, scores=tmp_path / "s.csv")
    keys = "eer", "d_prime", "genuine_pairs", "impostor_pairs", "fmr_at_threshold"
    for metrics in result.metrics(), precomputed_result.metrics():
        assert metrics["merged_ids"] == [["001", "alias"]]
        assert metrics["genuine_pairs"] == 68
        for key in keys:
            assert metrics["merged"][key] == pytest.approx(expected_metrics[key], 1e-4)
    assert expected_metrics["merged"] is None
    assert "as labelled" in result._repr_html_()


def test_evaluate_does_not_merge_ids_for_mislabeled_images():
    rng = np.random.default_rng(0)
    subject_templates = [make_random_template(rng) for _ in range(8)]
    samples = [
        (make_noisy_copy(rng, sample_template), str(subject), "L")
        for subject, sample_template in enumerate(subject_templates)
        for _ in range(5)
    ]
    samples += [(make_noisy_copy(rng, subject_templates[1]), "0", "L") for _ in range(2)]
    result = evaluate(samples)
    assert [suspect[:2] for suspect in result.suspects] == [("0", "1")]
    assert result.merged_ids == []


@pytest.mark.parametrize("feature_count", [4, 6])
def test_evaluate_reports_no_suspects_for_low_entropy_codes(feature_count):
    """Check codes that differ in only a few coarse features, so that some impostors are close."""
    rng, samples = np.random.default_rng(0), []
    coarse_features = np.array(
        [make_random_template(rng).code * 2.0 - 1 for _ in range(feature_count)]
    )
    for subject in range(40):
        template = make_random_template(rng)
        feature_mixture = np.tensordot(
            rng.normal(size=feature_count) / feature_count**0.5, coarse_features, 1
        )
        template = template.from_bits(
            template.scheme, rng.normal(feature_mixture, 0.7) > 0, template.mask
        )
        samples += [(make_noisy_copy(rng, template, 0.2), str(subject), "L") for _ in range(3)]
    result = evaluate(samples)
    assert result.metrics()["fmr_at_threshold"] > 1e-3
    assert result.suspects == []


def test_evaluate_groups_non_numeric_measure_as_unknown(caplog):
    samples, matrix = reference_metrics.make_random_scores(0)
    for index, sample in enumerate(samples):
        sample[3]["custom"] = f"{index},5" if index else "n/a"
    metrics = evaluate(samples, scores=matrix, by="custom").metrics()
    assert list(metrics["groups"]["custom"])[::4] == ["1.5 to 12.5", "unknown"]
    assert "'n/a' for 0_L_0.png" in caplog.text
    assert metrics["discard"]["fmr"] == 0.01


def test_evaluate_ignores_decision_column_with_unknown_values(tmp_path, caplog):
    (tmp_path / "s.csv").write_text("probe,gallery,score,decision\na,b,1,accept\na,c,2,no match\n")
    result = evaluate([("a", "1", ""), ("b", "1", ""), ("c", "2", "")], scores=tmp_path / "s.csv")
    assert result.metrics()["fnmr_at_threshold"] is None
    assert "not used" in caplog.text
