"""The parameters that are constant across the images of one synthetic eye."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from osiriskit.arrays import Array

_TEXTURE_ROWS = 64
_TEXTURE_COLUMNS = 512


@dataclass(frozen=True, eq=False)
class Identity:
    """What all images of one synthetic eye have in common. `from_seed` makes one.

    Attributes
    ----------
    texture : ndarray of float32, shape (64, 512)
        The iris's relative brightness. Rows run from the pupil outwards, and columns by angle.
    pupil_offset : (float, float)
        From the iris's centre to the pupil's, in iris radii.
    pupil_waves : ndarray, shape (3, 2)
        The cosine and sine terms 2 to 4 of the Fourier series of the pupil's outline.
    flatness : float
        The share by which the iris's height falls short of its width.
    """

    texture: Array
    pupil_offset: tuple[float, float]
    pupil_waves: Array
    flatness: float

    @classmethod
    def from_seed(cls, *seed: int) -> Self:
        """Make a random eye. The same integers always give the same one."""
        rng = np.random.default_rng([*seed, 1])
        coefficients = rng.normal(0, [[0.014], [0.005], [0.003]], (3, 2))
        x, y = rng.normal(0, 0.03, 2)
        return cls(_generate_texture(rng), (x, y), coefficients, rng.uniform(0, 0.05))

    def pupil_outline(self, angles: Array) -> Array:
        """Return the pupil's radius at each of `angles`, as a fraction of its mean radius."""
        phases = np.arange(2, 5)[:, None] * angles
        return 1 + self.pupil_waves[:, 0] @ np.cos(phases) + self.pupil_waves[:, 1] @ np.sin(phases)


def _generate_texture(rng: np.random.Generator) -> Array:
    radial = np.linspace(0, 1, _TEXTURE_ROWS)[:, None]
    collarette = rng.uniform(0.2, 0.42) + 0.035 * generate_band_noise(rng, 1000, 14)[:1]
    inner = 1 / (1 + np.exp((radial - collarette) / 0.025))
    # Real irises carry most of their detail near the pupil.
    detail = 0.3 + 0.7 * np.exp(-(((radial - 0.2) / rng.uniform(0.3, 0.8)) ** 2))
    fibers = (
        0.6 * generate_band_noise(rng, 3, 14)
        + 0.7 * generate_band_noise(rng, 7, 38)
        + 0.5 * generate_band_noise(rng, 9, 90)
    )
    crypts = np.clip(generate_band_noise(rng, 8, 36) - rng.uniform(1.0, 2.4), 0, 0.9)
    furrows = generate_band_noise(rng, 22, 3) * np.clip(radial - 0.5, 0, 1)
    texture = rng.uniform(0.04, 0.1) * (detail * (fibers - 3.5 * crypts) + 0.9 * furrows)
    texture += rng.uniform(-0.2, 0.12) * inner + rng.uniform(-0.15, 0.15) * (radial - 0.5)
    texture -= rng.uniform(-0.03, 0.25) * np.exp(-(((radial - 1) / rng.uniform(0.08, 0.3)) ** 2))
    texture -= rng.uniform(0, 0.35) * np.exp(-radial / 0.03)
    return np.clip(1 + texture, 0.2, 2).astype(np.float32)


def generate_band_noise(
    rng: np.random.Generator, radial_cycles: float, angular_cycles: float
) -> Array:
    """Return band-limited noise of unit variance that wraps in angle, in the shape of a texture."""
    rows = np.fft.fftfreq(_TEXTURE_ROWS, 1 / _TEXTURE_ROWS)[:, None] / radial_cycles
    columns = np.fft.rfftfreq(_TEXTURE_COLUMNS, 1 / _TEXTURE_COLUMNS) / angular_cycles
    spectrum = rng.standard_normal((_TEXTURE_ROWS, _TEXTURE_COLUMNS + 2), np.float32).view(
        np.complex64
    )
    spectrum *= np.exp(-(rows**2)) * np.exp(-(columns**2))
    noise = np.fft.irfft2(spectrum)
    return noise / noise.std()


def generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], size: float) -> Array:
    """Return smooth float32 noise of about unit variance, with a feature size of `size` pixels."""
    height, width = shape
    size = max(size, 1.0)
    coarse = rng.standard_normal((int(height / size) + 2, int(width / size) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
