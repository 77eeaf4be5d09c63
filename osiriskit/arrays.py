"""The array type of the annotations, and cache-aligned allocation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def allocate_aligned_zeros(count: int, dtype: type[np.generic]) -> Array:
    """Return zeros aligned to a 64-byte cache line. Unaligned vector loads take twice as long."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype)
