"""Time `check` against `encode`, on one core."""

import shutil

import cv2

from benchmarks.conftest import list_image_names, measure_seconds, pin_to_one_core, run_command
from osiriskit import Pipeline, check, read_image


def read_frames(images):
    return [read_image(images / "images" / name) for name in list_image_names(images, 200)]


def format_comparison(count, check_seconds, encode_seconds):
    ratio = check_seconds / encode_seconds
    return f"{count / check_seconds:.0f} frames a second, in {ratio:.2f}x the time of encode"


def test_check_function_speed(images, measure, record_note):
    frames, pipeline = read_frames(images) * 3, Pipeline()
    with pin_to_one_core():
        check_seconds = measure(lambda: list(check(frames, pipeline)))
        encode_seconds = measure_seconds(lambda: [pipeline.encode(frame) for frame in frames])
    record_note(format_comparison(len(frames), check_seconds, encode_seconds))


def test_check_command_speed(images, measure, record_note, tmp_path):
    """Time 4,000 files, including start-up and decoding."""
    with pin_to_one_core():
        check_seconds = measure(
            lambda: run_command("check", images / "images"), rounds=2, warmup_rounds=0
        )
        encode_seconds = measure_seconds(
            lambda: run_command("encode", images / "images", "-o", tmp_path / "out"), 1
        )
    shutil.rmtree(tmp_path / "out")
    record_note(format_comparison(4000, check_seconds, encode_seconds))


def test_check_best_frames_speed_on_video(images, measure, record_note, tmp_path):
    frames, peaks = read_frames(images), []
    for name, repeats in ("short.avi", 1), ("long.avi", 15):
        codec, size = cv2.VideoWriter.fourcc(*"MJPG"), frames[0].shape[::-1]
        video = cv2.VideoWriter(str(tmp_path / name), codec, 30, size, isColor=False)
        for frame in frames * repeats:
            video.write(frame)
        video.release()
    with pin_to_one_core():
        short_peak_mb = run_command("check", "short.avi", "--best", 3, directory=tmp_path)
        check_seconds = measure(
            lambda: peaks.append(run_command("check", "long.avi", "--best", 3, directory=tmp_path)),
            1,
            0,
        )
    record_note(
        f"{3000 / check_seconds:.0f} frames a second;"
        f" {short_peak_mb:.0f} MB for 200, {peaks[0]:.0f} MB for 3,000"
    )
