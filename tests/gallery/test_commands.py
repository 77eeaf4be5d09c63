"""The `gallery` subcommands, on the first image of each eye of five subjects."""

import shutil

import numpy as np
import pytest

from osiriskit import Gallery
from tests.helpers import make_random_template, read_csv_rows


@pytest.fixture(scope="module")
def manifest_path(eyes, tmp_path_factory):
    lines = (
        f"{eyes}/{subject:03}_{side}_01.png,{subject:03},{side}\n"
        for subject in range(1, 6)
        for side in "LR"
    )
    path = tmp_path_factory.mktemp("manifest") / "manifest.csv"
    path.write_text("path,subject,eye\n" + "".join(lines))
    return path


@pytest.fixture(scope="module")
def original_gallery_path(manifest_path):
    with Gallery(manifest_path.with_name("original.db")) as gallery:
        gallery.enroll_all(manifest_path)
    return gallery.path


@pytest.fixture
def gallery_path(original_gallery_path, tmp_path):
    return shutil.copy(original_gallery_path, tmp_path / "g.db")


@pytest.fixture
def mate_path(eyes):
    return eyes / "002_R_02.png"


def test_enroll_command_is_idempotent(cli, manifest_path, tmp_path):
    command = "gallery", "enroll", "g.db", manifest_path
    assert cli(*command).out.count("enrolled") == 10
    original_bytes = (tmp_path / "g.db").read_bytes()
    assert cli(*command, "--json").json["unchanged"] == 10
    assert (tmp_path / "g.db").read_bytes() == original_bytes
    assert (tmp_path / "g.db").stat().st_mode & 0o077 == 0


def test_enroll_command_reports_gallery_creation_once(cli):
    make_random_template(np.random.default_rng(0)).save("left.iris")
    command = "gallery", "enroll", "new.db", "left.iris", "--subject", "ann"
    assert "new gallery" in cli(*command).err
    assert "new gallery" not in cli(*command).err


def test_enroll_command_refuses_duplicate(cli, gallery_path, mate_path):
    result = cli("gallery", "enroll", gallery_path, mate_path, "--subject", "ann")
    assert result.code == 3
    assert "matches subject 002" in result.err


def test_identify_command_lists_candidates(cli, eyes, gallery_path, mate_path):
    result = cli("gallery", "identify", gallery_path, mate_path, eyes / "009_L_01.png", "--json")
    mate_candidate, impostor_candidate = (search["candidates"][0] for search in result.json)
    assert result.code == 1
    assert mate_candidate["subject"] == "002"
    assert mate_candidate["eye"] == "R"
    assert mate_candidate["sample"].endswith("002_R_01.png")
    assert impostor_candidate["decision"] == "no match"


def test_identify_command_exit_code_reports_missing_probe(cli, gallery_path, mate_path):
    command = "gallery", "identify", gallery_path
    assert cli(*command, mate_path).code == 0
    assert cli(*command, mate_path, "missing.png").code == 3
    assert cli(*command, "missing.png").code == 2


@pytest.mark.parametrize(("subject", "expected_code"), [("002", 0), ("003", 1), ("2", 2)])
def test_verify_command_exit_code_reports_decision(
    cli, gallery_path, mate_path, subject, expected_code
):
    assert cli("gallery", "verify", gallery_path, subject, mate_path).code == expected_code


def test_dedupe_command_writes_pairs(cli, gallery_path, mate_path):
    assert (
        cli("gallery", "enroll", gallery_path, mate_path, "--subject", "=1+1", "--force").code == 0
    )
    result = cli("gallery", "dedupe", gallery_path, "-o", "pairs.csv")
    pairs = [(row["subject_a"], row["subject_b"]) for row in read_csv_rows("pairs.csv")]
    assert pairs == [("002", "'=1+1")]
    assert "false pairs" in result.err


def test_dedupe_command_reports_extrapolated_threshold(cli, gallery_path):
    assert "extrapolated" in cli("gallery", "dedupe", gallery_path, "--fpir", "1e-6").err


@pytest.mark.parametrize(
    ("flags", "expected"), [([], True), (["--exact"], True), (["--fast"], False)]
)
def test_dedupe_command_is_exact_unless_fast(cli, gallery_path, monkeypatch, flags, expected):
    exact_values, original_dedupe = [], Gallery.dedupe

    def record_exact_option(self, **options):
        exact_values.append(options["exact"])
        return original_dedupe(self, **options)

    monkeypatch.setattr(Gallery, "dedupe", record_exact_option)
    assert cli("gallery", "dedupe", gallery_path, *flags).code == 0
    assert exact_values == [expected]


def test_dedupe_command_rejects_exact_with_fast(cli, gallery_path):
    assert cli("gallery", "dedupe", gallery_path, "--exact", "--fast").code == 2


def test_remove_command_requires_every_subject(cli, gallery_path):
    assert cli("gallery", "remove", gallery_path, "002", "nobody").code == 2
    assert cli("gallery", "remove", gallery_path, "002").code == 0
    assert len(cli("gallery", "list", gallery_path, "--json").json) == 8


def test_list_command_does_not_create_gallery(cli, tmp_path):
    assert cli("gallery", "list", "other.db").code == 2
    assert not (tmp_path / "other.db").exists()
