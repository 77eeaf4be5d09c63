"""Kernel banks from formulas."""

from collections.abc import Sequence

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.bank import KernelBank


def make_stock_bank() -> KernelBank:
    """Return OSIRIS's six box approximations of Gabor kernels."""
    row_weights = np.repeat([0.5, 1, 0.5], 3)
    kernels = []
    for lobe_width in 5, 9, 17:
        lobe = np.full(lobe_width, 0.5)
        even_profile = np.concatenate([-lobe, 2 * lobe, -lobe])
        odd_profile = np.concatenate(
            [lobe, np.sign(np.arange(lobe_width) - lobe_width // 2), -lobe]
        )
        kernels += [np.outer(row_weights, even_profile), np.outer(row_weights, odd_profile)]
    return KernelBank(kernels)


def make_gabor_pair(
    shape: tuple[int, int],
    wavelength: float,
    sigma: tuple[float, float] | None = None,
    angle: float = 0.0,
) -> tuple[Array, Array]:
    """Return the even and the odd Gabor kernel.

    `sigma` is the envelope's deviation in rows and columns, by default a fifth of `shape`.
    The wave runs along the strip's rows, or `angle` degrees from them.
    """
    sigma = sigma or (shape[0] / 5, shape[1] / 5)
    y, x = np.indices(shape) - np.array(shape)[:, None, None] // 2
    envelope = np.exp(-0.5 * ((y / sigma[0]) ** 2 + (x / sigma[1]) ** 2))
    phase = 2 * np.pi / wavelength * (x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle)))
    wave = np.exp(1j * phase)
    # Subtracting the mean inside the envelope keeps the kernel's edges at zero.
    kernel = envelope * (wave - np.average(wave, weights=envelope))
    return kernel.real.round(6), kernel.imag.round(6)


def make_dense_bank() -> KernelBank:
    """Return even and odd Gabor kernels at two scales, along both diagonals.

    Lids and shading are horizontal in a strip and lashes are vertical, so diagonal kernels respond
    mainly to iris texture.
    """
    kernels: list[Array] = []
    for shape, wavelength, sigma, angle in (
        ((11, 17), 9, (2.4, 3.5), 40),
        ((17, 31), 18, (3.5, 7), 55),
    ):
        for sign in 1, -1:
            kernels += make_gabor_pair(shape, wavelength, sigma, sign * angle)
    return KernelBank(kernels).zero_mean()


def gabor_bank(shapes: Sequence[tuple[int, int]], cycles: float = 1.5) -> KernelBank:
    """Make a zero-mean bank with an even and an odd Gabor kernel of each shape.

    Parameters
    ----------
    shapes : sequence of (int, int)
        The rows and columns of each pair, in strip pixels.
    cycles : float
        How many waves fit across a kernel's width.

    Returns
    -------
    KernelBank

    Examples
    --------
    >>> len(gabor_bank([(9, 15), (9, 27)]))
    4
    """
    pairs = [make_gabor_pair(shape, shape[1] / cycles) for shape in shapes]
    return KernelBank([kernel for pair in pairs for kernel in pair]).zero_mean()
