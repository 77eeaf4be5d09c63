"""Convert arrays of any bit depth and channel count to the 8-bit grayscale that stages expect."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits

PIXEL_LIMIT_MESSAGE = f"larger than the limit of {limits.MAX_IMAGE_PIXELS // 10**6} megapixels"
_SUPPORTED_ARRAYS = "HxW, or HxWxC with 1 to 4 channels, as uint8, uint16 or floats from 0 to 1"
_ORDER_SAMPLE_STEP_PIXELS = 5
_MAX_HOT_PIXEL_FRACTION = 0.005  # enough for a stuck row or column


def to_gray(image: Array, *, luminance: bool = False, is_rgb: bool = False) -> Array:
    """Convert an array to contiguous uint8 `(height, width)`: its red channel, or its `luminance`.

    Unless `is_rgb`, the order of the channels is inferred, so RGB and BGR give the same result.
    """
    image = np.asarray(image)
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)) or not image.size:
        raise InvalidInputError(f"`image` must be {_SUPPORTED_ARRAYS}; got shape {image.shape}")
    check_pixel_count(*image.shape[:2])
    if image.ndim == 2:
        return to_uint8(image)
    has_color = image.shape[2] >= 3
    is_bgr = has_color and not is_rgb and _is_bgr(image)
    if has_color and luminance:
        return cv2.cvtColor(
            to_uint8(image[..., :3]), cv2.COLOR_BGR2GRAY if is_bgr else cv2.COLOR_RGB2GRAY
        )
    red_index = 2 if is_bgr else 0
    if image.dtype == np.uint8 and image.flags.c_contiguous:
        # several times faster, which matters for video
        return cv2.extractChannel(image, red_index)
    return to_uint8(image[..., red_index])


def _is_bgr(image: Array) -> bool:
    """Return whether `image` is in BGR order. Skin and melanin reflect more red than blue."""
    sample = image[::_ORDER_SAMPLE_STEP_PIXELS, ::_ORDER_SAMPLE_STEP_PIXELS]
    return image.dtype.kind in "uif" and bool(sample[..., 2].mean() > sample[..., 0].mean())


def check_pixel_count(height: int, width: int) -> None:
    """Raise if `height` * `width` exceeds `MAX_IMAGE_PIXELS`."""
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise InvalidInputError(f"the image size {width}x{height} is {PIXEL_LIMIT_MESSAGE}")


def to_uint8(pixels: Array) -> Array:
    """Scale `pixels` to a contiguous uint8 array."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    dtype_kind = pixels.dtype.kind
    if dtype_kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        return np.ascontiguousarray(np.rint(pixels * 255), np.uint8)
    if dtype_kind in "iu" and pixels.min() >= 0 and int(pixels.max()) < 2**16:
        scaled_pixels = pixels.astype(np.uint16) >> (infer_bit_depth(pixels) - 8)
        return np.ascontiguousarray(np.minimum(scaled_pixels, 255), np.uint8)
    raise InvalidInputError(
        f"`image` must be {_SUPPORTED_ARRAYS}; got {pixels.dtype} outside those types or ranges"
    )


def infer_bit_depth(pixels: Array) -> int:
    """Return the significant bit count of 16-bit `pixels`: 8, 10, 12, 14 or 16.

    Hot pixels are ignored. They are rare and, unlike specular reflections, separated from the other
    values by a gap.
    """
    for bit_depth in 8, 10, 12, 14:
        is_out_of_range = pixels >= 2**bit_depth
        is_outlier_count_low = (
            np.count_nonzero(is_out_of_range) <= _MAX_HOT_PIXEL_FRACTION * pixels.size
        )
        if is_outlier_count_low and not (pixels[is_out_of_range] < 2 ** (bit_depth + 1)).any():
            return bit_depth
    return 16
