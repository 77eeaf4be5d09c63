"""Overwrite protection: no command replaces an input, or a file that it did not write."""

import shutil
import subprocess

import pytest

from osiriskit import IrisError, Pipeline, evaluate
from tests.helpers import COMMAND, STORED

MODEL_PATH = STORED / "1-model.safetensors"
slow = pytest.mark.slow
# (command line, output file name, input file names to try as the output)
COMMANDS = [
    ("encode m.csv -o out --quality {}", "q.csv", ["m.csv", "a.png"]),
    ("match --pairs pairs.txt -o {}", "s.csv", ["pairs.txt", "a.png"]),
    ("match --pairs pairs.txt --kernels bank.txt -o {}", "s.csv", ["bank.txt"]),
    ("kernels export bank.txt -o {}", "f.txt", ["bank.txt"]),
    ("gallery dedupe g.db -o {}", "d.csv", ["g.db", "g.db-wal"]),
    ("inspect a.png -o {}", "sheet.png", ["a.png"]),
    pytest.param("kernels plot bank.txt -o {}", "plot.png", [], marks=slow),
    pytest.param("kernels learn EYES --steps 1 -o {}", "f.txt", [], marks=slow),
    pytest.param("segmenter train --steps 1 -o {}", "s.onnx", [], marks=slow),
    pytest.param("deep train EYES --steps 1 -o {}", "m.safetensors", [], marks=slow),
    pytest.param(f"deep embed m.csv --model {MODEL_PATH} -o {{}}", "e.csv", ["m.csv"], marks=slow),
    pytest.param(f"deep export {MODEL_PATH} -o {{}}", "m.onnx", [], marks=slow),
]


@pytest.fixture
def run_command_line(cli, eyes, tmp_path):
    for name, source in ("a.png", "001_L_01.png"), ("b.png", "002_L_01.png"):
        shutil.copy(eyes / source, tmp_path / name)
    (tmp_path / "m.csv").write_text("path,subject,eye\na.png,a,L\nb.png,b,L\n")
    (tmp_path / "pairs.txt").write_text("a.png b.png\n")
    (tmp_path / "bank.txt").write_text("1\n1 3\n1 -2 1\n")
    cli("gallery", "enroll", "g.db", "m.csv")
    return lambda command_line: cli(*command_line.replace("EYES", str(eyes)).split())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("command_line", "name", "input_names"), COMMANDS)
def test_command_overwrites_only_its_own_unmodified_output(
    run_command_line, tmp_path, command_line, name, input_names
):
    (output_path := tmp_path / name).write_text("user data")
    initial_files = read_files(tmp_path)
    for rejected_command_line in (
        command_line.format(name),
        *(command_line.format(f"{input_name} --force") for input_name in input_names),
    ):
        assert run_command_line(rejected_command_line).code == 2
        assert read_files(tmp_path) == initial_files
    assert run_command_line(command_line.format(f"{name} --force")).code == 0
    assert output_path.read_bytes() != b"user data"
    assert run_command_line(command_line.format(name)).code == 0
    output_path.write_bytes(output_path.read_bytes() + b"my notes")
    assert run_command_line(command_line.format(name)).code == 2
    output_path.write_bytes(b"")
    assert run_command_line(command_line.format(name)).code == 0


def test_output_writer_allows_rerun_but_rejects_other_command(run_command_line, tmp_path):
    assert run_command_line("kernels export stock -o f.txt").code == 0
    assert run_command_line("kernels export dense -o f.txt").code == 0
    assert run_command_line("match --pairs pairs.txt -o f.txt").code == 2
    shutil.copy(tmp_path / "f.txt", tmp_path / "copy.txt")
    assert run_command_line("kernels export stock -o copy.txt").code == 2
    assert run_command_line("kernels export dense -o copy.txt").code == 0


def test_inspect_command_rejects_symlink_to_input(run_command_line, tmp_path):
    (tmp_path / "link.png").symlink_to("a.png")
    assert run_command_line("inspect a.png -o link.png --force").code == 2


def test_kernels_export_protects_points_file(run_command_line, tmp_path):
    (tmp_path / "f.points.txt").write_text("user data")
    assert run_command_line("kernels export stock -o f.txt --points stock").code == 2
    assert not (tmp_path / "f.txt").exists()


@pytest.mark.parametrize("name", ["picture.png", "report.html", "eyes/truth/001_L_01_mask.bmp"])
def test_demo_command_preserves_user_files(cli, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("user data")
    assert cli("demo", ".").code == 2
    assert read_files(tmp_path) == {tmp_path / name: b"user data"}


@slow
def test_evaluate_overwrites_report_but_not_input_profile(run_command_line, eyes, tmp_path):
    evaluate(eyes).save(tmp_path / "R", images=False)
    # simulate a copy without the manifest
    (tmp_path / "R/.osiriskit").unlink(missing_ok=True)
    assert run_command_line("evaluate EYES -o R --no-images --profile dense").code == 0
    initial_files = read_files(tmp_path)
    assert run_command_line("evaluate EYES -o R --profile R/profile.json").code == 2
    with pytest.raises(IrisError, match="also an input"):
        evaluate(eyes, Pipeline(tmp_path / "R/profile.json")).save(tmp_path / "R", force=True)
    assert read_files(tmp_path) == initial_files


def test_evaluate_reads_scores_file_without_overwriting_it(eyes, tmp_path):
    text = "001_L_01.png 001_L_02.png 0.3\n001_L_01.png 002_L_01.png 0.4\n"
    (scores_path := tmp_path / "scores.txt").write_text(text)
    assert evaluate(eyes, scores=scores_path).metrics()["impostor_pairs"] == 1
    with pytest.raises(IrisError, match="force"):
        evaluate(eyes, save_scores=scores_path)
    assert scores_path.read_text() == text


def test_template_save_rejects_existing_image(run_command_line, tmp_path):
    with pytest.raises(IrisError, match="not a template"):
        Pipeline().encode("a.png").save("a.png")


def test_osiris_command_preserves_image_list(run_command_line, tmp_path):
    (tmp_path / "process.ini").write_text(
        "Process segmentation = y\nProcess normalization = y\nProcess encoding = y\n"
        "Process matching = y\nList of images = pairs.txt\nLoad original images = ./\n"
        "Gabor filters = stock\nApplication points = stock\nSave matching scores = pairs.txt\n"
    )
    assert run_command_line("osiris process.ini --force").code == 2
    assert (tmp_path / "pairs.txt").read_text() == "a.png b.png\n"


@slow
def test_match_command_appends_to_redirected_stdout(run_command_line, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log_file:
        arguments = "match", "--pairs", "pairs.txt", "-o", "/dev/stdout"
        subprocess.run([*COMMAND, *arguments], stdout=log_file, check=True)
    assert (tmp_path / "log").read_text().startswith("earlier\nprobe,reference")
