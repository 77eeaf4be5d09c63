"""Enroll images by their quality, and the best frames of bursts."""

import cv2
import numpy as np
import pytest
from PIL import Image

from osiriskit import Gallery, IrisError, check
from osiriskit.errors import RefusedError
from osiriskit.io.images.codecs import write_image
from tests.helpers import render_image
from tests.io.iso import make_record_2011


def render_burst(identity, blurs=(8, 2.5, 0.7, 1.5)):
    return [render_image(identity, blur=blur, seed=seed) for seed, blur in enumerate(blurs)]


def test_enroll_command_refuses_unusable_image_unless_forced(cli):
    write_image("blurred.png", render_image(blur=8))
    command = "gallery", "enroll", "g.db", "blurred.png", "--subject", "ann"
    for flags in [], ["--bulk"], ["--best", 2]:
        result = cli(*command, *flags)
        assert result.code == 3
        assert "blurred.png: not stored: out of focus" in result.err
    assert cli(*command, "--force").code == 0
    (record,) = cli("gallery", "list", "g.db", "--json").json
    assert record["quality"] == int(next(check("blurred.png")).score)
    assert record["quality"] < 30


def test_enroll_stores_best_frames_of_stream(tmp_path, segmented):
    def stream_frames(frames):
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    with Gallery(tmp_path / "g.db") as gallery:
        assert gallery.enroll(stream_frames(render_burst(1)), "ann", "left", best=2)
        assert len(segmented) == 4
        assert gallery.list() == [("ann", "L", "frame 3"), ("ann", "L", "frame 4")]
        with pytest.raises(RefusedError, match="out of focus"):
            gallery.enroll(stream_frames(render_burst(2, [8, 9])), "bob", best=1)
        with pytest.raises(IrisError, match="best"):
            gallery.enroll(render_image(3), "cy", best=0)


def test_enroll_all_selects_best_frame_per_subject_and_side(tmp_path):
    samples = [
        (image, f"s{eye_index // 2}", "LR"[eye_index % 2])
        for eye_index in range(4)
        for image in render_burst(eye_index + 1, [3, 1])
    ]
    with Gallery(tmp_path / "g.db") as gallery:
        result = gallery.enroll_all(
            [*samples[::2], (render_image(9), "", "L"), *samples[1::2]], best=1
        )
        assert result.enrolled == 4
        assert len(result.refused) == 1
        for image, subject, side in samples[1::2]:
            candidate = gallery.verify(image, subject)
            assert candidate.hamming == 0
            assert candidate.eye == side


def write_video(path, frames):
    frame_size = frames[0].shape[::-1]
    video_writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, frame_size, False
    )
    for frame in frames:
        video_writer.write(frame)
    video_writer.release()


@pytest.mark.parametrize("name", ["burst.tif", "burst.avi", "directory"])
def test_enroll_command_accepts_burst_only_with_best(cli, tmp_path, name):
    (tmp_path / "directory").mkdir()
    first_page, *other_pages = map(Image.fromarray, frames := render_burst(1))
    first_page.save("burst.tif", save_all=True, append_images=other_pages)
    for path in "burst.avi", "directory/burst.avi":
        write_video(path, frames)
    command = "gallery", "enroll", "g.db", name, "--subject", "ann", "--eye", "right"
    if name != "directory":
        result = cli(*command)
        assert result.code == 2
        assert "--best" in result.err
    assert cli(*command, "--best", 1).code == 0
    (record,) = cli("gallery", "list", "g.db", "--json").json
    assert record["eye"] == "R"
    assert record["sample"][-2:] == "#3"


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_reencode_command_uses_same_burst_frames(cli, tmp_path, profile):
    (tmp_path / "set").mkdir()
    write_video("set/ann_L_1.avi", render_burst(1))
    first_page, *other_pages = map(Image.fromarray, render_burst(2))
    first_page.save("set/bob_R_1.tif", save_all=True, append_images=other_pages)
    (tmp_path / "set/cy_L_1.iso").write_bytes(
        make_record_2011(*(("L", frame) for frame in render_burst(3)))
    )
    assert cli("gallery", "enroll", "g.db", "set", "--best", 2).code == 0
    assert cli("gallery", "reencode", "g.db", "set", "-o", "n.db", "--profile", profile).code == 0
    original_records, reencoded_records = (
        cli("gallery", "list", name, "--json").json for name in ("g.db", "n.db")
    )
    assert len(original_records) == 6
    assert reencoded_records == original_records


def test_reencode_encodes_both_eyes_of_record(tmp_path):
    (path := tmp_path / "ann.iso").write_bytes(
        make_record_2011(("L", render_image(1)), ("R", render_image(2)))
    )
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(path, "ann")
        result = gallery.reencode([(path, "ann", "")], tmp_path / "n.db")
    assert result.reencoded == 2
    assert result.missing == []
