"""Quality measures after ISO/IEC 29794-6. No image is rejected because of them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Contour, Segmentation, compute_unit_directions
from osiriskit.io.images.pixels import to_gray
from osiriskit.quality.focus import BLUR_EDGE_WIDTH_RADII, measure_pupil_edge_width

NOMINAL_QUALITY_RANGES = {
    "usable_area": (70, math.inf),
    "iris_sclera_contrast": (5, math.inf),
    "iris_pupil_contrast": (30, math.inf),
    "grey_scale_use": (6, math.inf),
    "iris_radius": (80, math.inf),
    "dilation": (20, 70),
    "concentricity": (90, math.inf),
    "margin": (80, math.inf),
    "sharpness": (50, math.inf),
}
"""The minimum and maximum of each measure that an enrollment camera should achieve."""


class Quality(NamedTuple):
    """Ten measures of an eye image. docs/commands.md gives their meanings and usual limits.

    Each runs from 0 to 100, except `grey_scale_use`, in bits, and `iris_radius`, in pixels.
    """

    usable_area: float
    iris_sclera_contrast: float
    iris_pupil_contrast: float
    grey_scale_use: float
    iris_radius: float
    dilation: float
    concentricity: float
    margin: float
    circularity: float
    sharpness: float

    def failing(self) -> dict[str, str]:
        """Return the measures outside their nominal range, each with a text such as `under 70`."""
        return {
            name: f"under {minimum}" if value < minimum else f"over {maximum}"
            for name, (minimum, maximum) in NOMINAL_QUALITY_RANGES.items()
            if not minimum <= (value := getattr(self, name)) <= maximum
        }


def measure_quality(image: Array, segmentation: Segmentation) -> Quality:
    """Measure an eye image, after ISO/IEC 29794-6.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    segmentation : Segmentation
        Where the iris lies in `image`.

    Returns
    -------
    Quality

    Examples
    --------
    >>> from osiriskit import segment
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> image = render_eye(Identity.from_seed(1), Conditions(dilation=0.4)).image
    >>> 35 < measure_quality(image, segment(image)).dilation < 45
    True
    """
    image = to_gray(image)
    pupil, iris = segmentation.pupil.circle, segmentation.iris.circle
    radius = max(iris.radius, 1.0)
    visible = segmentation.mask.astype(np.uint8)
    radial_positions = (np.arange(24)[:, None, None] + 0.5) / 24
    inner, outer = _sample_circle(pupil, 1), _sample_circle(iris, 1)
    annulus_points = inner + radial_positions * (outer - inner)
    is_visible = _sample_nearest(visible, annulus_points) > 0
    area = np.broadcast_to(
        pupil.radius + radial_positions[..., 0] * (radius - pupil.radius), is_visible.shape
    )
    # Sample the pupil and the sclera only next to visible iris, to exclude the lids.
    pupil_intensity = _compute_masked_median(
        _sample_nearest(
            image, np.stack([_sample_circle(pupil, scale) for scale in (0.5, 0.65, 0.8)])
        ),
        is_visible[2],
    )
    iris_intensity = _compute_masked_median(_sample_nearest(image, annulus_points), is_visible)
    is_horizontal = np.abs(compute_unit_directions(len(outer))[1][:, 1]) < 0.5
    sclera = _sample_nearest(
        image, np.stack([_sample_circle(iris, scale) for scale in (1.1, 1.15, 1.2)])
    )
    sclera_intensity = _compute_masked_median(sclera, is_visible[-2] & is_horizontal & (sclera > 0))
    weber = max(iris_intensity - pupil_intensity, 0) / (20 + pupil_intensity)
    height, width = image.shape
    margins = (
        (min(iris.x + 0.5, width - 0.5 - iris.x) - radius) / (0.6 * radius),
        (min(iris.y + 0.5, height - 0.5 - iris.y) - radius) / (0.2 * radius),
    )
    histogram = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel().astype(float) / image.size
    measures = Quality(
        usable_area=_to_percent(area[is_visible].sum() / max(area.sum(), 1e-9)),
        iris_sclera_contrast=_to_percent(
            (sclera_intensity - iris_intensity)
            / max(sclera_intensity + iris_intensity - 2 * pupil_intensity, 1)
        ),
        iris_pupil_contrast=_to_percent(weber / (0.75 + weber)),
        grey_scale_use=abs(histogram[histogram > 0] @ np.log2(histogram[histogram > 0])),
        iris_radius=iris.radius,
        dilation=_to_percent(pupil.radius / radius),
        concentricity=_to_percent(1 - np.hypot(pupil.x - iris.x, pupil.y - iris.y) / radius),
        margin=_to_percent(min(margins)),
        circularity=_measure_circularity(segmentation.pupil),
        sharpness=100
        / (1 + (measure_pupil_edge_width(image, segmentation) / BLUR_EDGE_WIDTH_RADII) ** 4),
    )
    return Quality(*(round(float(value), 2) for value in measures))


def _to_percent(fraction: float) -> float:
    return 100 * min(max(fraction, 0.0), 1.0)


def _sample_circle(circle: Circle, scale: float) -> Array:
    return np.array(circle[:2]) + compute_unit_directions(128)[1] * (circle.radius * scale)


def _sample_nearest(image: Array, points: Array) -> Array:
    """Return the pixels nearest to `points`, and 0 for points outside `image`."""
    rows, columns = np.rint(points[..., 1]).astype(int), np.rint(points[..., 0]).astype(int)
    clipped_rows, clipped_columns = (
        rows.clip(0, len(image) - 1),
        columns.clip(0, image.shape[1] - 1),
    )
    inside = (rows == clipped_rows) & (columns == clipped_columns)
    return np.asarray(image[clipped_rows, clipped_columns] * inside)


def _compute_masked_median(intensities: Array, mask: Array) -> float:
    return float(
        np.median(
            intensities[np.broadcast_to(mask, intensities.shape)] if mask.any() else intensities
        )
    )


def _measure_circularity(contour: Contour) -> float:
    """Return 100 minus 5 times the norm of Fourier terms 2 to 8, in percent of the radius."""
    circle = contour.circle
    radii = np.hypot(*(contour.points - circle[:2]).T)
    resampled_radii = np.interp(
        compute_unit_directions(128)[0], contour.angles, radii, period=2 * np.pi
    )
    amplitudes = 2 * np.abs(np.fft.rfft(resampled_radii)[2:9]) / len(resampled_radii)
    return _to_percent(1 - 5 * np.linalg.norm(amplitudes) / max(circle.radius, 1))
