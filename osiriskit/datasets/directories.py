"""Find the input files in a directory."""

import logging
import os
from pathlib import Path

from osiriskit.encoding import template
from osiriskit.errors import InvalidInputError, error_context, format_count
from osiriskit.io import osiris_files
from osiriskit.io.files import has_signature
from osiriskit.io.images import codecs
from osiriskit.io.images.bursts import VIDEO_SUFFIXES
from osiriskit.sources.loading import is_iso_record

_log = logging.getLogger(__name__)
_OSIRIS_OUTPUT_SUFFIXES = tuple(osiris_files.SUFFIXES_BY_KIND.values())
_AUXILIARY_SUFFIXES = ".csv", ".tsv", ".txt", ".json", ".ini", ".md", "thumbs.db"


def find_images(directory: Path) -> list[Path]:
    """Return the eye images under `directory`, except hidden files and OSIRIS outputs."""
    return _filter_captures(list_files(directory))


def find_inputs(directory: Path, *, videos: bool = False) -> list[Path]:
    """Return the images under `directory`, or else its templates, OSIRIS strips or OSIRIS codes.

    ISO records count as images, and so do video files if `videos` is true.
    """
    paths = []
    for path in list_files(directory):
        # A broken symlink is included, so that reading it reports the error.
        if os.path.isfile(path) or not os.path.exists(path):
            paths.append(path)
        else:
            _log.warning("%s: skipped, because it is a pipe or a device and not a file.", path)
    input_paths = _filter_captures(paths, videos)
    for suffix in (
        template.TEMPLATE_SUFFIX,
        osiris_files.SUFFIXES_BY_KIND["strip"],
        osiris_files.SUFFIXES_BY_KIND["code"],
    ):
        input_paths = input_paths or [path for path in paths if path.name.lower().endswith(suffix)]
    if not input_paths and _filter_captures(paths, videos=True):
        raise InvalidInputError(
            f"the directory contains only videos, {codecs.MULTIPLE_FRAMES_HINT}", directory
        )
    if not input_paths:
        raise InvalidInputError("the directory contains no images or templates", directory)
    selected = set(input_paths)
    if skipped := [
        p
        for p in paths
        if p not in selected
        and not p.name.lower().endswith(_OSIRIS_OUTPUT_SUFFIXES + _AUXILIARY_SUFFIXES)
    ]:
        _log.info(
            "Skipped %s of another type, such as %s.",
            format_count(len(skipped), "file"),
            skipped[0],
        )
    return input_paths


def is_capture(path: Path, *, videos: bool = False) -> bool:
    """Return whether `path` is an image, an ISO record or, with `videos`, a video."""
    suffix = path.suffix.lower()
    return (
        suffix in codecs.IMAGE_SUFFIXES
        or (videos and suffix in VIDEO_SUFFIXES)
        or is_iso_record(path)
    )


def is_single_sample(path: Path) -> bool:
    """Return whether `path` is an image, a video or a template, and so not a dataset."""
    return not path.is_dir() and (
        is_capture(path, videos=True) or has_signature(path, template.TEMPLATE_MAGIC)
    )


def _filter_captures(paths: list[Path], videos: bool = False) -> list[Path]:
    return [
        path
        for path in paths
        if is_capture(path, videos=videos)
        and not path.name.lower().endswith(_OSIRIS_OUTPUT_SUFFIXES)
    ]


def list_files(directory: Path, *, strict: bool = True) -> list[Path]:
    """Return the non-hidden files under `directory`, recursively.

    An unreadable directory raises an error if `strict`, and is skipped otherwise.
    """
    paths, visited = [], set()
    with error_context(directory):
        walk = os.walk(directory, onerror=_raise_walk_error if strict else None, followlinks=True)
        for parent, subdirectories, file_names in walk:
            visited.add(os.path.realpath(parent))
            subdirectories[:] = sorted(
                name
                for name in subdirectories
                if not name.startswith((".", "__MACOSX"))
                and os.path.realpath(os.path.join(parent, name)) not in visited
            )
            paths += [Path(parent, name) for name in sorted(file_names) if not name.startswith(".")]
    return paths


def _raise_walk_error(error: OSError) -> None:
    with error_context(error.filename):
        raise error
