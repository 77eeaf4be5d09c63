"""Decode the frames of a video with PyAV, one at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
lazy import av
lazy from av.sidedata.sidedata import SideDataContainer
lazy from av.video.reformatter import VideoReformatter

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.io import limits
from osiriskit.io.files import open_input
from osiriskit.io.images.pixels import check_pixel_count

# By whether a frame is gray, and whether it has more than 8 bits per channel.
_PIXEL_FORMATS = {
    (True, True): "gray16le",
    (True, False): "gray",
    (False, True): "rgb48le",
    (False, False): "rgb24",
}
# Playlist formats are excluded: they would make FFmpeg open other files and URLs.
_DEMUXER_NAMES = (
    "asf,avi,flv,h264,hevc,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg"
)
_MIN_DURATION_FRACTION = 0.95  # some containers only estimate their duration
_log = logging.getLogger(__name__)


def read_video_frames(path: Path) -> Iterator[Array | IrisError]:
    """Yield the oriented gray or RGB frames of `path`, and an error for each corrupt frame."""
    options, frame_count = {"format_whitelist": _DEMUXER_NAMES}, 0
    with open_input(path) as file:
        try:
            with av.open(file, "r", container_options=options) as video:
                for frame in _decode_stream(video, path):
                    frame_count += 1
                    yield frame
        except (av.FFmpegError, OSError) as error:
            if frame_count:
                yield InvalidInputError(f"the video is truncated or corrupt ({error.strerror})")
    if not frame_count:
        raise InvalidInputError("not a video in a supported format, or it has no frames")


def _decode_stream(video: av.container.InputContainer, path: Path) -> Iterator[Array | IrisError]:
    stream = video.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.cctx is None:
        return
    check_pixel_count(stream.cctx.height, stream.cctx.width)
    stream.cctx.thread_count = 1  # workers are forked while the video is open
    stream.cctx.options = {"max_pixels": str(limits.MAX_IMAGE_PIXELS)}
    reformatter, end_seconds = VideoReformatter(), 0.0
    # The container's duration is that of its longest stream, which may be the audio.
    for packet in video.demux():
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            packet_end = (timestamp + (packet.duration or 0)) * (packet.time_base or 0)
            end_seconds = max(end_seconds, float(packet_end))
        if packet.stream is stream:
            try:
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                yield InvalidInputError(f"the frame is corrupt ({error.strerror})")
            else:
                yield from (_convert_frame(frame, reformatter) for frame in frames)
    frame_rate = stream.average_rate or stream.guessed_rate or 1
    duration_seconds = (video.duration or 0) / av.time_base
    if video.format.name == "avi":  # FFmpeg shortens the duration of a truncated AVI file
        duration_seconds = float(stream.frames / frame_rate)
    if end_seconds + 1 / frame_rate < _MIN_DURATION_FRACTION * duration_seconds:
        _log.warning(
            "%s: only %.1f s of its %.1f s could be read.", path, end_seconds, duration_seconds
        )


def _convert_frame(frame: av.VideoFrame, reformatter: VideoReformatter) -> Array | IrisError:
    if frame.is_corrupt:  # the decoder has interpolated the missing data
        return InvalidInputError("the frame is corrupt")
    is_gray = frame.format.name.startswith(("gray", "ya"))
    pixel_format = _PIXEL_FORMATS[is_gray, frame.format.components[0].bits > 8]
    pixels = reformatter.reformat(frame, format=pixel_format, threads=1).to_ndarray()
    # `frame.side_data` would make a reference cycle, which keeps frames in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    return pixels if matrix is None else _apply_display_matrix(pixels, bytes(matrix))


def _apply_display_matrix(pixels: Array, matrix: bytes) -> Array:
    """Mirror and rotate `pixels` by `matrix`, which maps (x, y) to (ax + cy, bx + dy)."""
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
