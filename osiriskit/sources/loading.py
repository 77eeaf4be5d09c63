"""Load sources from disk or memory, in a form that can be sent to a worker."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import TEMPLATE_MAGIC, TEMPLATE_SUFFIX, Template
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    call_catching_errors,
    error_context,
    make_batch_error,
)
from osiriskit.geometry import Contour, Segmentation
from osiriskit.io import limits, osiris_files
from osiriskit.io.files import FilePath, has_signature, read_bytes
from osiriskit.io.images import codecs
from osiriskit.io.images.bursts import VIDEO_SUFFIXES
from osiriskit.io.masks import read_binary_mask
from osiriskit.io.records.iso_19794 import RECORD_SIGNATURE, RecordImage
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.normalization.strip import OSIRIS_ID, Strip
from osiriskit.sources.types import (
    Eye,
    EyeImage,
    LoadedSource,
    OsirisCode,
    RecordImageReference,
    Source,
    SourceScheme,
    UnreadableImage,
)


def get_source_name(source: Source) -> str:
    source = _unwrap_source(source)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def get_source_side(source: Source) -> str:
    return source.side if isinstance(source, Eye) else ""


def snapshot_source(source: Any) -> Any:
    """Return `source` without any mutable buffer that it shares with the caller. Never raises.

    Call it on each item of an iterable before reading the next: a camera may reuse its buffer.
    """
    match source:
        case np.ndarray():
            base_buffer: object = source
            while isinstance(base_buffer, np.ndarray):
                base_buffer = base_buffer.base
            return source if isinstance(base_buffer, bytes) else source.copy()
        case bytearray() | memoryview():
            return bytes(source)
        case Image.Image():
            pixels = call_catching_errors(codecs.decode_pillow_image, source)
            return (
                UnreadableImage(pixels)
                if isinstance(pixels, IrisError)
                else Image.fromarray(pixels)
            )
        case Template():
            return Template(source.scheme, snapshot_source(source.planes), source.metadata)
        case Eye() | EyeImage() | OsirisCode() | Strip() | Segmentation() | Contour():
            snapshot = copy(source)
            vars(snapshot).update(
                {name: snapshot_source(value) for name, value in vars(source).items()}
            )
            return snapshot
    return source


def load_source(source: Source, contours: FilePath | None = None) -> LoadedSource:
    """Read `source`. Images and templates are identified by content, and OSIRIS files by name.

    `contours` is a directory of `_para.txt` and `_mask.bmp` files named after the images.
    """
    if isinstance(source, EyeImage | OsirisCode | Strip | Template):
        return source
    if isinstance(source, Eye):
        loaded = load_source(source.source, contours)
        return replace(loaded, side=source.side) if isinstance(loaded, EyeImage) else loaded
    if isinstance(source, RecordImageReference):
        with error_context(source.path):
            loaded = _load_file(source.path, contours)
            images = loaded.parse_record_images() if isinstance(loaded, EyeImage) else []
            if not isinstance(loaded, EyeImage) or source.image_index >= len(images):
                raise InvalidInputError(
                    f"the record has changed: image {source.image_index + 1} was listed, but it"
                    f" now has {len(images)}"
                )
            return replace(loaded, content=images[source.image_index])
    if isinstance(source, str | os.PathLike):
        with error_context(source):
            return _load_file(Path(source), contours)
    loaded = _load_from_memory(source)
    if contours is not None and isinstance(loaded, EyeImage):
        raise InvalidInputError("`contours` are looked up by file name, but the image has no path")
    return loaded


def is_iso_record(path: FilePath) -> bool:
    """Return whether `path` has the signature of an ISO iris record.

    Records have no standard suffix, and finger and face records use the same suffixes.
    """
    has_known_suffix = os.path.splitext(path)[1].lower() in (
        *codecs.IMAGE_SUFFIXES,
        TEMPLATE_SUFFIX,
    )
    return not has_known_suffix and has_signature(path, RECORD_SIGNATURE)


def load_record_images(source: Source) -> list[RecordImage]:
    """Return the images of `source`, or an empty list unless it is a valid ISO record."""
    is_record_file = isinstance(source, str | os.PathLike) and is_iso_record(source)
    is_buffer = isinstance(source, bytes | bytearray | memoryview)
    with suppress(IrisError):
        loaded = load_source(source) if is_record_file or is_buffer else source
        return loaded.parse_record_images() if isinstance(loaded, EyeImage) else []
    return []


def read_source_scheme(source: Source) -> SourceScheme:
    """Return the scheme of a template, or the normalizer id of a strip or an OSIRIS code.

    An image or an unreadable file gives None. Only a template file is read completely.
    """
    if isinstance(source := _unwrap_source(source), Template):
        return source.scheme
    if isinstance(source, Strip):
        return source.normalizer
    if is_osiris_code(source) or osiris_files.get_file_kind(get_source_name(source)) == "strip":
        return OSIRIS_ID
    if isinstance(source, str | os.PathLike):
        is_template = has_signature(source, TEMPLATE_MAGIC)
    else:
        is_template = isinstance(source, bytes | bytearray | memoryview) and (
            source[: len(TEMPLATE_MAGIC)] == TEMPLATE_MAGIC
        )
    loaded = call_catching_errors(load_source, source) if is_template else None
    return loaded.scheme if isinstance(loaded, Template) else None


def get_scheme_priority(source_scheme: SourceScheme) -> int:
    """Return the priority of `source_scheme` in selecting the profile of a pair.

    A template has 2, a strip or an OSIRIS code 1, and an image 0.
    """
    return 2 if isinstance(source_scheme, Scheme) else int(source_scheme is not None)


def is_osiris_code(source: Source) -> bool:
    has_code_suffix = osiris_files.get_file_kind(get_source_name(source)) == "code"
    return has_code_suffix or isinstance(_unwrap_source(source), OsirisCode)


def map_sources[Result](
    function: Callable[[LoadedSource], Result],
    sources: Iterable[Source],
    workers: Workers,
    contours: FilePath | None = None,
) -> Iterator[Result | IrisError]:
    """Yield `function(loaded)` for each of `sources`, or the error that it raised.

    The calling process reads the files, so `workers` need no shared file system.
    """
    if isinstance(sources, str | bytes):  # iterating would give characters
        raise InvalidInputError(f"`sources` must be an iterable of sources, got {sources!r:.40}")
    tasks = (
        (get_source_name(source), call_catching_errors(load_source, source, contours))
        for source in map(snapshot_source, sources)
    )
    return workers.executor.map_batched(
        _apply_to_loaded_source, tasks, workers.executor.broadcast_value(function)
    )


def map_usable_sources[Result](
    function: Callable[[LoadedSource], Result],
    sources: Sequence[Source],
    workers: Workers,
    progress_label: str,
    contours: FilePath | None = None,
) -> tuple[dict[int, Result], list[IrisError]]:
    """Return the results of `map_sources` by source index, and the errors. Raise if all fail."""
    results = list(
        track_progress(
            map_sources(function, sources, workers, contours), len(sources), progress_label
        )
    )
    results_by_index = {
        index: result for index, result in enumerate(results) if not isinstance(result, IrisError)
    }
    failures = [result for result in results if isinstance(result, IrisError)]
    if not results_by_index:
        raise make_batch_error(failures)
    return results_by_index, failures


def _unwrap_source(source: Source) -> Source:
    if isinstance(source, RecordImageReference):
        return source.path
    return _unwrap_source(source.source) if isinstance(source, Eye) else source


def _apply_to_loaded_source[Result](
    task: tuple[str, LoadedSource | IrisError], function: Callable[[LoadedSource], Result]
) -> Result | IrisError:
    name, loaded = task
    result = loaded if isinstance(loaded, IrisError) else call_catching_errors(function, loaded)
    if isinstance(result, IrisError):
        result.path = result.path or name or None
    return result


def _load_from_memory(source: object) -> EyeImage | Template:
    if isinstance(source, UnreadableImage):
        raise source.error
    if isinstance(source, np.ndarray):
        return EyeImage(source)
    if isinstance(source, Image.Image):
        return EyeImage(codecs.decode_pillow_image(source), is_rgb=True)
    if not isinstance(source, bytes | bytearray | memoryview):
        raise InvalidInputError(
            "expected a path, bytes, an array, a Pillow image, a Strip or a Template as the source,"
            f" got {source!r:.40}"
        )
    limits.check_byte_count(len(source), limits.MAX_IMAGE_BYTES)
    data = bytes(source)
    return Template.from_bytes(data) if data.startswith(TEMPLATE_MAGIC) else EyeImage(data)


def _load_file(path: Path, contours: FilePath | None) -> LoadedSource:
    kind = osiris_files.get_file_kind(path)
    if kind in ("strip", "code"):
        pixels = codecs.read_image(path, luminance=True)
        mask = read_binary_mask(find_related_files(path, contours)["strip_mask"])
        if kind == "code":
            return OsirisCode(pixels, mask)
        return Strip(pixels, mask, metadata=TemplateMetadata())
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise InvalidInputError(f"is a video with multiple frames, {codecs.MULTIPLE_FRAMES_HINT}")
    data = read_bytes(path, limits.MAX_IMAGE_BYTES, {TEMPLATE_MAGIC: limits.MAX_TEMPLATE_BYTES})
    if data.startswith(TEMPLATE_MAGIC):
        return Template.from_bytes(data)
    if not (related_paths := find_related_files(path, contours)):
        return EyeImage(data)
    contour_pair = osiris_files.read_contours(related_paths["contours"])
    return EyeImage(
        read_bytes(related_paths["image"], limits.MAX_IMAGE_BYTES)
        if "image" in related_paths
        else data,
        Segmentation(*contour_pair, read_binary_mask(related_paths["mask"])),
    )


def find_related_files(path: Path, contours: FilePath | None) -> dict[str, Path]:
    """Return the other files that the source at `path` needs, by their kind."""
    kind = osiris_files.get_file_kind(path)
    with error_context(path):
        if kind in ("strip", "code"):
            return {"strip_mask": osiris_files.find_related_file(path, "strip_mask")}
        if kind == "contours":
            paths = {"contours": path, "image": osiris_files.find_source_image(path)}
        elif contours is None:
            return {}
        else:
            paths = {
                "contours": osiris_files.build_sibling_path(Path(contours, path.name), "contours")
            }
    with error_context(paths["contours"]):
        paths["contours"].stat()
        return paths | {"mask": osiris_files.find_related_file(paths["contours"], "mask")}
