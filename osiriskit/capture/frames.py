"""Read directories, bursts and cameras as one lazy sequence of frames."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit.datasets.inputs import collect_samples
from osiriskit.errors import IrisError
from osiriskit.io.images.bursts import VIDEO_SUFFIXES, read_burst
from osiriskit.sources.loading import (
    get_source_name,
    get_source_side,
    load_record_images,
    snapshot_source,
)
from osiriskit.sources.types import Eye, EyeImage, Source


class Frame(NamedTuple):
    """A `source` or the error from reading it, and its `path` if it came from a file.

    `frame_number` is one-based, within a file of several images or among in-memory frames.
    """

    source: Source | IrisError
    path: str = ""
    frame_number: int | None = None

    @property
    def name(self) -> str:
        """The name in messages, such as `eye.png`, `burst.avi#12` or `frame 12`."""
        if self.frame_number is None:
            return self.path
        return f"{self.path}#{self.frame_number}" if self.path else f"frame {self.frame_number}"


def iter_frames(sources: Source | Iterable[Source]) -> Iterator[Frame]:
    """Yield each frame of `sources`. A path may be a directory, a manifest or a burst.

    An in-memory frame is copied before the next is read, so a camera may reuse its buffer.
    """
    for frame_number, source in enumerate(_to_source_iterable(sources), 1):
        if name := get_source_name(source):
            yield from _iter_path_frames(name, get_source_side(source))
        else:
            yield Frame(snapshot_source(source), "", frame_number)


def parse_frame_name(name: str) -> tuple[str, int | None]:
    """Return the path and the frame number in `name`, a value of `Frame.name`."""
    match = re.fullmatch(r"(.+)#(\d{1,9})", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, None)


def read_frame(path: Path, frame_number: int) -> Source | None:
    """Return frame `frame_number` of the burst or record at `path`, or None if unreadable."""
    source = next(
        (
            source
            for image_number, source in _read_numbered_images(path, "")
            if image_number == frame_number
        ),
        None,
    )
    return None if isinstance(source, IrisError) else source


def _to_source_iterable(sources: Source | Iterable[Source]) -> Iterable[Source]:
    if isinstance(sources, np.ndarray):
        is_stack = sources.ndim > 3 or (sources.ndim == 3 and sources.shape[2] > 4)
        return sources if is_stack else [sources]
    return (
        sources
        if isinstance(sources, Iterable)
        and not isinstance(sources, str | bytes | bytearray | memoryview)
        else [sources]
    )


def _iter_path_frames(path: str, side: str) -> Iterator[Frame]:
    samples = collect_samples([Path(path)], videos=True)
    for sample in (
        track_progress(samples, len(samples), "Checking") if len(samples) > 1 else samples
    ):
        name, eye = os.fspath(sample.path), side or sample.eye
        images = _read_numbered_images(sample.path, eye)
        for frame_number, source in (
            images if isinstance(images, list) else track_progress(images, 0, "Checking")
        ):
            if eye and not isinstance(source, IrisError):
                source = Eye(source, eye)
            yield Frame(source, name, frame_number)


def _read_numbered_images(path: Path, side: str) -> Iterable[tuple[int | None, Source | IrisError]]:
    """Return the numbered images in `path` that can show `side`. A burst is decoded lazily."""
    record_images = load_record_images(path)
    side_images = [
        (frame_number, EyeImage(image))
        for frame_number, image in enumerate(record_images, 1)
        if not side or image.side in ("", side)
    ]
    if side_images and len(record_images) > 1:
        return side_images
    burst = read_burst(path)
    if not burst:
        return [(None, path)]
    # The error of a video that cannot be opened has no frame number.
    first_frame = next(burst)
    if isinstance(first_frame, IrisError) and path.suffix.lower() in VIDEO_SUFFIXES:
        return [(None, first_frame)]
    return (
        (frame_number, frame if isinstance(frame, IrisError) else EyeImage(frame, is_rgb=True))
        for frame_number, frame in enumerate(chain([first_frame], burst), 1)
    )
