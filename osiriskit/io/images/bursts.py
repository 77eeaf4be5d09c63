"""Decode the frames of a multi-page TIFF or a video, one at a time."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PIL import Image, ImageSequence

from osiriskit.arrays import Array
from osiriskit.errors import IrisError, call_catching_errors
from osiriskit.io.files import has_signature
from osiriskit.io.images import codecs
from osiriskit.io.images.video import (
    read_video_frames,
)

VIDEO_SUFFIXES = frozenset(
    {".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mjpg", ".mjpeg"}
)
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


def read_burst(path: Path) -> Iterator[Array | IrisError] | None:
    """Return the gray or RGB frames of `path`, or None if it is not a multi-frame file.

    A corrupt frame is yielded as an error.
    """
    if path.suffix.lower() in VIDEO_SUFFIXES and os.path.isfile(path):
        return _yield_until_error(read_video_frames(path))
    if not has_signature(path, *_TIFF_SIGNATURES):
        return None
    # Only the page headers are read here, so a single image is decoded once, by its worker.
    if len(list(islice(_yield_until_error(_iterate_pages(path)), 2))) < 2:
        return None
    return _yield_until_error(
        call_catching_errors(codecs.decode_tiff_page, page, path) for page in _iterate_pages(path)
    )


def _yield_until_error[Frame](frames: Iterator[Frame]) -> Iterator[Frame | IrisError]:
    """Yield `frames`, followed by the error that ended the iteration, if any."""
    try:
        yield from frames
    except IrisError as error:
        yield error


def _iterate_pages(path: Path) -> Iterator[Image.Image]:
    """Yield the pages of the TIFF file at `path`, without its previews."""
    with codecs.translate_pillow_errors(), Image.open(path, formats=["TIFF"]) as pil_image:
        for page_index, page in enumerate(ImageSequence.Iterator(pil_image)):
            if not (page_index and codecs.is_preview(page)):
                yield page
