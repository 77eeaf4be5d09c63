"""The per-eye files of OSIRIS: contours, masks, strips and codes."""

import os
from pathlib import Path

import numpy as np

from osiriskit.errors import InvalidInputError, NotFoundError, error_context
from osiriskit.geometry import Contour
from osiriskit.io import limits
from osiriskit.io.files import FilePath
from osiriskit.io.images import codecs
from osiriskit.io.text.number_stream import NumberStream

SUFFIXES_BY_KIND = {
    "overlay": "_segm.bmp",
    "contours": "_para.txt",
    "mask": "_mask.bmp",
    "strip": "_imno.bmp",
    "strip_mask": "_mano.bmp",
    "code": "_code.bmp",
}


def get_file_kind(path: FilePath) -> str | None:
    """Return the key of `SUFFIXES_BY_KIND` whose suffix `path` has, or None."""
    name = os.fspath(path).lower()
    return next((kind for kind, suffix in SUFFIXES_BY_KIND.items() if name.endswith(suffix)), None)


def strip_kind_suffix(name: str) -> str:
    """Return `name` without its OSIRIS suffix, or else without its extension."""
    kind = get_file_kind(name)
    return name[: -len(SUFFIXES_BY_KIND[kind])] if kind else os.path.splitext(name)[0]


def build_sibling_path(path: FilePath, kind: str) -> Path:
    """Return the path of the same eye's file of type `kind`, in the directory of `path`."""
    name, suffix = os.fspath(path), SUFFIXES_BY_KIND[kind]
    return Path(
        strip_kind_suffix(name)
        + (suffix.upper() if get_file_kind(name) and name[-8:].isupper() else suffix)
    )


def read_contours(path: FilePath) -> tuple[Contour, Contour]:
    """Return the pupil and iris contours of the `_para.txt` file at `path`."""
    with error_context(path):
        stream, contours = NumberStream(path), []
        point_counts = {
            boundary: stream.read_count(
                f"the {boundary} point count", limits.MAX_CONTOUR_POINT_COUNT
            )
            for boundary in ("pupil", "iris")
        }
        for boundary, point_count in point_counts.items():
            rows = stream.read_values(3 * point_count, f"the {boundary} contour").reshape(-1, 3)
            contours.append(Contour(rows[:, :2], rows[:, 2].astype(np.float32)))
        stream.validate_end_of_file()
    return contours[0], contours[1]


def format_contours(pupil: Contour, iris: Contour) -> str:
    """Return the content of a `_para.txt` file for the contours `pupil` and `iris`."""
    lines = [str(len(pupil.points)), str(len(iris.points))]
    for contour in pupil, iris:
        triples = zip(contour.points.astype(int).tolist(), contour.angles.tolist(), strict=True)
        lines.append("".join(f"{x} {y} {angle:.6g} " for (x, y), angle in triples))
    return "\n".join(lines)


def find_related_file(path: FilePath, kind: str) -> Path:
    """Find the same eye's file of type `kind`, in the directory of `path` or a sibling directory.

    OSIRIS jobs usually save each kind of file in a separate directory.
    """
    sibling_path = build_sibling_path(path, kind)
    if sibling_path.exists():
        return sibling_path
    with os.scandir(sibling_path.parent.resolve().parent) as entries:
        candidate_paths = (Path(entry, sibling_path.name) for entry in entries if entry.is_dir())
        existing_paths = sorted(
            {candidate.resolve() for candidate in candidate_paths if os.path.isfile(candidate)}
        )
    if not existing_paths:
        raise NotFoundError(
            f"{sibling_path.name} not found in the same directory or a sibling directory"
        )
    if len(existing_paths) > 1:
        raise InvalidInputError(
            f"the {kind} file is ambiguous: {existing_paths[0]} or {existing_paths[1]};"
            f" move the correct one into {sibling_path.parent}"
        )
    return existing_paths[0]


def find_source_image(contours_path: Path) -> Path:
    """Return the path of the eye image that belongs to the `_para.txt` file `contours_path`."""
    stem = strip_kind_suffix(str(contours_path))
    candidate_paths = (
        Path(stem + cased_suffix)
        for suffix in codecs.IMAGE_SUFFIXES
        for cased_suffix in (suffix, suffix.upper())
    )
    image_paths = {str(path).lower(): path for path in candidate_paths if path.is_file()}
    if len(image_paths) != 1:
        raise InvalidInputError(
            f"expected 1 image named {stem}.*, found {len(image_paths)}; pass the image as"
            " the source, and this directory as `contours`"
        )
    return image_paths.popitem()[1]
