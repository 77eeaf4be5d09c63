import os
import shutil
import subprocess

import pytest
from PIL import Image

from osiriskit.datasets import Dataset
from osiriskit.io.images.codecs import write_image
from tests.helpers import COMMAND, read_csv_rows, render_image, run_command


def write_manifest(path, eyes, subject_numbers):
    rows = (
        f"{eyes}/{subject:03}_{side}_0{sample_number}.png,{subject},{side}\n"
        for subject in subject_numbers
        for side in "LR"
        for sample_number in "123"
    )
    path.write_text("path,subject,eye\n" + "".join(rows))


def read_labeled_subjects(directory):
    return {int(sample.subject) for sample in Dataset.load(directory).samples}


def test_encode_removes_labels_that_no_manifest_lists(cli, eyes, tmp_path):
    for name, subject_numbers, expected_subjects in (
        ("a.csv", [1, 2, 3], {1, 2, 3}),
        ("b.csv", [3, 4], {1, 2, 3, 4}),
        ("a.csv", [1], {1, 3, 4}),
    ):
        write_manifest(tmp_path / name, eyes, subject_numbers)
        assert cli("encode", name, "-o", "out").code == 0
        assert read_labeled_subjects(tmp_path / "out") == expected_subjects


def test_encode_keeps_the_labels_of_a_directory_manifest(cli, eyes, tmp_path):
    (directory := tmp_path / "in").mkdir()
    for name in "001_L_01.png", "002_L_01.png":
        shutil.copy(eyes / name, directory)
    (directory / "manifest.csv").write_text("path,subject,eye,site\n001_L_01.png,77,R,north\n")
    assert cli("encode", "in", "-o", "out").code == 0
    assert len(list(tmp_path.glob("out/*.iris"))) == 2
    assert read_csv_rows(tmp_path / "out/templates.csv") == [
        {"path": "001_L_01.iris", "subject": "77", "eye": "R", "site": "north"}
    ]
    (directory / "manifest.csv").write_text("something,else\n")
    result = cli("encode", "in", "-o", "other")
    assert result.code == 0
    assert "manifest.csv" in result.err


def test_encode_refuses_to_replace_an_unmanaged_template_manifest(cli, eyes, tmp_path):
    write_manifest(tmp_path / "a.csv", eyes, [1])
    (tmp_path / "templates.csv").write_text("user data")
    assert cli("encode", "a.csv", "-o", ".").code == 2
    assert not list(tmp_path.glob("*.iris"))


@pytest.mark.slow
def test_encode_supports_concurrent_runs_in_one_directory(eyes, tmp_path):
    write_manifest(tmp_path / "a.csv", eyes, range(1, 11))
    write_manifest(tmp_path / "b.csv", eyes, range(12, 2, -1))
    processes = [
        subprocess.Popen([*COMMAND, "encode", name, "-o", "out", "-j1"], cwd=tmp_path)
        for name in ("a.csv", "b.csv")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert read_labeled_subjects(tmp_path / "out") == set(range(1, 13))


@pytest.mark.slow
def test_encode_does_not_block_on_a_named_pipe(eyes, tmp_path):
    shutil.copy(eyes / "001_L_01.png", tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    for sources in ["."], ["001_L_01.png", "pipe.png"]:
        result = run_command("encode", *sources, "-o", "out", "--force", cwd=tmp_path, timeout=30)
        assert "1 encoded" in result.stdout
        assert "pipe.png" in result.stderr


def test_encode_accepts_jpeg_2000_suffixes_and_reports_other_files(cli, tmp_path):
    Image.fromarray(render_image()).save(tmp_path / "a.j2k")
    for name in "b.j2c", "c.jpc", "d.heic":
        shutil.copy(tmp_path / "a.j2k", tmp_path / name)
    result = cli("encode", ".", "-o", "out")
    assert result.out.startswith("3 encoded")
    assert "d.heic" in result.err


def test_encode_copies_extra_columns_and_quality_to_the_template_manifest(cli, eyes, tmp_path):
    rows = f'{eyes}/001_L_01.png,a,L,=1+1,x,\n{eyes}/001_L_02.png,a,L,"b, c",y,7\n'
    (tmp_path / "a.csv").write_text("path,subject,eye,Sensor,Sensor,Margin\n" + rows)
    (tmp_path / "b.csv").write_text(f"age,path,subject\n30,{eyes}/002_L_01.png,b\n")
    assert cli("encode", "a.csv", "-o", "out", "--quality", "q.csv").code == 0
    assert cli("encode", "b.csv", "-o", "out").code == 0
    first_columns, second_columns, third_columns = (
        dict(sample.columns) for sample in Dataset.load(tmp_path / "out").samples
    )
    assert first_columns["Sensor"] == "=1+1"
    assert second_columns["Sensor"] == "b, c"
    assert second_columns["Sensor 5"] == "y"
    assert second_columns["Margin"] == "7"
    assert "margin" not in second_columns
    assert first_columns["age"] == ""
    assert third_columns["age"] == "30"
    assert third_columns["Sensor"] == ""
    assert first_columns["sharpness"] == read_csv_rows(tmp_path / "q.csv")[0]["sharpness"]


def test_encode_refuses_to_replace_the_template_of_another_image(cli, tmp_path):
    for identity, directory in enumerate(["first", "second"], 1):
        write_image(f"{directory}/eye.png", render_image(identity))
    cli("encode", "first", "-o", "out")
    expected = (tmp_path / "out/eye.iris").read_bytes()
    assert "made from another file" in cli("encode", "second", "-o", "out").err
    assert (tmp_path / "out/eye.iris").read_bytes() == expected


def test_encode_replaces_the_template_of_a_moved_image(cli):
    write_image("first/eye.png", render_image())
    cli("encode", "first", "-o", "out")
    os.rename("first", "second")
    assert "1 unchanged" in cli("encode", "second", "-o", "out").out
    assert "1 encoded" in cli("encode", "second", "-o", "out", "--profile", "dense").out


def test_encode_replaces_its_own_corrupt_template(cli, tmp_path):
    write_image("eye.png", render_image())
    cli("encode", "eye.png", "-o", "out")
    expected = (tmp_path / "out/eye.iris").read_bytes()
    (tmp_path / "out/eye.iris").write_bytes(expected[:-1])
    assert cli("encode", "eye.png", "-o", "out").code == 0
    assert (tmp_path / "out/eye.iris").read_bytes() == expected
