"""Decode image files into arrays, and encode arrays as image files."""

import io
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import limits
from osiriskit.io.files import FilePath, read_bytes, write_atomic
from osiriskit.io.images.pixels import (
    PIXEL_LIMIT_MESSAGE,
    check_pixel_count,
    infer_bit_depth,
    to_gray,
)
from osiriskit.io.records import iso_19794
from osiriskit.io.records.iso_19794 import RecordImage, correct_record_pixels

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".dib", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp"}
    | {".pgm", ".ppm", ".pnm", ".pbm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"}
)
MULTIPLE_FRAMES_HINT = (
    "but one image is required; save each frame as a separate file, or set `best` in a quality"
    " check or an enrollment"
)
_PILLOW_FORMATS = "BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP", "JPEG2000"
_TAG = ExifTags.Base
# EXIF orientation: (counter-clockwise 90° rotations, column step). A step of -1 mirrors first.
_ORIENTATION_TRANSFORMS = {
    2: (0, -1),
    3: (2, 1),
    4: (2, -1),
    5: (1, -1),
    6: (3, 1),
    7: (3, -1),
    8: (1, 1),
}
_MAX_PREVIEW_SCAN_PAGE_COUNT = 16

# `MAX_IMAGE_PIXELS` is lower than Pillow's limit, and corrupt metadata does not affect pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def read_image(path: FilePath, *, luminance: bool = False) -> Array:
    """Read an image file as 8-bit grayscale, with its orientation tag applied.

    Parameters
    ----------
    path : path
        A BMP, PNG, JPEG, JPEG 2000, TIFF, PGM or WebP file, or an ISO/IEC 19794-6 record, that
        contains one image.
    luminance : bool
        For a color image, return the luminance that OSIRIS reads. The default is the red channel,
        which best shows the texture of a dark iris.

    Returns
    -------
    ndarray of uint8, shape (height, width)

    Examples
    --------
    >>> write_image("gray.png", np.full((280, 320), 99, np.uint8))
    >>> read_image("gray.png").shape
    (280, 320)
    """
    with error_context(path):
        return decode_image(read_bytes(path, limits.MAX_IMAGE_BYTES), luminance=luminance)


def decode_image(data: bytes | RecordImage, *, luminance: bool = False) -> Array:
    """Decode the file content or record image `data`, as `read_image` does."""
    return to_gray(decode_pixels(data, luminance=luminance), luminance=luminance, is_rgb=True)


def decode_pixels(data: bytes | RecordImage, *, luminance: bool = False) -> Array:
    """Decode `data` to oriented gray `(h, w)` or RGB `(h, w, 3)` pixels of the original bit
    depth.
    """
    if isinstance(data, bytes):
        if not data.startswith(iso_19794.RECORD_SIGNATURE):
            return _decode_file(data, luminance)
        data, *extra_images = iso_19794.parse_record(data)
        if extra_images:
            raise InvalidInputError(
                f"the record contains {len(extra_images) + 1} images, but one is required"
            )
    pixels = data.decode_raw_pixels()
    pixels = _decode_file(data.data, luminance) if pixels is None else pixels
    return correct_record_pixels(pixels, data)


def read_record_images(data: bytes) -> list[RecordImage]:
    """Parse the ISO record `data`, and check the total size of its images without decoding them."""
    images = iso_19794.parse_record(data)
    may_exceed_limit = len(images) * limits.MAX_IMAGE_PIXELS > limits.MAX_RECORD_PIXELS
    if (
        may_exceed_limit
        and (pixel_count := sum(map(_read_pixel_count, images))) > limits.MAX_RECORD_PIXELS
    ):
        raise InvalidInputError(
            f"the record's images total {pixel_count / 1e6:,.0f} megapixels, more than the limit of"
            f" {limits.MAX_RECORD_PIXELS // 10**6}"
        )
    return images


def _read_pixel_count(image: RecordImage) -> int:
    """Return the pixel count of `image`.

    An embedded file's header overrides the record's fields.
    """
    if image.raw_shape:
        return image.raw_shape[0] * image.raw_shape[1]
    with (
        suppress(InvalidInputError),  # decoding the image reports it
        translate_pillow_errors(),
        Image.open(io.BytesIO(image.data), formats=_PILLOW_FORMATS) as embedded_image,
    ):
        return embedded_image.width * embedded_image.height
    return 0


def _decode_file(data: bytes, luminance: bool) -> Array:
    """Decode and validate `data` with Pillow.

    OpenCV decodes it again in two cases that Pillow does not support: color of more than 8 bits,
    and `luminance` rounded as the decoder of OSIRIS rounds it.
    """
    with (
        translate_pillow_errors(),
        Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as pil_image,
    ):
        # The additional frames of an MPO file are previews.
        if pil_image.format != "MPO" and (page_count := _count_pages(pil_image)) > 1:
            raise InvalidInputError(f"the file has {page_count:,} pages, {MULTIPLE_FRAMES_HINT}")
        tags = dict(getattr(pil_image, "tag_v2", {}))
        # Loading a TIFF rotates it and drops the tag. OpenCV applies only the TIFF tag, too.
        orientation = _read_orientation(pil_image) if pil_image.format == "TIFF" else None
        is_high_depth = _has_high_depth_color(pil_image, data)
        pixels = decode_pillow_image(pil_image)
        if not (is_high_depth or (luminance and pixels.ndim == 3)):
            return pixels
        orientation = 1 if _TAG.Orientation in tags else orientation or _read_orientation(pil_image)
    if is_high_depth:
        _check_interleaved(tags)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH if is_high_depth else cv2.IMREAD_GRAYSCALE
    opencv_pixels = cv2.imdecode(
        np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
    )
    if opencv_pixels is None and is_high_depth:
        raise InvalidInputError("this 16-bit color encoding is not supported; save it as PNG")
    return (
        pixels
        if opencv_pixels is None
        else _apply_orientation(
            opencv_pixels[..., ::-1] if is_high_depth else opencv_pixels, orientation
        )
    )


