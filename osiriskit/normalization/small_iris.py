"""Extract the texture of an iris that is only a few pixels wide.

A pixel on the edge of the pupil, the limbus or a lid has far more contrast than the texture, and
interpolation would spread it over half the strip. So shading is fitted to the original pixels, with
less weight near an edge, and only the residual is interpolated.
"""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Contour, Segmentation
from osiriskit.normalization.illumination import GRAY_LEVELS_PER_DEVIATION, MIN_TEXTURE_DEVIATION
from osiriskit.normalization.rubber_sheet import unwrap_iris
from osiriskit.quality.texture import estimate_robust_deviation

SMALL_IRIS_RADIUS_PIXELS = 22
# The variance that an edge adds to a pixel, relative to that of an interior pixel.
_PUPIL_EDGE_VARIANCE = 12.0
_LIMBUS_EDGE_VARIANCE = 4.0
_LID_EDGE_VARIANCE = 10.0
_OUTLIER_DEVIATIONS = 4.0
# The centers of the shading model's radial basis functions, and its prior variances.
_RING_CENTERS = np.linspace(0, 1, 6)
_PATCH_CENTERS = np.linspace(-1, 1, 5)
_RING_PRIOR_VARIANCE = 10.0
_SLOPE_PRIOR_VARIANCE = 10.0
_PATCH_PRIOR_VARIANCE = 0.6
_UPSCALE_FACTOR = 4
_INTERPOLATION_SIGMA_PX = 0.5
# Compensates for the attenuation by the Gaussian and by the weights.
_TEXTURE_GAIN = 1.8 * GRAY_LEVELS_PER_DEVIATION * _UPSCALE_FACTOR**2
_MIN_PIXEL_WEIGHT = 0.3
_MIN_PIXEL_COUNT = 12


def extract_small_iris_texture(
    image: Array, segmentation: Segmentation, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Return a strip of uint8 texture centered on 128, and the mask of its reliable pixels."""
    x, y, radius = segmentation.iris.circle
    left, top = (max(int(center - 1.2 * radius) - 2, 0) for center in (x, y))
    box = np.s_[top : max(int(y + 1.2 * radius) + 3, 0), left : max(int(x + 1.2 * radius) + 3, 0)]
    pixels, visible_mask = image[box], segmentation.mask[box]
    pupil, iris = (c.moved(-left, -top) for c in (segmentation.pupil, segmentation.iris))
    pupil_distance, limbus_distance = (
        _compute_signed_distance(pupil, pixels.shape),
        -_compute_signed_distance(iris, pixels.shape),
    )
    annulus = (pupil_distance > 0) & (limbus_distance > 0)
    iris_mask = visible_mask & annulus
    empty_result = np.full(shape, 128, np.uint8), np.zeros(shape, bool)
    if np.count_nonzero(iris_mask) < _MIN_PIXEL_COUNT:
        return empty_result

    variances = 1 + _LID_EDGE_VARIANCE * cv2.blur(
        (annulus & ~visible_mask).astype(np.float32), (3, 3)
    )
    variances = (
        variances
        + _PUPIL_EDGE_VARIANCE * np.exp(-2 * pupil_distance**2)
        + _LIMBUS_EDGE_VARIANCE * np.exp(-2 * limbus_distance**2)
    )
    positions = (np.argwhere(iris_mask) - iris.circle[1::-1]) / radius
    design_matrix = _build_shading_basis(
        (pupil_distance / (pupil_distance + limbus_distance + 1e-9))[iris_mask], positions
    )
    texture, weights = np.zeros((2, *pixels.shape), np.float32)
    texture[iris_mask], weights[iris_mask] = _compute_ridge_residuals(
        np.log(pixels[iris_mask] + 10.0), design_matrix, variances[iris_mask]
    )
    if (
        deviation := estimate_robust_deviation(texture, weights > _MIN_PIXEL_WEIGHT)
    ) < MIN_TEXTURE_DEVIATION:
        return empty_result

    upscaled = np.zeros(np.multiply(pixels.shape, _UPSCALE_FACTOR), np.float32)
    upscaled[::_UPSCALE_FACTOR, ::_UPSCALE_FACTOR] = texture * weights / deviation
    upscaled = (
        cv2.GaussianBlur(upscaled, (0, 0), _INTERPOLATION_SIGMA_PX * _UPSCALE_FACTOR)
        * _TEXTURE_GAIN
    )
    scaling = np.array([[_UPSCALE_FACTOR, 0, 0], [0, _UPSCALE_FACTOR, 0]], float)
    reliable_mask = cv2.warpAffine(weights, scaling, upscaled.shape[::-1]) > _MIN_PIXEL_WEIGHT
    pupil, iris = (Contour(c.points * _UPSCALE_FACTOR, c.angles) for c in (pupil, iris))
    enlarged = Segmentation(pupil, iris, reliable_mask)
    texture_image = np.clip(np.rint(128 + upscaled), 0, 255).astype(np.uint8)
    strip, mask = unwrap_iris(texture_image, enlarged, shape, elastic=True)
    return np.rint(strip).astype(np.uint8), mask


def _compute_signed_distance(contour: Contour, shape: tuple[int, ...]) -> Array:
    """Return each pixel's radial distance from `contour`, positive outside it."""
    x, y, _ = contour.circle
    rows, columns = np.indices(shape)
    radii = np.hypot(*(contour.points - [x, y]).T)
    border = np.interp(np.arctan2(y - rows, columns - x), contour.angles, radii, period=2 * np.pi)
    return np.asarray(np.hypot(columns - x, rows - y) - border)


def _build_shading_basis(radial_positions: Array, positions: Array) -> Array:
    """Return the design matrix: radial, polynomial and local terms, scaled by their priors."""
    rings = np.exp(-np.square((radial_positions[:, None] - _RING_CENTERS) / 0.22))
    y_basis, x_basis = np.exp(-np.square((positions.T[..., None] - _PATCH_CENTERS) / 0.42))
    patches = (y_basis[:, :, None] * x_basis[:, None]).reshape(len(radial_positions), -1)
    slopes = np.column_stack(
        [np.ones(len(radial_positions)), positions, positions**2 / 2, positions.prod(axis=1)]
    )
    return np.hstack(
        [
            rings * _RING_PRIOR_VARIANCE**0.5,
            slopes * _SLOPE_PRIOR_VARIANCE**0.5,
            patches * _PATCH_PRIOR_VARIANCE**0.5,
        ]
    )


def _compute_ridge_residuals(
    log_intensities: Array, design_matrix: Array, variances: Array
) -> tuple[Array, Array]:
    """Return the residuals of a robust ridge regression, and each pixel's weight in it."""
    log_intensities, weights = log_intensities - np.median(log_intensities), 1 / variances
    for _ in range(2):
        weighted = design_matrix.T * weights
        coefficients = np.linalg.solve(
            weighted @ design_matrix + np.eye(len(weighted)), weighted @ log_intensities
        )
        residuals = log_intensities - design_matrix @ coefficients
        excess = (
            np.abs(residuals) / (1.48 * np.median(np.abs(residuals)) + 1e-6) - _OUTLIER_DEVIATIONS
        )
        weights = 1 / (variances + np.square(np.maximum(excess, 0)) / 2)
    return residuals, weights
