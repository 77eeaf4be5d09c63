"""Input size limits. docs/formats.md lists them for users."""

import math
from numbers import Real

from osiriskit.errors import InvalidInputError

MAX_IMAGE_PIXELS = 64_000_000
MAX_IMAGE_BYTES = 512 * 2**20
MAX_RECORD_IMAGE_COUNT = 1000
MAX_RECORD_PIXELS = 320_000_000  # summed over a record's images
MAX_BEST_FRAME_COUNT = 10_000
MAX_KERNEL_COUNT = 64
MAX_KERNEL_SIDE_PIXELS = 255
MAX_KERNEL_VALUE_COUNT = 500_000
MAX_SAMPLING_POINT_COUNT = 131_072
MAX_CONTOUR_POINT_COUNT = 65_536
MAX_STRIP_ROWS = 512
MAX_STRIP_COLUMNS = 4096
MAX_CODE_BITS = 2**20
MAX_SUBJECT_CHARACTERS = 1000
MAX_CANDIDATE_COUNT = 10_000
MAX_EMBEDDING_LENGTH = 65_536
MAX_SETTINGS_BYTES = 16 * 2**20  # banks, points, contours, profiles, process.ini, small networks
MAX_TEMPLATE_BYTES = 32 * 2**20  # the largest bank on the largest strip produces 17 MB
MAX_MODEL_BYTES = 2 * 2**30
MAX_TABLE_BYTES = 2 * 2**30  # manifests, pair lists and score files


def validate_integer(name: str, value: object, maximum: int, minimum: int = 1) -> int:
    """Return `value` as an int, or raise unless it is an integer in [`minimum`, `maximum`]."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidInputError(f"{name} must be an integer, got {value!r:.40}")
    float_value = math.inf if isinstance(value, int) and abs(value) > 1e300 else float(value)
    if not minimum <= float_value <= maximum or float_value % 1:
        raise InvalidInputError(
            f"{name} must be an integer from {minimum} to {maximum:,}, got {float_value:.10g}"
        )
    return int(float_value)


def check_byte_count(byte_count: int, max_byte_count: int) -> None:
    """Raise if `byte_count` exceeds `max_byte_count`."""
    if byte_count > max_byte_count:
        raise InvalidInputError(
            f"the input is larger than the limit of {max_byte_count // 2**20:,} MB"
            f" (at least {byte_count:,} bytes)"
        )


def check_strip_shape(row_count: float, column_count: float) -> tuple[int, int]:
    """Return `row_count` and `column_count` as ints, or raise if either exceeds its limit."""
    return (
        validate_integer("the strip height", row_count, MAX_STRIP_ROWS),
        validate_integer("the strip width", column_count, MAX_STRIP_COLUMNS),
    )
