"""Parse iris image records of ISO/IEC 19794-6:2005 and 2011, and apply their stated corrections.

Integers are big-endian.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.io.images.pixels import check_pixel_count, to_uint8

RECORD_SIGNATURE = b"IIR\0"
_SIDES_BY_LABEL = {0: "", 1: "R", 2: "L"}
_FLIPPED_ORIENTATION = 2  # 0 is undefined and 1 is upright
_RAW_CHANNEL_COUNTS = {2: 1, 4: 3}  # by image format; the other formats are embedded files
_JPEG_LS_FORMATS = 10, 12  # image formats of 2005
_HEADER_2005_BYTES = 45
_ROLL_UNITS_PER_REVOLUTION = 2**16  # 0xFFFF means undefined, and also decodes to nearly 0
_MIN_ROLL_DEGREES = 1.0  # matching absorbs a smaller angle, without the blur of interpolation
_MIN_FIELD_ASPECT_RATIO = 2  # width over height, from which a field's rows were not duplicated


class ScanType(IntEnum):
    """Bits 5 and 6 of the image properties of 2005. The edition of 2011 has no interlacing."""

    CORRECTED = 0
    PROGRESSIVE = 1
    INTERLACED_FRAME = 2
    INTERLACED_FIELD = 3


@dataclass(frozen=True)
class RecordImage:
    """One image of a record: an embedded file or, if `raw_shape` is set, raw pixels of `bit_depth`.

    `quality` is the stored score from 0 to 100, or -1. `axis_steps` are -1 along a flipped axis.
    `roll_degrees` is the counter-clockwise angle of the line through both eyes.
    """

    data: bytes = field(repr=False)
    side: str
    quality: int
    axis_steps: tuple[int, int]
    raw_shape: tuple[int, int, int] | None
    bit_depth: int
    roll_degrees: float
    scan_type: ScanType

    def decode_raw_pixels(self) -> Array | None:
        """Return the stored gray or RGB pixels, or None for an embedded file."""
        if not self.raw_shape:
            return None
        height, width, channel_count = self.raw_shape
        check_pixel_count(height, width)
        # Writers store the bit depth of a color image per channel, per pixel, or not at all.
        bytes_per_sample, remainder = divmod(len(self.data), max(height * width * channel_count, 1))
        has_depth_mismatch = (
            self.bit_depth and channel_count == 1 and bytes_per_sample != -(-self.bit_depth // 8)
        )
        if remainder or has_depth_mismatch or bytes_per_sample not in (1, 2) or not height * width:
            raise _make_corruption_error(
                f"{len(self.data):,} bytes are not {width}x{height} pixels"
            )
        pixels = (
            np.frombuffer(self.data, f">u{bytes_per_sample}")
            .astype(f"u{bytes_per_sample}")
            .reshape(self.raw_shape)
        )
        return pixels if channel_count > 1 else pixels[..., 0]


def parse_record(data: bytes) -> list[RecordImage]:
    """Return the images of the record `data`, in stored order and not decoded."""
    reader = _RecordReader(data)
    (record_length,) = reader.read_fields("8xI")
    read_images = {b"01": _read_images_2005, b"02": _read_images_2011}.get(data[4:6])
    if not read_images or (
        read_images is _read_images_2005 and data[15:17] != _HEADER_2005_BYTES.to_bytes(2)
    ):
        version = ascii(data[4:7].decode("latin-1"))
        raise InvalidInputError(
            f"unsupported iris record version {version} or header layout; expected"
            " ISO/IEC 19794-6:2005 or 2011"
        )
    if not (images := list(read_images(reader))):
        raise InvalidInputError("the record contains no image")
    if any(data[reader.offset : record_length]):  # a wrong image count would silently drop an eye
        raise _make_corruption_error(
            f"its length is {record_length:,} bytes, but its images end at {reader.offset:,}"
        )
    return images


def group_images_by_eye(images: list[RecordImage]) -> list[tuple[str, list[int]]]:
    """Return each eye's side and its indices in `images`, by descending stored quality.

    Images without a side may show different eyes, so each counts as a separate eye.
    """
    indices_by_eye: dict[str | int, list[int]] = {}
    for index, image in enumerate(images):
        indices_by_eye.setdefault(image.side or index, []).append(index)
    return [
        (images[indices[0]].side, sorted(indices, key=lambda index: -images[index].quality))
        for indices in indices_by_eye.values()
    ]


class _RecordReader:
    """Reads a record sequentially, and enforces `MAX_RECORD_IMAGE_COUNT` while reading."""

    def __init__(self, data: bytes) -> None:
        self.offset, self._data, self._image_count = 0, data, 0

    def read_fields(self, struct_format: str) -> tuple[int, ...]:
        return struct.unpack(
            f">{struct_format}", self._read_bytes(struct.calcsize(f">{struct_format}"))
        )

    def read_image_data(self) -> bytes:
        self._image_count += 1
        if self._image_count > limits.MAX_RECORD_IMAGE_COUNT:
            raise InvalidInputError(
                f"the record exceeds the limit of {limits.MAX_RECORD_IMAGE_COUNT} images"
            )
        return self._read_bytes(*self.read_fields("I"))

    def _read_bytes(self, byte_count: int) -> bytes:
        if self.offset + byte_count > len(self._data):
            raise _make_corruption_error(
                f"expected at least {self.offset + byte_count:,} bytes, got {len(self._data):,}"
            )
        self.offset += byte_count
        return self._data[self.offset - byte_count : self.offset]


def _read_images_2005(reader: _RecordReader) -> Iterator[RecordImage]:
    eye_count, properties, image_format, width, height, bit_depth, is_polar = reader.read_fields(
        "2xB2xH2xHHHBB16x"
    )
    if is_polar:
        raise InvalidInputError("the record contains a polar image, but an eye image is required")
    if image_format in _JPEG_LS_FORMATS:
        raise InvalidInputError(
            f"the record's image format {image_format} (JPEG-LS) is not supported"
        )
    scan_type = ScanType(properties >> 4 & 3)
    for _ in range(eye_count):
        label, image_count = reader.read_fields("BH")
        for _ in range(image_count):
            quality, roll_units = reader.read_fields("2xBh2x")
            yield _read_image(
                reader,
                label,
                (quality,),
                properties,
                image_format,
                (height, width),
                bit_depth,
                roll_units,
                scan_type,
            )


def _read_images_2011(reader: _RecordReader) -> Iterator[RecordImage]:
    # Each representation also stores its length, but that field is often wrong in real records.
    for _ in range(*reader.read_fields("H2x")):
        (quality_block_count,) = reader.read_fields("18xB")
        qualities = reader.read_fields("B4x" * quality_block_count)
        label, image_format, properties, width, height, bit_depth, roll_units = reader.read_fields(
            "2xBxBBHHB2xh14x"
        )
        yield _read_image(
            reader,
            label,
            qualities,
            properties,
            image_format,
            (height, width),
            bit_depth,
            roll_units,
        )


def _read_image(
    reader: _RecordReader,
    label: int,
    qualities: tuple[int, ...],
    properties: int,
    image_format: int,
    size: tuple[int, int],
    bit_depth: int,
    roll_units: int,
    scan_type: ScanType = ScanType.PROGRESSIVE,
) -> RecordImage:
    if label not in _SIDES_BY_LABEL:
        raise _make_corruption_error(f"the eye label must be 0, 1 or 2, got {label}")
    row_step, column_step = (
        -1 if properties >> shift & 3 == _FLIPPED_ORIENTATION else 1 for shift in (2, 0)
    )
    return RecordImage(
        data=reader.read_image_data(),
        side=_SIDES_BY_LABEL[label],
        quality=next((score for score in qualities if score <= 100), -1),
        axis_steps=(row_step, column_step),
        raw_shape=(*size, _RAW_CHANNEL_COUNTS[image_format])
        if image_format in _RAW_CHANNEL_COUNTS
        else None,
        bit_depth=bit_depth,
        roll_degrees=360 * roll_units / _ROLL_UNITS_PER_REVOLUTION,
        scan_type=scan_type,
    )


def _make_corruption_error(detail: str) -> InvalidInputError:
    return InvalidInputError(f"the iris record is truncated or corrupt ({detail})")


def correct_record_pixels(pixels: Array, image: RecordImage) -> Array:
    """Return the `pixels` of `image` deinterlaced, unflipped, and rotated to a level eye axis."""
    if image.scan_type == ScanType.INTERLACED_FIELD:
        is_half_height = pixels.shape[1] >= _MIN_FIELD_ASPECT_RATIO * len(pixels)
        pixels = _interpolate_field(pixels if is_half_height else pixels[::2])
    elif image.scan_type == ScanType.INTERLACED_FRAME and _has_combing(pixels):
        pixels = _interpolate_field(pixels[::2])
    pixels = pixels[:: image.axis_steps[0], :: image.axis_steps[1]]
    if abs(image.roll_degrees) < _MIN_ROLL_DEGREES:
        return pixels
    return _rotate_clockwise(to_uint8(pixels), image.roll_degrees)


def _has_combing(pixels: Array) -> bool:
    """Return whether adjacent rows of `pixels` differ more than alternate rows, due to motion."""
    rows = to_uint8(pixels)
    return len(rows) > 2 and (
        cv2.norm(rows[1:-1], rows[:-2], cv2.NORM_L1) > cv2.norm(rows[2:], rows[:-2], cv2.NORM_L1)
    )


def _interpolate_field(field: Array) -> Array:
    check_pixel_count(2 * len(field), field.shape[1])
    return cv2.resize(to_uint8(field), None, fx=1, fy=2, interpolation=cv2.INTER_CUBIC)


def _rotate_clockwise(pixels: Array, degrees: float) -> Array:
    """Rotate `pixels` by `degrees` onto an enlarged canvas, and replicate the border."""
    size = np.array(pixels.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(tuple((size - 1) / 2), -degrees, 1)
    width, height = (math.ceil(side - 1e-6) for side in np.abs(matrix[:, :2]) @ size)
    check_pixel_count(height, width)
    matrix[:, 2] += ((width, height) - size) / 2
    return cv2.warpAffine(
        pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
