import shutil

import numpy as np
import pytest

from osiriskit import Pipeline, Template, read_image
from osiriskit.datasets import Dataset
from osiriskit.io.images.codecs import write_image
from tests.helpers import read_csv_rows, render_image

CONSTANT_IMAGE = np.full((240, 320), 128, np.uint8)


@pytest.mark.slow
def test_demo_prints_decisions_and_writes_report(cli, tmp_path):
    result = cli("demo")
    decisions = [line.split("  ")[-1].strip() for line in result.out.splitlines()[1:]]
    assert result.code == 0
    assert decisions == ["match"] * 2 + ["no match"] * 4
    assert {"picture.png", "report.html"} <= {
        path.name for path in (tmp_path / "osiriskit-demo").iterdir()
    }


def test_synth_is_deterministic_and_preserves_user_manifest(cli, tmp_path):
    for directory, seed in ("a", 1), ("b", 1), ("c", 2):
        assert (
            cli("synth", "-o", directory, "--subjects", 2, "--samples", 2, "--seed", seed).code == 0
        )
    a, b, c = (
        [p.read_bytes() for p in Dataset.load(tmp_path / directory).paths] for directory in "abc"
    )
    assert len(a) == 8
    assert a == b
    assert set(a) & set(c) == set()
    assert cli("match", "a/001_L_01.png", "a/001_L_02.png", "--contours", "a/truth").code == 0
    (tmp_path / "a/manifest.csv").write_text("mine")
    assert cli("synth", "-o", "a").code == 2
    assert (tmp_path / "a/manifest.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (None, 2, "no such file"),
        (b"", 2, "empty"),
        (b"hello", 2, "not an image"),
        (CONSTANT_IMAGE, 3, "no eye"),
    ],
)
def test_command_reports_invalid_input_in_one_line(cli, eyes, tmp_path, content, code, cause):
    if isinstance(content, bytes):
        (tmp_path / "bad.png").write_bytes(content)
    elif content is not None:
        write_image(tmp_path / "bad.png", content)
    for command in (
        ("match", eyes / "001_L_01.png", "bad.png"),
        ("inspect", "bad.png"),
        ("encode", "bad.png", "-o", "out"),
    ):
        result = cli(*command, "--quiet")
        assert result.code == code
        assert result.out == ""
        assert result.err.count("\n") == 1
        assert "bad.png" in result.err
        assert cause in result.err


def test_match_exit_code_reflects_outcome(cli, eyes, tmp_path, monkeypatch):
    a, b, other = (eyes / f"{name}.png" for name in ("001_L_01", "001_L_02", "002_L_01"))
    (tmp_path / "empty").mkdir()
    assert cli("match", a, b).code == 0
    assert cli("match", a, other).code == 1
    assert cli("match", a).code == 2
    assert cli("match", a, b, "--row-padding", "wrap").code == 3
    assert "no images" in cli("encode", "empty", "-o", "out").err
    monkeypatch.setattr(Pipeline, "match", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="internal error"):
        cli("match", a, b)


def test_encode_continues_after_failure_and_resumes(cli, tmp_path):
    for name, image in (
        ("a.png", render_image(1)),
        ("b.png", CONSTANT_IMAGE),
        ("sub/C 目.JPG", render_image(2)),
    ):
        write_image(tmp_path / "in" / name, image)
    for name in "Thumbs.db", ".DS_Store", "._a.png", "readme.txt":
        (tmp_path / "in" / name).write_text("x")
    first = cli("encode", "in", "-o", "out", "--json", "--quality", "quality.csv")
    assert first.code == 3
    assert first.json["encoded"] == 2
    assert first.json["failed"] == 1
    assert "b.png: no eye found" in first.err
    assert sorted(path.name for path in tmp_path.glob("out/**/*.iris")) == ["C 目.iris", "a.iris"]
    quality = read_csv_rows(tmp_path / "quality.csv")
    assert [bool(row["sharpness"]) for row in quality] == [True, False, True]
    assert (
        cli("encode", "in", "-o", "out", "--json", "--quality", "quality.csv").json["unchanged"]
        == 2
    )
    assert read_csv_rows(tmp_path / "quality.csv") == quality
    write_image(tmp_path / "in/a.png", render_image(3))
    assert cli("encode", "in", "-o", "out", "--json").json["encoded"] == 1
    (tmp_path / "out/a.iris").write_bytes(b"damaged")
    assert cli("encode", "in", "-o", "out", "--json").json["encoded"] == 1
    assert cli("encode", "in", "-o", "out", "--json", "--profile", "dense").json["encoded"] == 2
    assert Template.load(tmp_path / "out/a.iris").scheme == Pipeline("dense").profile.scheme


def test_encode_gives_each_input_a_distinct_output(cli, tmp_path):
    names = "x/a.png", "y/a.png", "y/a.bmp", "z/a.png"
    for index, name in enumerate(names):
        write_image(tmp_path / name, render_image(index))
    assert cli("encode", *names[:3], "-o", "out").code == 0
    assert len({path.read_bytes() for path in tmp_path.glob("out/**/*.iris")}) == 3
    assert cli("encode", "x", "-o", "later").code == 0
    original_bytes = (tmp_path / "later/a.iris").read_bytes()
    assert cli("encode", "z", "-o", "later").code == 3
    assert (tmp_path / "later/a.iris").read_bytes() == original_bytes
    assert cli("encode", "z", "-o", "later", "--force").code == 0


def test_encode_confines_outputs_to_output_directory(cli, eyes, tmp_path):
    shutil.copy(eyes / "001_L_01.png", tmp_path / "a.png")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/m.csv").write_text("path,subject,eye\n../a.png,007,left\n")
    assert cli("encode", "lists/m.csv", "-o", "deep/out").code == 0
    assert list(tmp_path.rglob("*.iris")) == [tmp_path / "deep/out/a.iris"]
    assert Dataset.load(tmp_path / "deep/out").samples[0][1:4] == ("a.iris", "007", "L")


def test_match_pairs_preserves_order_and_encodes_each_image_once(cli, eyes, tmp_path, segmented):
    pairs = ["001_L_01.png 001_L_02.png", "gone.png 001_L_01.png", "002_L_01.png 001_L_01.png"] * 5
    (tmp_path / "pairs.txt").write_text("\n".join(pairs))
    result = cli("match", "--pairs", "pairs.txt", "--root", eyes, "-o", "scores.csv")
    rows = read_csv_rows(tmp_path / "scores.csv")
    assert result.code == 3
    assert len(segmented) == 3
    assert result.err.count("gone.png") == 1
    assert [f"{row['probe']} {row['reference']}" for row in rows] == pairs
    assert [row["decision"] for row in rows] == ["match", "not compared", "no match"] * 5
    assert rows[1]["distance"] == ""
    assert "gone.png" in rows[1]["reason"]
    assert cli("match", "--pairs", "pairs.txt", "-o", "pairs.txt").code == 2


def test_inspect_prints_measures_and_writes_image(cli, eyes, tmp_path):
    measures = cli("inspect", eyes / "001_L_01.png", "-o", "sheet.png", "--json").json
    assert 60 < measures["iris_radius"] < 110
    assert 25 < measures["dilation"] < 55
    assert read_image(tmp_path / "sheet.png").shape[1] == 768
