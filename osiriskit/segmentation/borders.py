"""Fit smooth contours to the radii that were measured along rays."""

import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit.arrays import Array
from osiriskit.geometry import DEFAULT_CONTOUR_POINT_COUNT, Circle, Contour, compute_unit_directions
from osiriskit.segmentation.network import EYE_OPENING_CHANNEL, IRIS_CHANNEL, PUPIL_CHANNEL
from osiriskit.segmentation.rays import (
    find_edges,
    trace_outline,
)
from osiriskit.segmentation.views import View

_ROUNDING_STEPS_PER_PX = 16
# Ellipticity is half the difference of the semi-axes, over the radius.
_MAX_FRONTAL_ELLIPTICITY = 0.04
_MIN_OFF_AXIS_ELLIPTICITY = 0.06
_ANGLES, _UNIT_VECTORS = compute_unit_directions(DEFAULT_CONTOUR_POINT_COUNT)
_SECOND_HARMONIC = np.exp(2j * _ANGLES)
# The terms model a radius, a center offset and an ellipse. Higher ones would fit lashes and lids.
_FOURIER_BASIS = np.array(
    [
        np.ones(DEFAULT_CONTOUR_POINT_COUNT),
        *(f(k * _ANGLES) for k in (1, 2) for f in (np.cos, np.sin)),
    ]
)


def fit_iris_border(maps: Array, view: View, iris: Circle) -> Contour:
    """Fit the limbus to the network's map. Its edge is too blurred for a search along rays."""
    radii, visibility = _measure_radii(maps, IRIS_CHANNEL, view, iris)
    return _fit_contour(iris, radii, 0.3 + visibility, 0.03 * iris.radius, regularization=10.0)


