"""A template's autocorrelation, which reveals regular patterns and its degrees of freedom."""

from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.matching.alignment import ALIGNMENT_COLUMN_COUNT, pack_sector_words

_SAMPLING_STEP_COLUMNS = 2
# The smallest rotation at which an iris is uncorrelated with itself.
_MIN_NULL_SHIFT_SAMPLES = 32 // _SAMPLING_STEP_COLUMNS


class SymmetryStatistics(NamedTuple):
    """The symmetry and the information content of one template.

    `mirror_symmetry` is the agreement with the mirror image at the best axis, divided by that at
    the median axis. `rotational_symmetry` is the largest autocorrelation at a large shift.
    `degrees_of_freedom` is estimated for the unmasked part of one row of one plane.
    """

    mirror_symmetry: float
    rotational_symmetry: float
    degrees_of_freedom: float


def measure_symmetry(planes: Array, strip_width: int) -> SymmetryStatistics:
    """Measure one template's `planes`, which come from a strip of `strip_width` columns.

    Bands, blinds, streaks and eyelids cross the eye in straight lines, so each has mirror symmetry
    about some diameter, whatever its phase and the pupil's size. A wheel has rotational symmetry.
    An iris has neither.
    """
    bits = np.unpackbits(
        pack_sector_words(planes, strip_width).view(np.uint8), -1, ALIGNMENT_COLUMN_COUNT, "little"
    )
    code, mask = (
        bits[:-1, :, ::_SAMPLING_STEP_COLUMNS].astype(np.float32),
        bits[-1, :, ::_SAMPLING_STEP_COLUMNS].astype(np.float32),
    )
    code -= (code * mask).sum(axis=2, keepdims=True) / (mask.sum(axis=1, keepdims=True) + 1e-6)
    spectra = np.fft.rfft(code * mask).transpose(2, 0, 1)
    autocorrelation = np.fft.irfft((spectra * spectra.conj()).real.sum(axis=(1, 2)))
    if autocorrelation[0] < 1:
        return SymmetryStatistics(0.0, 0.0, 0.0)
    autocorrelation, effective_column_count = (
        autocorrelation / autocorrelation[0],
        4 * autocorrelation[0] / (len(code) * len(mask)),
    )

    # Convolution pairs each column with its mirror image, about every axis at once. Mirroring may
    # map one kernel to another, or to its negative, so all pairs of kernels are included.
    mirror_correlation = np.fft.irfft(spectra @ spectra.transpose(0, 2, 1), axis=0)
    overlap = np.fft.irfft(np.square(np.fft.rfft(mask)).sum(axis=0))
    mirror_correlation -= overlap[:, None, None] * (
        mirror_correlation.sum(axis=0) / (overlap.sum() + 1)
    )
    power = np.square(mirror_correlation).sum(axis=(1, 2)) / (overlap + 0.05 * mask.size)
    return SymmetryStatistics(
        mirror_symmetry=float(np.sqrt(power.max() / (np.median(power) + 0.05))),
        rotational_symmetry=float(
            autocorrelation[_MIN_NULL_SHIFT_SAMPLES : 1 - _MIN_NULL_SHIFT_SAMPLES].max()
        ),
        degrees_of_freedom=float(effective_column_count / np.square(autocorrelation).sum()),
    )
