"""Remove banding, moire, blinds and column noise from the iris, by adaptive notch filtering.

The spectrum of iris texture is smooth and nearly isotropic. A pattern is a peak in it, in image
coordinates, so it is removed before the iris is unwrapped.
"""

from functools import cache

import cv2
import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.quality.patch import IrisPatch
from osiriskit.quality.texture import make_masked_box_filter

_MIN_CYCLES_PER_IRIS = 3.5  # lids and shading dominate the lower frequencies
# The power ratio is the power over the geometric mean at the same radial frequency.
_MIN_DETECTION_POWER_RATIO = 11.0
_MAX_RESIDUAL_POWER_RATIO = 2.2
_MIN_SHARP_CONTRAST_RATIO = 0.25  # fine contrast over total contrast
_FILTER_PASS_COUNT = 4  # the mask spreads each peak, so one pass removes only a part of it
_OUTLIER_MEAN_DEVIATIONS = 2.0  # lashes and glints are clipped at this level
_GLINT_MARGIN_GRAY_LEVELS = 10  # a pupil pixel this near the iris's level is a reflection


def find_pattern(patch: IrisPatch) -> Array | None:
    """Return the periodic component of `patch`, or None if it has none."""
    # A pattern is clearest on the pupil, so include that, offset to the iris's level.
    iris_level = cv2.mean(patch.intensities, patch.iris_mask)[0]
    glints: Array = cv2.dilate(
        (patch.intensities > iris_level - _GLINT_MARGIN_GRAY_LEVELS).view(np.uint8),
        np.ones((5, 5), np.uint8),
    )
    pupil: Array = patch.compute_pupil_mask(0.8 * patch.pupil_circle.radius) & ~glints
    intensities = (
        patch.intensities + np.float32(iris_level - cv2.mean(patch.intensities, pupil)[0]) * pupil
    )
    mask: Array = patch.iris_mask | pupil
    weights, window = mask.astype(np.float32), (int(patch.iris_radius / 8) * 2 + 3,) * 2
    local_mean = make_masked_box_filter(weights, window)
    unpadded, padded = (
        np.s_[: len(mask), : mask.shape[1]],
        np.zeros((patch.fft_size,) * 2, np.float32),
    )
    pattern = None
    for _ in range(_FILTER_PASS_COUNT):
        residual = intensities if pattern is None else intensities - pattern
        detail = (residual - local_mean(residual)) * weights
        limit = _OUTLIER_MEAN_DEVIATIONS * cv2.mean(np.abs(detail), mask)[0]
        np.clip(detail, -limit, limit, out=padded[unpadded])
        spectrum = cv2.dft(padded, flags=cv2.DFT_COMPLEX_OUTPUT)[: patch.fft_size // 2 + 1]
        power_ratio = _compute_power_ratio(
            spectrum, _MIN_CYCLES_PER_IRIS * patch.fft_size / (2 * patch.iris_radius)
        )
        if (
            pattern is None
            and power_ratio.max() < _MIN_DETECTION_POWER_RATIO
            and not _is_blurred(patch, detail)
        ):
            break
        peak_image = _reconstruct_peaks(spectrum, power_ratio)[unpadded]
        pattern = peak_image if pattern is None else pattern + peak_image
    return pattern


def subtract_pattern(image: Array, patch: IrisPatch, pattern: Array) -> Array:
    """Return a float32 copy of `image` minus the `pattern` of its `patch`."""
    cleaned = image.astype(np.float32)
    region = cleaned[patch.box]
    region -= cv2.resize(pattern, region.shape[::-1], interpolation=cv2.INTER_CUBIC)
    np.clip(region, 0, 255, out=region)
    return cleaned


def _is_blurred(patch: IrisPatch, detail: Array) -> bool:
    """Return whether `patch` is so blurred that an undetected pattern could dominate its bits."""
    fine_contrast = cv2.mean(patch.fine_contrast_map, patch.iris_mask)[0]
    return fine_contrast < _MIN_SHARP_CONTRAST_RATIO * cv2.mean(np.abs(detail), patch.iris_mask)[0]


def _compute_power_ratio(spectrum: Array, min_frequency: float) -> Array:
    """Return the smoothed power over its radial geometric mean; 0 below `min_frequency`."""
    power = np.square(spectrum[..., 0]) + np.square(spectrum[..., 1]) + np.float32(1e-3)
    power = cv2.copyMakeBorder(power, 0, 0, 1, 1, cv2.BORDER_WRAP)
    power = cv2.GaussianBlur(power, (3, 3), 0)[:, 1:-1].copy()
    _divide_by_radial_mean(
        power, np.log(power), _get_radial_frequencies(power.shape[1]), min_frequency
    )
    return power


def _reconstruct_peaks(spectrum: Array, power_ratio: Array) -> Array:
    """Return the inverse transform of the peaks in the upper half of a `spectrum`."""
    peak_fraction = 1 - np.minimum(_MAX_RESIDUAL_POWER_RATIO / (power_ratio + np.float32(1e-6)), 1)
    half_spectrum = spectrum.view(np.complex64)[..., 0] * peak_fraction
    peak_image: Array = np.fft.irfft2(half_spectrum, (half_spectrum.shape[1],) * 2, axes=(1, 0))
    return peak_image


@cache
def _get_radial_frequencies(fft_size: int) -> Array:
    """Return each bin's radial frequency, rounded to integer cycles."""
    cycles = np.fft.fftfreq(fft_size, 1 / fft_size)
    return np.rint(np.hypot(cycles[: fft_size // 2 + 1, None], cycles)).astype(np.uint8)


@jit
def _divide_by_radial_mean(
    power: Array, log_power: Array, radial_frequencies: Array, min_frequency: float
) -> None:
    fft_size = power.shape[1]
    sums, counts = np.zeros(fft_size, np.float32), np.zeros(fft_size, np.float32)
    for column in range(power.shape[1]):
        for row in range(power.shape[0]):
            sums[radial_frequencies[row, column]] += log_power[row, column]
            counts[radial_frequencies[row, column]] += 1
    for frequency in range(fft_size):
        sums[frequency] = (
            np.exp(-sums[frequency] / counts[frequency])
            if frequency >= min_frequency and counts[frequency]
            else 0
        )
    for row in range(power.shape[0]):
        for column in range(power.shape[1]):
            power[row, column] *= sums[radial_frequencies[row, column]]
