"""Help texts, progress, counts, and usage errors."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from osiriskit import Gallery
from osiriskit.cli import progress
from osiriskit.io.images.codecs import write_image
from tests.helpers import make_random_template, render_image


@pytest.mark.parametrize("group", [[], ["gallery"], ["deep"], ["kernels"]])
def test_help_does_not_truncate_summaries(cli, group):
    assert "..." not in cli(*group, "--help").out.partition("Commands:")[2]


def test_check_shows_progress_for_files_and_bursts(cli, monkeypatch):
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", -1)
    page = Image.fromarray(render_image())
    page.save("burst.tif", save_all=True, append_images=[page])
    write_image("a.png", render_image())
    assert cli("check", "burst.tif", "-j", 1).err.splitlines()[-1] == "Checking: 2"
    assert "Checking: 2 of 2" in cli("check", "a.png", "a.png", "-j", 1).err


def test_backup_formats_count_of_one_as_singular(cli):
    with Gallery("g.db") as gallery:
        gallery.enroll(make_random_template(np.random.default_rng(0)), "ann", force=True)
    assert cli("gallery", "backup", "g.db", "b.db").out == "Backed up 1 sample of 1 subject.\n"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("enroll g.db a.png", "Did you mean 'gallery enroll'?"),
        ("gallery enroll n.db two.csv --subject x", "subjects 1 and 2 as one person"),
        ("gallery enroll n.db one.csv --subject x --eye right", "contradicts its manifest"),
        ("gallery enroll n.db a.png b.png --subject x --eye up", "got 'up'"),
        ("gallery enroll n.db a.png --subject=", "a subject must be text"),
        ("gallery enroll n.db one.csv --eye left", "--eye has no effect without --subject"),
        ("gallery enroll n.db videos", "only videos"),
        ("check videos/a.avi", "a.avi: not a video"),
        ("evaluate a.png -o out", "a dataset is a directory or a manifest"),
        ("evaluate g.db -o out", "export its templates"),
    ],
)
def test_command_rejects_invalid_usage_with_cause(cli, call, cause):
    Path("one.csv").write_text("path,subject,eye\na.png,1,L\n")
    Path("two.csv").write_text("path,subject,eye\na.png,1,L\nb.png,2,R\n")
    Path("g.db").write_bytes(b"SQLite format 3\0")
    Path("videos").mkdir()
    Path("videos/a.avi").write_text("no video")
    result = cli(*call.split())
    assert result.code == 2
    assert cause in result.err
    assert not Path("n.db").exists()


def test_identify_counts_no_comparisons_for_failed_probe(cli):
    template = make_random_template(np.random.default_rng(0))
    template.save("a.iris")
    Gallery("g.db").enroll(template, "ann", force=True)
    assert "in 1 comparison " in cli("gallery", "identify", "g.db", "a.iris", "absent.png").err
