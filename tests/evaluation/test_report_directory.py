"""A reused report directory holds the outputs of the last evaluation only."""

import numpy as np
import pytest

from osiriskit import Evaluation, evaluate
from tests.helpers import make_noisy_copy, make_random_template

COMMON_FILES = {".osiriskit", "metrics.json", "suspects.csv", "report.html", "curves.csv"}
COMMON_FILES |= {"table.tex", "figures"}
UNLABELED_SCORES = {"genuine": [0.1], "impostor": [0.4]}


@pytest.fixture(autouse=True)
def disabled_figures(monkeypatch):
    """Skip plotting, which takes most of the time. test_report.py covers stale figures."""
    monkeypatch.setattr(Evaluation, "figures", lambda self: {})


@pytest.fixture
def manifest(tmp_path):
    rng, rows = np.random.default_rng(0), ["path,subject,eye"]
    for subject in range(8):
        template = make_random_template(rng)
        for image_index in range(3):
            make_noisy_copy(rng, template).save(tmp_path / f"{subject}_{image_index}.iris")
            rows.append(f"{subject}_{image_index}.iris,{subject},L")
    (tmp_path / "m.csv").write_text("\n".join(rows))
    return tmp_path / "m.csv"


def list_optional_files(directory):
    return {path.name for path in directory.iterdir()} - COMMON_FILES


def test_evaluate_command_removes_stale_scores_and_profiles(cli, manifest, tmp_path):
    command = "evaluate", manifest, "-o", "out", "-j1"
    cli(*command, "--save-scores")
    assert list_optional_files(tmp_path / "out") == {"profile.json", "scores.csv"}
    cli(*command)
    assert list_optional_files(tmp_path / "out") == {"profile.json"}
    evaluate(**UNLABELED_SCORES).save(tmp_path / "out")
    assert list_optional_files(tmp_path / "out") == set()


def test_save_removes_files_of_earlier_named_runs(manifest, tmp_path):
    directory, run_arguments = tmp_path / "out", {"a": "standard", "b": "standard"}
    evaluate(manifest, run_arguments, save_scores=directory / "scores.csv").save(directory)
    assert len(list_optional_files(directory)) == 4
    evaluate(manifest).save(directory)
    assert list_optional_files(directory) == {"profile.json"}


def test_evaluate_command_keeps_inputs(cli, manifest, tmp_path):
    command = "evaluate", manifest, "-o", "out", "-j1"
    cli(*command, "--save-scores")
    run_arguments = (
        "--scores",
        "out/scores.csv",
        "--profile",
        "out/profile.json",
        "--profile",
        "standard",
    )
    assert cli(*command, *run_arguments).code == 0
    assert {"profile.json", "scores.csv"} < list_optional_files(tmp_path / "out")


def test_save_keeps_files_that_the_user_wrote_or_edited(manifest, tmp_path):
    directory = tmp_path / "out"
    evaluate(manifest, save_scores=directory / "scores.csv").save(directory)
    (directory / "copy.profile.json").write_bytes((directory / "profile.json").read_bytes())
    with (directory / "scores.csv").open("a") as file:
        file.write("edited\n")
    evaluate(**UNLABELED_SCORES).save(directory, force=True)
    assert list_optional_files(directory) == {"copy.profile.json", "scores.csv"}
