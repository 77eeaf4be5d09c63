"""Strip to template: correlate each kernel with the sampled rows and keep the signs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal
from osiriskit._compute.compiler.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_vector,
    multiply_add,
    store_vector,
)
from osiriskit.arrays import Array
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.encoder import get_sampled_rows
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import BankId, ColumnPadding, RowPadding, Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError
from osiriskit.normalization.strip import Strip

_BLOCK_COLUMNS = 4 * VECTOR_WIDTH
_MID_GRAY = 128


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encode strips with a kernel bank: a bit is 1 where a kernel's response is above zero.

    Parameters
    ----------
    bank : KernelBank
        The default is OSIRIS's.
    points : Points
        Where templates are compared, and the shape of the strips. The default is OSIRIS's.
    row_padding : {"repeat", "wrap"}
        Beyond the strip, the edge rows repeat as in OSIRIS, or the rows wrap as in Boyd et al.
    column_padding : {"wrap", "osiris"}
        Columns wrap. OSIRIS wraps one too few where the widest kernel has an even width, which
        changes some bits of column 0; `osiris` does the same.

    Examples
    --------
    >>> image = np.random.default_rng(0).integers(0, 256, (64, 512), np.uint8)
    >>> Encoder().encode(Strip(image, image > 0)).code.shape
    (6, 8, 512)
    """

    bank: KernelBank = field(default_factory=KernelBank.load)
    points: Points = field(default_factory=Points.load)
    row_padding: RowPadding = "repeat"
    column_padding: ColumnPadding = "wrap"
    _schemes: dict[str, Scheme] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name, options in ("row_padding", RowPadding), ("column_padding", ColumnPadding):
            if (padding := getattr(self, name)) not in get_args(options):
                expected = " or ".join(get_args(options))
                raise InvalidInputError(f"`{name}` must be {expected}, got {padding!r}")

    def scheme(self, normalizer: str) -> Scheme:
        """Return the `Scheme` of the templates made from strips of the `normalizer` id."""
        if normalizer not in self._schemes:
            column_padding: ColumnPadding = "osiris" if self._has_osiris_wrap_error else "wrap"
            encoder_id = str(BankId(self.bank.digest, self.row_padding, column_padding))
            self._schemes[normalizer] = Scheme(normalizer, encoder_id, len(self.bank), self.points)
        return self._schemes[normalizer]

    def encode(self, strip: Strip) -> Template:
        """Return the `Template` of `strip`, which must have the shape of the points."""
        rows = get_sampled_rows(strip, self.points)
        code = self.responses(strip.image, rows) > 0
        scheme = self.scheme(strip.normalizer)
        return Template.from_bits(scheme, code, strip.mask[rows], strip.metadata)

    def code_image(self, image: Array) -> Array:
        """Make OSIRIS's `_code.bmp` of a strip's `image`: each kernel's bits, stacked."""
        return (self.responses(image) > 0).reshape(-1, image.shape[1]) * np.uint8(255)

    def responses(self, image: Array, rows: Array | None = None) -> Array:
        """Correlate each kernel with a strip.

        Parameters
        ----------
        image : ndarray of uint8, shape (height, columns)
        rows : ndarray of int, optional
            The indices of the rows to compute. The default is all.

        Returns
        -------
        ndarray of float32, shape (kernels, rows, columns)
            The signs are exact.
        """
        height, width = image.shape
        rows = np.arange(height) if rows is None else rows
        (row_margin, column_margin), padded_width = (
            self._margins,
            -(-width // _BLOCK_COLUMNS) * _BLOCK_COLUMNS,
        )
        padded = cv2.copyMakeBorder(
            image, 0, 0, column_margin, padded_width - width + column_margin, cv2.BORDER_WRAP
        )
        if self._has_osiris_wrap_error:
            padded[:, 0] = padded[:, 1]
        border = cv2.BORDER_WRAP if self.row_padding == "wrap" else cv2.BORDER_REPLICATE
        padded = cv2.copyMakeBorder(padded, row_margin, row_margin, 0, 0, border)
        centered: Array = np.subtract(padded, _MID_GRAY, dtype=np.float32)
        if self._row_weights is not None:
            centered = cv2.filter2D(centered, -1, self._row_weights)
        responses = np.empty((len(self.bank), len(rows), padded_width), np.float32)
        _correlate_kernels(
            centered, rows + row_margin, column_margin, *self._packed_kernels, responses
        )
        return responses[..., :width]

    @cached_property
    def _has_osiris_wrap_error(self) -> bool:
        max_width = max(kernel.shape[1] for kernel in self.bank.kernels)
        return self.column_padding == "osiris" and max_width % 2 == 0

    @cached_property
    def _margins(self) -> list[int]:
        return (np.max([kernel.shape for kernel in self.bank.kernels], axis=0) // 2).tolist()

    @cached_property
    def _row_weights(self) -> Array | None:
        """The column vector that all kernels share if they are separable, as in the stock bank.

        The rows are then summed once for all kernels. It is None unless that sum is exact in
        float32.
        """
        first_kernel = self.bank.kernels[0]
        middle_row = first_kernel[len(first_kernel) // 2]
        if not middle_row.any() or any(
            _compute_error_bounds(kernel)[1] for kernel in self.bank.kernels
        ):
            return None
        weights = (first_kernel @ middle_row / (middle_row @ middle_row))[:, None]
        are_separable = (np.array_equal(k, weights * k[len(k) // 2]) for k in self.bank.kernels)
        # OpenCV applies a long filter by FFT, which is not exact.
        is_short = len(weights) < 32 and np.abs(weights).sum() < 32
        return weights if is_short and all(are_separable) and not (weights * 16 % 1).any() else None

    @cached_property
    def _packed_kernels(self) -> tuple[Array, Array, Array, Array]:
        kernels = self.bank.kernels
        bounds = np.array([_compute_error_bounds(kernel) for kernel in kernels])
        if self._row_weights is not None:
            kernels = [kernel[None, len(kernel) // 2] for kernel in kernels]
        values = np.concatenate([kernel.ravel() for kernel in kernels])
        return np.array([k.shape for k in kernels]), values, values.astype(np.float32), bounds


def _compute_error_bounds(kernel: Array) -> tuple[float, float, float]:
    """Return the response to mid gray, the float32 error bound, and the tolerance for zero."""
    max_response = 2 * _MID_GRAY * np.abs(kernel).sum()
    is_exact = max_response < 2**20 and not (kernel * 16 % 1).any()  # True for the stock bank.
    # Rows are summed separately, so the error accumulates over rows + columns additions.
    error_bound = 0.0 if is_exact else max_response * (sum(kernel.shape) + 3) * 2.0**-24
    return _MID_GRAY * kernel.sum(), error_bound, max_response * 2.0**-44


@jit
def _correlate_kernels(
    image: Array,
    rows: Array,
    margin: int,
    shapes: Array,
    values: Array,
    values32: Array,
    bounds: Array,
    responses: Array,
) -> None:
    stride, padded_width = image.shape[1], responses.shape[2]
    zero = broadcast_scalar(np.float32(0))
    for index in range(len(rows)):
        start = 0
        for kernel in range(len(shapes)):
            height, width = shapes[kernel, 0], shapes[kernel, 1]
            top, left = rows[index] - height // 2, margin - width // 2
            offset, error_bound, zero_tolerance = (
                bounds[kernel, 0],
                bounds[kernel, 1],
                bounds[kernel, 2],
            )
            for column in range(0, padded_width, _BLOCK_COLUMNS):
                t0 = t1 = t2 = t3 = broadcast_scalar(np.float32(offset))
                for i in range(height):
                    s0 = s1 = s2 = s3 = zero
                    position = (top + i) * stride + left + column
                    for j in range(width):
                        weight = values32[np.uint64(start + i * width + j)]
                        s0 = multiply_add(load_vector(image, position + j), weight, s0)
                        s1 = multiply_add(
                            load_vector(image, position + j + VECTOR_WIDTH), weight, s1
                        )
                        s2 = multiply_add(
                            load_vector(image, position + j + 2 * VECTOR_WIDTH), weight, s2
                        )
                        s3 = multiply_add(
                            load_vector(image, position + j + 3 * VECTOR_WIDTH), weight, s3
                        )
                    t0, t1, t2, t3 = t0 + s0, t1 + s1, t2 + s2, t3 + s3
                position = (kernel * len(rows) + index) * padded_width + column
                store_vector(responses, position, t0)
                store_vector(responses, position + VECTOR_WIDTH, t1)
                store_vector(responses, position + 2 * VECTOR_WIDTH, t2)
                store_vector(responses, position + 3 * VECTOR_WIDTH, t3)
            if error_bound:
                for column in range(padded_width):
                    if abs(responses[kernel, index, column]) <= error_bound:
                        total = offset + _correlate_in_float64(
                            image, top, left + column, values, start, height, width
                        )
                        responses[kernel, index, column] = (
                            total if abs(total) > zero_tolerance else 0.0
                        )
            start += height * width


@jit_internal
def _correlate_in_float64(
    image: Array, top: int, left: int, values: Array, start: int, height: int, width: int
) -> float:
    total = 0.0
    for i in range(height):
        row_sum = 0.0
        for j in range(width):
            row_sum += (
                image[np.uint64(top + i), np.uint64(left + j)]
                * values[np.uint64(start + i * width + j)]
            )
        total += row_sum
    return total