def decode_tiff_page(page: Image.Image, path: Path) -> Array:
    """Decode the current `page` of the TIFF file at `path`, as `decode_pixels` would."""
    with translate_pillow_errors():
        if not _has_high_depth_color(page, b""):
            return decode_pillow_image(page)
        check_pixel_count(page.height, page.width)
        _check_interleaved(page.getexif())
        flags, page_range = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, (page.tell(), page.tell() + 1)
        _, pages = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, None, page_range)
        return pages[0][..., ::-1]


def _check_interleaved(tags: Mapping[int, object]) -> None:
    if tags.get(_TAG.PlanarConfiguration) == 2:
        raise InvalidInputError(
            "16-bit color with PlanarConfiguration 2 is not supported; save it interleaved"
        )


def decode_pillow_image(pil_image: Image.Image) -> Array:
    """Return the oriented gray or RGB pixels of the current page of `pil_image`."""
    check_pixel_count(pil_image.height, pil_image.width)
    with translate_pillow_errors():
        is_supported_mode = pil_image.mode in ("L", "RGB", "F") or pil_image.mode.startswith("I")
        pixels = np.asarray(
            pil_image
            if is_supported_mode
            else pil_image.convert("L" if pil_image.mode in ("1", "LA") else "RGB")
        )
        # Pillow has rotated it, and inverted it if it is 8-bit
        if pil_image.format == "TIFF":
            is_white_zero = pil_image.getexif().get(_TAG.PhotometricInterpretation) == 0
            is_high_depth = pil_image.mode.startswith("I;16")
            return _invert_intensities(pixels) if is_white_zero and is_high_depth else pixels
        return _apply_orientation(pixels, _read_orientation(pil_image))


def is_preview(page: Image.Image) -> bool:
    """Return whether the TIFF `page` is flagged as a thumbnail or a pyramid level."""
    return bool(page.getexif().get(_TAG.NewSubfileType, 0) & 1)


def _count_pages(pil_image: Image.Image) -> int:
    """Return the page count of `pil_image`, without the previews of a TIFF file."""
    page_count: int = getattr(pil_image, "n_frames", 1)
    if pil_image.format == "TIFF" and 1 < page_count <= _MAX_PREVIEW_SCAN_PAGE_COUNT:
        for page_index in reversed(range(page_count)):
            pil_image.seek(page_index)
            page_count -= bool(page_index and is_preview(pil_image))
    return page_count


def _has_high_depth_color(pil_image: Image.Image, data: bytes) -> bool:
    """Return whether `pil_image` has several channels of over 8 bits, which its mode does not
    show.
    """
    if len(pil_image.getbands()) == 1:
        return False
    if pil_image.format == "JPEG2000":  # the first component's entry in the SIZ segment
        return data[data.index(b"\xff\x4f\xff\x51") + 42] & 127 >= 8
    if pil_image.format == "PPM":
        # the last argument is maxval
        decoder, _, _, arguments = vars(pil_image)["tile"][0]
        return bool(decoder != "raw" and arguments[-1] > 255)
    if pil_image.format == "TIFF":
        return bool(np.max(pil_image.getexif().get(_TAG.BitsPerSample, 8)) > 8)
    return pil_image.format == "PNG" and data[24] > 8


def _read_orientation(pil_image: Image.Image) -> int:
    """Return the EXIF or XMP orientation of `pil_image`."""
    return pil_image.getexif().get(_TAG.Orientation, 1)


def _apply_orientation(pixels: Array, orientation: int) -> Array:
    rotation_count, column_step = _ORIENTATION_TRANSFORMS.get(orientation, (0, 1))
    return np.rot90(pixels[:, ::column_step], rotation_count)


def _invert_intensities(pixels: Array) -> Array:
    white_level = 2 ** infer_bit_depth(pixels) - 1
    return white_level - np.minimum(pixels, white_level)


@contextmanager
def translate_pillow_errors() -> Iterator[None]:
    """Raise Pillow's decoding errors as `InvalidInputError`."""
    try:
        yield
    except UnidentifiedImageError:
        raise InvalidInputError(
            "not an image in a supported format (BMP, JPEG, PNG, TIFF and others)"
        ) from None
    except Image.DecompressionBombError:
        raise InvalidInputError(f"the image is {PIXEL_LIMIT_MESSAGE}") from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        TypeError,
        EOFError,
        LookupError,
        struct.error,
    ) as error:
        raise InvalidInputError(f"the image is truncated or corrupt ({error})") from error


def encode_image(image: Array, suffix: str) -> bytes:
    """Encode the boolean, gray or RGB `image` in the file format of `suffix`."""
    image = image * np.uint8(255) if image.dtype == bool else image
    if suffix.lower() not in IMAGE_SUFFIXES or not cv2.haveImageWriter(suffix):
        raise InvalidInputError(
            f"unsupported image suffix '{suffix}'; use .png, .bmp, .jpg or .tif"
        )
    pixels = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    try:
        return cv2.imencode(suffix, pixels)[1].tobytes()
    except cv2.error:
        raise InvalidInputError(
            f"cannot encode a {image.dtype} image of shape {image.shape} as '{suffix}'; use .png"
        ) from None


def write_image(path: FilePath, image: Array) -> None:
    """Write `image` atomically to `path`, in the format of its suffix."""
    with error_context(path):
        write_atomic(path, encode_image(image, Path(path).suffix))