def fit_pupil_border(image: Array, maps: Array, view: View, pupil: Circle, iris: Circle) -> Contour:
    """Fit the pupil's border to the strongest visible edges near the network's outline."""
    radii, visibility = _measure_radii(maps, PUPIL_CHANNEL, view, pupil)
    edge_radii, strength = find_edges(
        to_readonly(image), pupil.x, pupil.y, _UNIT_VECTORS, radii, 0.01 * iris.radius, 5, 2
    )
    strength *= visibility * visibility
    weights = _blend_edge_radii(radii, edge_radii, strength, np.sort(strength)[3 * len(radii) // 4])
    return _fit_contour(pupil, radii, weights, 0.015 * iris.radius, regularization=20.0)


def correct_gaze_angles(pupil: Contour, iris: Contour) -> tuple[Contour, Contour]:
    """Resample both contours at the angles that their points would have in a frontal view.

    Off-axis gaze gives both borders the same ellipticity, and compresses the texture towards the
    major axis.
    """
    pupil_ellipticity, iris_ellipticity = (
        _compute_ellipticity(np.hypot(*(border.points - border.circle[:2]).T))
        for border in (pupil, iris)
    )
    common_ellipticity = max((pupil_ellipticity * iris_ellipticity.conjugate()).real, 0) ** 0.5
    if common_ellipticity <= _MAX_FRONTAL_ELLIPTICITY:
        return pupil, iris
    ellipticity = (
        (pupil_ellipticity + iris_ellipticity)
        / 2
        * min(
            (common_ellipticity - _MAX_FRONTAL_ELLIPTICITY)
            / (_MIN_OFF_AXIS_ELLIPTICITY - _MAX_FRONTAL_ELLIPTICITY),
            1,
        )
    )
    projected_angles = _ANGLES - (ellipticity.conjugate() * _SECOND_HARMONIC).imag

    def resample_contour(contour: Contour) -> Contour:
        axes = [
            np.interp(projected_angles, _ANGLES, axis, period=2 * np.pi)
            for axis in contour.points.T
        ]
        return Contour(np.column_stack(axes), _ANGLES)

    return resample_contour(pupil), resample_contour(iris)


def _compute_ellipticity(radii: Array) -> complex:
    """Return the second harmonic of `radii` over their mean.

    Its phase is twice the major axis's angle.
    """
    mean, _, _, real, imaginary = (_FOURIER_BASIS @ radii).tolist()
    return 2 * complex(real, imaginary) / (mean + 1e-9)


def _measure_radii(
    maps: Array, map_index: int, view: View, circle_estimate: Circle
) -> tuple[Array, Array]:
    radii, logits = trace_outline(
        maps[map_index],
        maps[EYE_OPENING_CHANNEL],
        np.array(view.map_to_image),
        circle_estimate.x,
        circle_estimate.y,
        _UNIT_VECTORS,
    )
    return radii, 0.5 + 0.5 * np.tanh(logits / 2)


def _fit_contour(
    circle_estimate: Circle, radii: Array, weights: Array, tolerance: float, regularization: float
) -> Contour:
    if abs(_compute_ellipticity(radii)) > _MIN_OFF_AXIS_ELLIPTICITY:
        tolerance, regularization = 2 * tolerance, regularization / 20
    coefficients = _fit_robust_least_squares(
        _FOURIER_BASIS, radii, weights, tolerance, regularization
    )
    # Rounding keeps processor-dependent last digits from changing the iris code.
    coefficients = np.rint(coefficients * _ROUNDING_STEPS_PER_PX) / _ROUNDING_STEPS_PER_PX
    radius, right, up = coefficients[:3].tolist()
    circle = Circle(circle_estimate.x + right, circle_estimate.y - up, radius)
    contour = Contour.around(circle.x, circle.y, radius + coefficients[3:] @ _FOURIER_BASIS[3:])
    # Fill the cached property, to skip the circle fit.
    vars(contour)["circle"] = circle
    return contour


@jit
def _blend_edge_radii(
    radii: Array, edge_radii: Array, strength: Array, reference_strength: float
) -> Array:
    """Move `radii` in place towards `edge_radii`, by their `strength`. Return the weights."""
    weights, offset_sum, weight_sum = np.empty(len(radii)), 0.0, 1e-6
    for ray in range(len(radii)):
        weights[ray] = min(strength[ray] / (reference_strength + 1e-6), 1.0) ** 2
        offset_sum, weight_sum = (
            offset_sum + weights[ray] * (edge_radii[ray] - radii[ray]),
            weight_sum + weights[ray],
        )
    for ray in range(len(radii)):
        # An occluded ray keeps the network's radius, plus the mean offset of the visible rays.
        radii[ray] += offset_sum / weight_sum
        radii[ray] += (edge_radii[ray] - radii[ray]) * weights[ray] / (weights[ray] + 0.01)
        weights[ray] += 0.01
    return weights


@jit
def _fit_robust_least_squares(
    basis: Array, radii: Array, weights: Array, tolerance: float, regularization: float
) -> Array:
    """Fit `basis` to `radii` by iteratively reweighted least squares.

    `regularization` is the ridge penalty on the two ellipse terms.
    """
    term_count = len(basis)
    coefficients, system = np.empty(term_count), np.empty((term_count, term_count + 1))
    for iteration in range(4):
        for i in range(term_count):
            for j in range(term_count + 1):
                system[i, j] = 0.0 if i != j else 1e-9 if i < 3 else regularization
        for ray in range(len(radii)):
            residual = radii[ray] if iteration else 0.0
            for i in range(term_count if iteration else 0):
                residual -= coefficients[i] * basis[i, ray]
            outlier_factor = 1 + residual * residual / (tolerance * tolerance)
            for i in range(term_count):
                weighted_term = weights[ray] / (outlier_factor * outlier_factor) * basis[i, ray]
                system[i, term_count] += weighted_term * radii[ray]
                for j in range(term_count):
                    system[i, j] += weighted_term * basis[j, ray]
        # Gauss-Jordan elimination, since Numba's solver would load SciPy's LAPACK.
        for i in range(term_count):
            for other_row in range(term_count):
                factor = system[other_row, i] / system[i, i] if other_row != i else 0.0
                for j in range(term_count + 1):
                    system[other_row, j] -= factor * system[i, j]
        for i in range(term_count):
            coefficients[i] = system[i, term_count] / system[i, i]
    return coefficients
