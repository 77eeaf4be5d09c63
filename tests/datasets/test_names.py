"""Directories with unrelated images, and pair lists without suffixes or parent directories."""

import shutil

import pytest

from osiriskit import IrisError, evaluate
from osiriskit.datasets import Dataset
from tests.datasets.builders import create_empty_files


def test_dataset_load_skips_unmatched_names_with_warning(tmp_path, caplog):
    create_empty_files(tmp_path, *(f"00{n}/0{k}_L.bmp" for n in (1, 2) for k in (1, 2)))
    create_empty_files(
        tmp_path, *(f"Normalized_Images/00{n}_{k}.bmp" for n in (1, 2) for k in (1, 2, 3))
    )
    subjects = [sample.subject for sample in Dataset.load(tmp_path).samples]
    assert subjects == ["001", "001", "002", "002"]
    assert "Skipped 6 files" in caplog.text
    assert len(Dataset.load(tmp_path, "{subject}/01_{eye}")) == 2


def test_dataset_load_rejects_mixed_conventions(tmp_path):
    create_empty_files(
        tmp_path, "S1001L01.jpg", "S1001L02.jpg", "S1001L03.jpg", "C1_S1_I1.tif", "C1_S1_I2.tif"
    )
    with pytest.raises(IrisError, match="mixes"):
        Dataset.load(tmp_path)


@pytest.fixture
def image_files(eyes, tmp_path):
    for name, source in ("x/a1.png", "001_L_01"), ("y/a2.png", "001_L_02"), ("b1.png", "002_L_01"):
        create_empty_files(tmp_path, name)
        shutil.copy(eyes / f"{source}.png", tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "image1,image2\na1,a2\na1,b1\n",
        "a1 a2\na1 b1\n",
        "Pairs of spring, 2026\n\nProbe;Gallery;Label\nx/a1;a2;1\na1;b1;0\n",
        "a1.png,a2.png\na1.png,b1.png\n",
    ],
)
def test_match_command_resolves_names_without_suffix(cli, image_files, tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text)
    matches = cli("match", "--pairs", "pairs.csv", "--json").json
    assert [match["decision"] for match in matches] == ["match", "no match"]


def test_match_command_fails_on_missing_or_ambiguous_names(cli, image_files, tmp_path):
    (tmp_path / "pairs.csv").write_text("c1,c2\na1,a2\n")
    matches = cli("match", "--pairs", "pairs.csv", "--json").json
    assert [match["decision"] for match in matches] == ["not compared", "match"]
    create_empty_files(tmp_path, "y/a1.bmp")
    result = cli("match", "--pairs", "pairs.csv")
    assert result.code == 2
    assert "a1 could be" in result.err


def test_evaluate_resolves_names_without_suffix(eyes, tmp_path):
    (tmp_path / "p.csv").write_text("image1,image2\n001_L_01,001_L_02\n001_L_01,002_L_01\n")
    assert evaluate(eyes, pairs=tmp_path / "p.csv").metrics()["images"] == 3


@pytest.mark.slow
def test_evaluate_command_counts_missing_images(cli, eyes, tmp_path):
    (tmp_path / "g.csv").write_text("image1,image2\n099_L_01,099_L_02\n001_L_01,001_L_02\n")
    (tmp_path / "i.csv").write_text("image1,image2\n001_L_01,002_L_01\n001_L_01,099_L_01\n")
    result = cli("evaluate", eyes, "--pairs", "g.csv", "--pairs", "i.csv", "-o", "out", "--json")
    assert result.code == 0
    assert result.json["genuine_pairs"] == 1
    assert result.json["impostor_pairs"] == 1
    assert result.json["absent_images"] == 2
    assert result.json["absent_pairs"] == 2
    assert "2 images are absent" in result.err
    assert "2 images are absent" in (tmp_path / "out/report.html").read_text()


def test_evaluate_resolves_repeated_base_name_by_directory():
    samples = [(f"{subject}/L/{n}.png", subject, "L") for subject in "ab" for n in (1, 2)]
    scores = ["set/a/L/1", "set/a/L/1", "c/L/1"], ["set/a/L/2", "set/b/L/1", "c/L/2"], [1, 2, 1]
    metrics = evaluate(samples, scores=scores).metrics()
    assert metrics["images"] == 3
    assert metrics["eer"] == 0
    assert metrics["absent_images"] == 2
    with pytest.raises(IrisError, match="several files"):
        evaluate(samples, scores=(["1"], ["2"], [0.1]))
