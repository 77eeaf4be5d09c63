from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from osiriskit.capture.frames import iter_frames
from osiriskit.errors import IrisError

PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8), (64, 48))


def write_video(path, frames, codec="ffv1", pixel_format="gray", audio_seconds=0, **display):
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, 25, width=64, height=48, pix_fmt=pixel_format)
        if display:
            stream.set_display_rotation(**display)
        if audio_seconds:
            audio_stream = video.add_stream("pcm_s16le", 8000, layout="mono")
            samples = np.zeros((1, 8000 * audio_seconds), np.int16)
            audio_frame = av.AudioFrame.from_ndarray(samples, layout="mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, 0
            video.mux(audio_stream.encode(audio_frame))
        for frame in frames:
            source_format = "gray16le" if frame.itemsize == 2 else "gray"
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, source_format)))
        video.mux(stream.encode())
    return path


def read_frames(path):
    sources = (frame.source for frame in iter_frames(path))
    return [s if isinstance(s, IrisError) else s.to_gray(luminance=False) for s in sources]


def test_iter_frames_continues_after_corrupt_frame(tmp_path):
    path = write_video(tmp_path / "a.avi", [PIXELS] * 5, "mjpeg", "yuvj420p")
    with av.open(str(path)) as video:
        offset, size = [(packet.pos, packet.size) for packet in video.demux()][2]
    data = bytearray(path.read_bytes())
    data[offset : offset + size] = b"\1" * size
    path.write_bytes(data)
    is_error = [isinstance(frame, IrisError) for frame in read_frames(path)]
    assert is_error == [False, False, True, False, False]


@pytest.mark.parametrize(("suffix", "codec"), [("mov", "png"), ("mkv", "ffv1")])
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation_count", range(4))
def test_iter_frames_applies_display_matrix(tmp_path, suffix, codec, is_mirrored, rotation_count):
    path = tmp_path / f"a.{suffix}"
    write_video(path, [PIXELS] * 2, codec, degrees=90 * rotation_count, hflip=is_mirrored)
    expected = np.rot90(PIXELS, rotation_count)[:, :: -1 if is_mirrored else 1]
    assert np.array_equal(read_frames(path), [expected] * 2)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_iter_frames_infers_bit_depth_of_video(tmp_path, bit_depth):
    frame = PIXELS.astype(np.uint16) << (bit_depth - 8)
    path = write_video(tmp_path / "a.mkv", [frame], pixel_format="gray16le")
    assert np.array_equal(read_frames(path), [PIXELS])


def test_iter_frames_infers_bit_depth_of_color_tiff_pages(tmp_path):
    expected = [PIXELS, PIXELS[::-1]]
    pages = [np.dstack([red // 4, red // 2, red]).astype(np.uint16) << 2 for red in expected]
    cv2.imwritemulti(str(tmp_path / "a.tif"), pages)
    assert np.array_equal(read_frames(tmp_path / "a.tif"), expected)


def test_iter_frames_logs_no_warning_for_longer_audio(tmp_path, caplog):
    assert len(read_frames(write_video(tmp_path / "a.mkv", [PIXELS] * 25, audio_seconds=3))) == 25
    assert not caplog.records


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
def test_iter_frames_logs_warning_for_truncated_video(tmp_path, caplog, suffix):
    path = write_video(tmp_path / f"a.{suffix}", [PIXELS] * 100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    read_frames(path)
    assert "of its 4.0 s could be read" in caplog.text


def test_iter_frames_rejects_playlist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video("a.mkv", [PIXELS])
    Path("playlist.avi").write_text("ffconcat version 1.0\nfile a.mkv\n")
    assert "not a video" in str(*read_frames("playlist.avi"))
