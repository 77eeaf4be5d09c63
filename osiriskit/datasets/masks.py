"""Pair eye images with their ground-truth masks."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from osiriskit.datasets.directories import find_images, list_files
from osiriskit.errors import InvalidInputError, call_catching_errors, format_count
from osiriskit.io.images.codecs import IMAGE_SUFFIXES
from osiriskit.io.masks import IrisClass, MaskClassError, has_class, parse_iris_class

_log = logging.getLogger(__name__)


def find_masks(
    image_directory: Path, mask_directory: Path, *, allow_missing: bool = False
) -> dict[Path, Path]:
    """Map each image in `image_directory` to its mask in `mask_directory`.

    A mask has its image's stem, with or without `_mask`, in any image format. With `allow_missing`,
    images without a mask are skipped with a warning.
    """
    image_paths = [
        path for path in find_images(image_directory) if not path.stem.lower().endswith("_mask")
    ]
    if image_directory.resolve() in mask_directory.resolve().parents:
        nested_directory = image_directory / mask_directory.resolve().relative_to(
            image_directory.resolve()
        )
        image_paths = [path for path in image_paths if not path.is_relative_to(nested_directory)]
    if not image_paths:
        raise InvalidInputError("the directory contains no images", image_directory)
    resolved_image_paths = {path.resolve() for path in image_paths}
    masks_by_stem = defaultdict(list)
    for path in list_files(mask_directory):
        if path.suffix.lower() in IMAGE_SUFFIXES and path.resolve() not in resolved_image_paths:
            masks_by_stem[_get_image_stem(path)].append(path)
    # A mask at an image's relative path belongs to that image, not to another with the same stem.
    image_keys = {
        (path.parent.relative_to(image_directory), _get_image_stem(path)) for path in image_paths
    }
    mask_by_image = {}
    for path in image_paths:
        candidates = [
            (mask.parent.relative_to(mask_directory), mask)
            for mask in masks_by_stem[_get_image_stem(path)]
        ]
        matches = [
            mask
            for parent, mask in candidates
            if parent == path.parent.relative_to(image_directory)
        ] or [
            mask for parent, mask in candidates if (parent, _get_image_stem(path)) not in image_keys
        ]
        if len(matches) == 1:
            mask_by_image[path] = matches[0]
        elif matches or not allow_missing:
            raise InvalidInputError(
                f"expected one mask with its name in {mask_directory}, found {len(matches)} masks",
                path,
            )
    if not mask_by_image:
        raise InvalidInputError(
            f"no mask has the name of an image in {image_directory}", mask_directory
        )
    if unpaired_paths := [path for path in image_paths if path not in mask_by_image]:
        _log.warning(
            "Skipped %s without a mask, such as %s.",
            format_count(len(unpaired_paths), "image"),
            unpaired_paths[0],
        )
    return mask_by_image


def validate_iris_class(iris_class: IrisClass | None, mask_paths: Iterable[Path]) -> None:
    """Raise if no mask in `mask_paths` has `iris_class`. One mask may lack it (a closed eye)."""
    if iris_class is None:
        return
    parse_iris_class(iris_class)
    if not any(call_catching_errors(has_class, path, iris_class) is True for path in mask_paths):
        raise MaskClassError(
            f"`iris_class` is {iris_class}, but no mask has that pixel value; omit it to list the"
            " classes"
        )


def _get_image_stem(path: Path) -> str:
    return path.stem.lower().removesuffix("_mask")
