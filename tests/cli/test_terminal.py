"""Run every command in a pseudo-terminal, with and without redirected stdout."""

import contextlib
import os
import pty
import subprocess

import click
import pytest

from osiriskit.cli.main import osiriskit
from tests.helpers import COMMAND, run_command

pytestmark = pytest.mark.slow
INI = (
    "Process segmentation = yes\nList of images = pairs.txt\nLoad original images = eyes/\n"
    "Save masks of iris = masks/\n"
)
FACES = "path,x1,y1,x2,y2,left_eye_x,left_eye_y,right_eye_x,right_eye_y\n"
FACES += "eyes/001_L_01.png,-300,-300,800,700,160,140,161,140\n"
# The commands in order, each with a substring of its expected stdout.
COMMAND_SEQUENCE = [
    ("synth -o eyes --subjects 8 --samples 2", "32 images"),
    ("demo", "no match"),
    ("check eyes --best 1", "usable"),
    ("encode eyes -o out", "32 encoded"),
    ("match eyes/001_L_01.png out/001_L_02.iris", "match: distance"),
    ("match --pairs pairs.txt --root eyes", "probe,reference"),
    ("inspect eyes/001_L_01.png -o sheet.png", "sharpness"),
    ("evaluate eyes -o report", "EER"),
    ("evaluate eyes -o report --references path=*1.png --by sharpness", "Identification"),
    ("segmenter evaluate --images eyes --masks eyes/truth -o masks", "IoU"),
    ("osiris process.ini", "2 images"),
    ("gallery enroll g.db eyes", "enrolled 008 R"),
    ("gallery identify g.db eyes", "008_R_02.png"),
    ("gallery verify g.db 001 eyes/001_L_01.png", "match"),
    ("gallery dedupe g.db", "subject_a"),
    ("gallery backup g.db b.db", "Backed up 32"),
    ("gallery remove g.db 001", "Erased 4"),
    ("gallery merge g.db b.db --include-erased", "Merged 4"),
    ("gallery restore g.db b.db --force --include-erased", "Restored 32"),
    ("gallery check g.db", "No damage"),
    ("gallery log g.db", "restore"),
    ("gallery export g.db -o exported", "Exported 32"),
    ("gallery reencode g.db eyes -o new.db --json", "lost_subjects"),
    ("gallery list g.db", "002"),
    ("kernels list", "stock"),
    ("kernels export stock -o stock.txt", ""),
    ("kernels plot stock -o stock.png", ""),
    ("kernels learn eyes -o f.txt --steps 2", "learned"),
    ("segmenter train -o s.onnx --steps 2", ""),
    ("normalizer train eyes -o n.npz --steps 2 --eyes 4", ""),
    ("deep eyes faces.csv -o crops --landmarks faces.csv", "2 eyes"),
    ("deep train eyes -o t.safetensors --steps 2", "EER"),
    ("deep distill eyes -o s.safetensors --teacher t.safetensors --steps 2", "EER"),
    ("deep evaluate eyes -o deep --model s.safetensors", "EER"),
    ("deep export s.safetensors -o model.onnx", "Checked"),
    ("deep embed eyes --model model.onnx -o e.npz", ""),
    ("deep demo --subjects 6 --steps 2", "transfer"),
]
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def run_in_terminal(line, directory, redirected):
    """Return the exit code, the terminal's output and the content of stdout."""
    master_fd, slave_fd = pty.openpty()
    with (directory / "stdout").open("w+") as file:
        streams = {
            "stdin": slave_fd,
            "stdout": file if redirected else slave_fd,
            "stderr": slave_fd,
        }
        environment = os.environ | {"TERM": "xterm"}
        process = subprocess.Popen(
            [*COMMAND, *line.split()], cwd=directory, env=environment, **streams
        )
        os.close(slave_fd)
        screen = b""
        with contextlib.suppress(OSError), open(master_fd, "rb", 0) as terminal:
            while data := terminal.read(2**16):
                screen += data
        file.seek(0)
        return process.wait(), screen.decode(), file.read() if redirected else screen.decode()


def test_command_sequence_covers_every_command():
    context, names = click.Context(osiriskit), set()
    for name in osiriskit.list_commands(context):
        commands = getattr(osiriskit.get_command(context, name), "commands", [""])
        names |= {f"{name} {subcommand}".strip() for subcommand in commands}
    assert all(any(line.startswith(name) for line, _ in COMMAND_SEQUENCE) for name in names)


@pytest.mark.parametrize("redirected", [False, True])
def test_commands_succeed_in_terminal(tmp_path, redirected):
    (tmp_path / "pairs.txt").write_text("001_L_01.png 001_L_02.png\n")
    (tmp_path / "process.ini").write_text(INI)
    (tmp_path / "faces.csv").write_text(FACES)
    for line, expected in COMMAND_SEQUENCE:
        code, screen, out = run_in_terminal(line, tmp_path, redirected)
        assert code == 0, f"{line}\n{screen}"
        assert expected in out, f"{line}\n{screen}"
        assert screen.rfind(SHOW_CURSOR) >= screen.rfind(HIDE_CURSOR), line
        assert not (redirected and "\x1b" in out), line
        if line.startswith("gallery enroll"):
            assert out.count("enrolled 0") == 32


@pytest.mark.parametrize("line", ["kernels list", "match --pairs pairs.txt", "--help"])
def test_command_reports_full_disk_on_stdout(eyes, tmp_path, line):
    (tmp_path / "pairs.txt").write_text(f"{eyes}/001_L_01.png {eyes}/001_L_02.png\n")
    with open("/dev/full", "w") as full_device:
        result = subprocess.run(
            [*COMMAND, *line.split()],
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
        )
    assert result.returncode == 2
    assert "no space left" in result.stderr
    assert "Traceback" not in result.stderr


def test_match_reads_image_from_pipe(eyes):
    with subprocess.Popen(["cat", eyes / "001_L_01.png"], stdout=subprocess.PIPE) as cat:
        assert (
            run_command("match", "/dev/stdin", eyes / "001_L_02.png", stdin=cat.stdout).returncode
            == 0
        )
