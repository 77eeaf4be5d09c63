import pickle
import tracemalloc
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from osiriskit import IrisError, Pipeline, Workers, best_frames, check
from osiriskit.capture.frame_assessor import FrameAssessor
from osiriskit.capture.frame_selection import select_best_frames
from osiriskit.capture.frames import iter_frames
from osiriskit.io.images.codecs import write_image
from tests import helpers

render_cached_image = cache(helpers.render_image)
BLANK_IMAGE = np.full((280, 320), 128, np.uint8)


def render_burst():
    """Return 4 frames, of which the third is the best and the first is the only other usable
    one.
    """
    return [
        render_cached_image(blur=3),
        render_cached_image(blur=9),
        render_cached_image(),
        BLANK_IMAGE,
    ]


def save_burst(container, frames):
    if container == "tif":
        first_page, *other_pages = map(Image.fromarray, frames)
        first_page.save("burst.tif", save_all=True, append_images=other_pages)
    elif container == "directory":
        for frame_number, frame in enumerate(frames, 1):
            write_image(f"burst.directory/{frame_number}.png", frame)
    else:
        codec = cv2.VideoWriter.fourcc(*{"avi": "MJPG", "mp4": "mp4v"}[container])
        video = cv2.VideoWriter(f"burst.{container}", codec, 25, frames[0].shape[::-1])
        for frame in frames:
            video.write(np.dstack([frame] * 3))
        video.release()
    return f"burst.{container}"


@pytest.mark.parametrize("container", ["directory", "tif", "avi", "mp4"])
def test_check_command_selects_the_best_frames_of_a_burst(container, cli):
    path = save_burst(container, render_burst())
    all_frames, best = (
        cli("check", path, "--json", "-j", 1, *extra_arguments)
        for extra_arguments in ([], ["--best", 3])
    )
    assert all_frames.code == 3
    assert [row["usable"] for row in all_frames.json] == [True, False, True, False]
    assert best.code == 0
    assert best.json == [all_frames.json[2], all_frames.json[0]]
    expected_path, expected_frame = (
        (str(Path(path, "3.png")), None) if container == "directory" else (path, 3)
    )
    assert best.json[0]["path"] == expected_path
    assert best.json[0]["frame"] == expected_frame


def test_check_command_exit_codes_distinguish_unusable_and_unreadable_files(cli):
    write_image("good.png", render_cached_image())
    write_image("blank.png", BLANK_IMAGE)
    Path("bad.png").write_bytes(b"no image")
    Path("bad.avi").write_bytes(b"no video")
    Pipeline().encode("good.png").save("good.iris")
    good_result = cli("check", "good.png")
    assert good_result.code == 0
    assert good_result.out.split()[:4] == ["path", "score", "usable", "advice"]
    assert cli("check", "blank.png", "--best", 1).code == 3
    assert cli("check", "blank.png").code == 3
    for name in "bad.png", "bad.avi", "absent.png", "good.iris":
        single_file, batch = cli("check", name), cli("check", "good.png", name, "--json")
        assert single_file.code == 2
        assert name in single_file.err
        assert batch.code == 3
        assert [row["usable"] for row in batch.json] == [True, False]
    assert cli("check", "good.png", "bad.png", "--best", 1).code == 3


def test_check_yields_the_first_pages_and_an_error_for_a_truncated_tiff(cli):
    path = Path(save_burst("tif", [render_cached_image()] * 3))
    path.write_bytes(path.read_bytes()[:-100_000])
    results = list(check(path))
    assert results[0].usable
    assert results[-1].unread
    assert "burst.tif#" in str(results[-1].error)


def test_check_accepts_a_reused_buffer_and_does_not_prefetch():
    buffer, read_frames = np.empty_like(BLANK_IMAGE), []

    def read_camera():
        for frame in render_burst() * 2:
            read_frames.append(1)
            buffer[:] = frame
            yield buffer

    scores = []
    for result in check(read_camera()):
        assert result.frame == len(read_frames)
        scores.append(result.score)
    with Workers(2) as workers:
        assert [result.score for result in check(read_camera(), workers=workers)] == scores
    (best,) = best_frames(read_camera())
    assert best.frame == 3
    assert np.array_equal(best.image, render_cached_image())


def test_check_distinguishes_a_frame_stack_from_a_color_image():
    assert len(list(check(np.stack([render_cached_image()] * 2)))) == 2
    assert len(list(check(np.dstack([render_cached_image()] * 3)))) == 1
    assert len(list(check(Image.fromarray(render_cached_image())))) == 1


def test_check_continues_after_an_invalid_source():
    assert [result.unread for result in check([None, render_cached_image()])] == [True, False]


def test_best_frames_rejects_a_count_of_zero():
    with pytest.raises(IrisError, match="`best` must be"):
        best_frames([render_cached_image()], 0)


def test_best_frames_selects_a_frame_for_each_side():
    frames = [
        np.hstack([render_cached_image(1), render_cached_image(2, blur=2.5)]),
        np.hstack([render_cached_image(1, blur=2.5), render_cached_image(2)]),
        BLANK_IMAGE,
    ]
    assert [(result.eye, result.frame) for result in best_frames(frames)] == [("L", 2), ("R", 1)]


def test_frame_assessor_is_picklable_and_segments_each_frame_once(segmented):
    pipeline = Pipeline()
    assessor = pickle.loads(pickle.dumps(FrameAssessor(pipeline, pipeline.profile)))
    results = list(assessor.assess_frames(iter_frames(render_burst()), Workers(1)))
    assert len(segmented) == 4
    assert [frame.name for frame, _ in select_best_frames(results, 3, include_unusable=True)] == [
        f"frame {frame_number}" for frame_number in (3, 1, 2)
    ]
    template = results[2][1][0].template_or_error
    assert template.to_bytes() == pipeline.encode(render_cached_image()).to_bytes()
    (result,) = assessor(template)
    assert result.template is template
    assert result.side == ""
    assert result.assessment is None
    assert result.image is None


@pytest.mark.slow
def test_best_frames_uses_constant_memory(cli):
    peak_byte_counts = []
    for frame_count in 20, 20, 150:
        path = save_burst("avi", [render_cached_image()] * frame_count)
        tracemalloc.start()
        assert len(best_frames(path, 2)) == 2
        peak_byte_counts.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_byte_counts[2] < 1.3 * peak_byte_counts[1]


@pytest.mark.slow
def test_check_command_output_is_independent_of_worker_count(cli):
    path = save_burst("avi", render_burst() * 50)
    serial_result, parallel_result = (
        helpers.run_command("check", path, "--json", "-j", jobs) for jobs in (1, 2)
    )
    assert serial_result.returncode == 3
    assert all(line.startswith("Checking") for line in serial_result.stderr.splitlines())
    assert serial_result.stdout == parallel_result.stdout
