"""Kernel banks, in OSIRIS's text format."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import bundled, limits
from osiriskit.io.files import FilePath, write_atomic
from osiriskit.io.text.number_stream import NumberStream

_FLOAT32_SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True, eq=False)
class KernelBank:
    """The filters that an `Encoder` correlates with a strip. Each gives one plane of bits.

    Parameters
    ----------
    kernels : sequence of ndarray, each of shape (rows, columns)
        Real values, of any sizes. They are kept as float64, and used as they stand. Give a complex
        kernel as two: its real and its imaginary part.
    name : str
        Set on the bundled banks.

    Examples
    --------
    >>> KernelBank([[[1, -1]], [[1], [-1]]]).kernels[1].shape
    (2, 1)
    """

    kernels: Sequence[Array]
    name: str = ""

    def __post_init__(self) -> None:
        try:
            arrays = [np.asarray(kernel) for kernel in self.kernels]
            if any(map(np.iscomplexobj, arrays)):
                raise InvalidInputError(
                    "`kernels` must be real, got complex values; pass the real and imaginary parts"
                    " as two kernels"
                )
            kernels = tuple(np.asarray(array, np.float64) + 0.0 for array in arrays)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInputError(
                f"kernels must be a sequence of 2-D numeric arrays, got {self.kernels!r:.60}"
            ) from error
        object.__setattr__(self, "kernels", kernels)
        limits.validate_integer("the number of kernels", len(kernels), limits.MAX_KERNEL_COUNT)
        for index, kernel in enumerate(kernels, 1):
            if kernel.ndim != 2 or not kernel.size or not (np.abs(kernel) < 1e9).all():
                raise InvalidInputError(
                    f"kernel {index} must be a 2-D array of finite numbers under 1e9,"
                    f" got {kernel!r:.40}"
                )
            limits.validate_integer(
                "a kernel's side length", max(kernel.shape), limits.MAX_KERNEL_SIDE_PIXELS
            )
        value_count = sum(kernel.size for kernel in kernels)
        limits.validate_integer(
            "the number of values in a bank", value_count, limits.MAX_KERNEL_VALUE_COUNT
        )

    def __len__(self) -> int:
        return len(self.kernels)

    @classmethod
    def load(
        cls, name: FilePath = "stock", *, zero_mean: bool = True, lenient: bool = False
    ) -> Self:
        """Read a bundled bank, or a file in OSIRIS's format.

        Parameters
        ----------
        name : str or path
            `stock`, `dense`, `learned` or a file.
        zero_mean : bool
            Subtract each kernel's mean, which OSIRIS does not do.
        lenient : bool
            Ignore numbers beyond the count that the file declares, as OSIRIS does.

        Examples
        --------
        >>> [kernel.shape for kernel in KernelBank.load("stock").kernels][::2]
        [(9, 15), (9, 27), (9, 51)]
        """
        path, bundled_name = bundled.locate_resource("kernels", name)
        with error_context(path):
            number_stream, kernels = NumberStream(path), []
            for index in range(
                1, number_stream.read_count("the number of kernels", limits.MAX_KERNEL_COUNT) + 1
            ):
                row_count = number_stream.read_count(
                    f"the height of kernel {index}", limits.MAX_KERNEL_SIDE_PIXELS
                )
                column_count = number_stream.read_count(
                    f"the width of kernel {index}", limits.MAX_KERNEL_SIDE_PIXELS
                )
                kernels.append(
                    number_stream.read_values(row_count * column_count, f"kernel {index}").reshape(
                        row_count, -1
                    )
                )
            number_stream.validate_end_of_file(lenient=lenient)
            bank = cls(kernels, bundled_name)
            return bank.zero_mean() if zero_mean else bank

    def save(self, path: FilePath) -> None:
        """Write the values, unchanged, to `path`, in OSIRIS's format."""
        write_atomic(path, self.to_text())

    def to_text(self) -> str:
        """Return the content of the file that `save` writes."""
        lines = [str(len(self))]
        for kernel in self.kernels:
            lines += ["", f"{kernel.shape[0]}\t{kernel.shape[1]}"]
            lines += ["\t".join(np.format_float_positional(v, trim="-") for v in r) for r in kernel]
        return "\n".join(lines) + "\n"

    def zero_mean(self) -> Self:
        """Return the bank with each kernel's mean subtracted, so that its printed values sum to
        0.
        """
        for index, kernel in enumerate(self.kernels, 1):
            if np.ptp(kernel) < 1e-12:
                raise InvalidInputError(
                    f"kernel {index} is flat: all its values are {kernel.flat[0]:g}"
                )
        return type(self)([_round_to_zero_sum(kernel) for kernel in self.kernels], self.name)

    @cached_property
    def digest(self) -> str:
        """A hash of the values, as 16 hexadecimal digits. It identifies the bank in a scheme."""
        digest = hashlib.sha256()
        for kernel in self.kernels:
            digest.update(repr(kernel.shape).encode() + kernel.astype("<f8").tobytes())
        return digest.hexdigest()[:16]


def _round_to_zero_sum(kernel: Array) -> Array:
    """Center `kernel`, and round it for printing by the largest remainder method."""
    if abs(kernel.sum()) <= 1e-12 * np.abs(kernel).sum():
        return kernel
    centered = kernel.ravel() - kernel.mean()
    scale = 10.0 ** max(0, _FLOAT32_SIGNIFICANT_DIGITS - np.ceil(np.log10(np.abs(centered).max())))
    quantized = np.floor(centered * scale)
    quantized[np.argsort(quantized - centered * scale, kind="stable")[: int(-quantized.sum())]] += 1
    rounded: Array = (quantized / scale).reshape(kernel.shape)
    return rounded
