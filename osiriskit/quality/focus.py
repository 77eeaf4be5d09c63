"""Measure blur from the width of edges, which depends on neither brightness nor texture."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Segmentation, compute_unit_directions, downscale_image

BLUR_EDGE_WIDTH_RADII = 0.11
"""The edge width above which blur causes false non-matches."""
_SECTOR_COUNT = 16
_RAYS_PER_SECTOR = 4
_SAMPLES_PER_RAY = 40
_RAY_HALF_LENGTH_RADII = 0.25
_MIN_SECTOR_COUNT = 3
_MAX_REMAP_SIDE_PIXELS = 2**15 - 2
_THUMBNAIL_SHORT_SIDE_PX = 160


def measure_pupil_edge_width(image: Array, segmentation: Segmentation) -> float:
    """Return the width of the pupil's edge in iris radii: 0.05 in focus, 0.2 if severely blurred.

    The width is the edge's height over its steepest slope. The result is an upper quantile over the
    sectors, since motion blurs only some directions.
    """
    pupil, radius = segmentation.pupil, max(segmentation.iris.circle.radius, 1.0)
    x, y, pupil_radius = pupil.circle
    angles, unit_vectors = compute_unit_directions(_SECTOR_COUNT * _RAYS_PER_SECTOR)
    radii = np.interp(angles, pupil.angles, np.hypot(*(pupil.points - (x, y)).T), period=2 * np.pi)
    inner_length = min(_RAY_HALF_LENGTH_RADII, 0.6 * pupil_radius / radius)
    step = (inner_length + _RAY_HALF_LENGTH_RADII) / _SAMPLES_PER_RAY
    sample_radii = radii[:, None] + radius * (step * np.arange(_SAMPLES_PER_RAY) - inner_length)
    columns, rows = (
        (c + sample_radii * u[:, None]).astype(np.float32)
        for c, u in zip((x, y), unit_vectors.T, strict=True)
    )
    rays = _sample_image(image, columns, rows, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    mask = segmentation.mask.view(np.uint8)
    ray_visibility = _sample_image(
        mask, columns[:, -12:-11], rows[:, -12:-11], cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
    )
    # The median of a sector's rays rejects lashes and glints.
    profiles = np.sort(rays.reshape(_SECTOR_COUNT, _RAYS_PER_SECTOR, _SAMPLES_PER_RAY), axis=1)[
        :, 1:-1
    ].sum(axis=1, dtype=int)
    if (
        np.count_nonzero(
            visible_sectors := ray_visibility.reshape(_SECTOR_COUNT, _RAYS_PER_SECTOR).all(axis=1)
        )
        >= _MIN_SECTOR_COUNT
    ):
        profiles = profiles[visible_sectors]
    slopes = np.abs(profiles[:, 3:] - profiles[:, :-3]).max(axis=1) / (3 * step)
    widths = np.sort((np.ptp(profiles, axis=1) + 1e-3) / (slopes + 1e-3))
    return float(widths[2 * len(widths) // 3])


def _sample_image(image: Array, x: Array, y: Array, interpolation: int, border: int) -> Array:
    """Call `cv2.remap`, on a window that starts at the points if the image exceeds its limit."""
    if max(image.shape) > _MAX_REMAP_SIDE_PIXELS:
        top, left = np.clip([int(y.min()), int(x.min())], 0, np.subtract(image.shape, 1)).tolist()
        image = image[top : top + _MAX_REMAP_SIDE_PIXELS, left : left + _MAX_REMAP_SIDE_PIXELS]
        x, y = x - left, y - top
    return cv2.remap(image, x, y, interpolation, None, border)


def measure_frame_edge_width(image: Array) -> float:
    """Return the width of the steepest edges in `image`, as a fraction of its short side."""
    thumbnail = downscale_image(
        image, max(min(_THUMBNAIL_SHORT_SIDE_PX / min(image.shape), 1), 1 / min(image.shape))
    )
    thumbnail = cv2.GaussianBlur(thumbnail.astype(np.float32), (3, 3), 0)
    slopes = np.hypot(cv2.Sobel(thumbnail, -1, 1, 0), cv2.Sobel(thumbnail, -1, 0, 1)) / 8
    low, high = np.percentile(thumbnail, [1, 99])
    return float((high - low) / (np.percentile(slopes, 99.5) + 1e-3) / min(thumbnail.shape))
