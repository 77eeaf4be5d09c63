"""Read iris masks: binary images, and label maps in which one class is the iris."""

import re

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import limits
from osiriskit.io.files import FilePath, read_bytes
from osiriskit.io.images.codecs import decode_image, decode_pixels

IrisClass = int | str
"""The iris's pixel value in a label map: a gray level, or a color such as `#00ff00`."""

_UNIFORM_WINDOW = np.ones((5, 5), np.uint8)
_MIN_UNIFORM_FRACTION = 0.25  # of the pixels of one gray level
_MIN_CLASS_AREA_FRACTION = 0.001  # of the image
_MAX_CLASS_COUNT = 32
_MAX_CLASS_VALUE = 2**16 - 1
_COLOR_FLAG = 2**24  # distinguishes a packed RGB color from a gray level


class MaskClassError(InvalidInputError):
    """The iris's class in a label map is unknown. This applies to the whole set of masks."""


def read_binary_mask(path: FilePath, shape: tuple[int, ...] | None = None) -> Array:
    """Return the white pixels of the mask at `path`, for callers that have no `iris_class`."""
    return _read_mask(path, shape, None, "save it with the iris white and all other pixels black")


def read_iris_mask(path: FilePath, shape: tuple[int, ...], iris_class: IrisClass | None) -> Array:
    """Return the pixels of `iris_class` or, if that is None, the white pixels of a binary mask."""
    return _read_mask(path, shape, iris_class, "set `iris_class` to the iris's value")


def has_class(path: FilePath, iris_class: IrisClass) -> bool:
    """Return whether any pixel of the label map at `path` has the value `iris_class`."""
    with error_context(path):
        labels = _decode_labels(read_bytes(path, limits.MAX_IMAGE_BYTES))
    return bool((labels == parse_iris_class(iris_class)).any())


def parse_iris_class(iris_class: IrisClass) -> int:
    """Return the label that `_decode_labels` gives to the pixels of `iris_class`."""
    text = str(iris_class).strip()
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        return int(_pack_colors(np.frombuffer(bytes.fromhex(text[1:]), np.uint8)))
    if re.fullmatch("[0-9]{1,5}", text) and int(text) <= _MAX_CLASS_VALUE:
        return int(text)
    raise InvalidInputError(
        f"`iris_class` must be a gray level in [0, {_MAX_CLASS_VALUE}] or a color such as"
        f" '#00ff00', got {iris_class!r:.40}"
    )


def _read_mask(
    path: FilePath, shape: tuple[int, ...] | None, iris_class: IrisClass | None, hint: str
) -> Array:
    with error_context(path):
        data = read_bytes(path, limits.MAX_IMAGE_BYTES)
        if iris_class is None:
            intensities = decode_image(data, luminance=True)
            if len(levels := _find_class_levels(intensities)):
                classes = _describe_classes(_decode_labels(data)[np.isin(intensities, levels)])
                raise MaskClassError(f"the mask has several classes ({classes}); {hint}")
            # Half of the maximum separates 0 from 1 as well as 0 from 255 with JPEG noise.
            mask = intensities > intensities.max() // 2
        else:
            labels = _decode_labels(data)
            if (value_count := len(np.unique(labels))) > _MAX_CLASS_COUNT:
                raise MaskClassError(
                    f"`iris_class` needs a lossless label map of at most {_MAX_CLASS_COUNT} pixel"
                    f" values, got {value_count}"
                )
            mask = labels == parse_iris_class(iris_class)
        if shape and mask.shape != shape:
            raise InvalidInputError("the mask is {}x{}, expected {}x{}".format(*mask.shape, *shape))
        return np.asarray(mask)


def _find_class_levels(intensities: Array) -> Array:
    """Return the gray levels of a label map's classes, or an empty array for a binary mask.

    A class fills uniform regions. Antialiasing and JPEG add levels only along the edges.
    """
    minimum, maximum = intensities.min(), intensities.max()
    if minimum == 0 and np.count_nonzero(intensities) == np.count_nonzero(intensities == maximum):
        return np.empty(0, int)
    areas = np.bincount(intensities.ravel(), minlength=256)
    levels = np.flatnonzero(areas)
    # lower values are class indices, even in thin regions
    if maximum >= _MAX_CLASS_COUNT:
        is_uniform = cv2.morphologyEx(intensities, cv2.MORPH_GRADIENT, _UNIFORM_WINDOW) == 0
        uniform_areas = np.bincount(intensities[is_uniform], minlength=256)
        min_areas = np.maximum(
            _MIN_UNIFORM_FRACTION * areas, _MIN_CLASS_AREA_FRACTION * intensities.size
        )
        levels = np.flatnonzero(uniform_areas >= min_areas)
    white_count = np.count_nonzero(levels > maximum // 2)
    return levels if max(white_count, len(levels) - white_count) > 1 else levels[:0]


def _decode_labels(data: bytes) -> Array:
    pixels = decode_pixels(data)
    return pixels if pixels.ndim == 2 else _pack_colors(pixels)


def _pack_colors(pixels: Array) -> Array:
    """Return one integer for each RGB pixel: its gray level if its channels are equal."""
    red, green, blue = np.moveaxis(pixels.astype(np.int64), -1, 0)
    is_gray = (red == green) & (green == blue)
    return np.where(is_gray, red, _COLOR_FLAG | red << 16 | green << 8 | blue)


def _describe_classes(labels: Array) -> str:
    return ", ".join(
        f"#{value - _COLOR_FLAG:06x}" if value >= _COLOR_FLAG else str(value)
        for value in np.unique(labels)[:_MAX_CLASS_COUNT].tolist()
    )
