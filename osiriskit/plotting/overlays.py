"""Draw contours and masks over eye images."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Circle, Crop, Segmentation

_RED = (255, 0, 0)
_GREEN = (0, 255, 0)
_BLUE = (0, 110, 255)


def draw_overlay(
    image: Array, segmentation: Segmentation, shape: tuple[int, int] = (200, 256)
) -> Array:
    """Return an RGB crop of the iris, with green contours and its occluded parts tinted red."""
    iris = segmentation.iris.circle
    view = Crop.from_center(
        iris.x, iris.y, 2.5 * min(iris.radius, max(image.shape)) / shape[0], shape
    )
    scale = np.array([shape[1] / view.width, shape[0] / view.height])
    outlines = [
        np.rint(((contour.points + 0.5 - (view.left, view.top)) * scale - 0.5) * 16).astype(
            np.int32
        )
        for contour in (segmentation.pupil, segmentation.iris)
    ]
    annulus = cv2.fillPoly(np.zeros(shape, np.uint8), outlines, 1, shift=4) > 0
    occluded = annulus & (view.extract_pixels(segmentation.mask.astype(np.uint8) * 255) < 128)
    rgb_image = tint_mask(view.extract_pixels(image), occluded)
    return cv2.polylines(rgb_image, outlines, True, _GREEN, 1, cv2.LINE_AA, 4)


def draw_osiris_overlay(image: Array, segmentation: Segmentation) -> Array:
    """Return the content of a `_segm.bmp`: `image` with green circles and red occlusions."""
    pupil, iris = (
        _truncate_circle(contour.circle) for contour in (segmentation.pupil, segmentation.iris)
    )
    annulus = cv2.circle(cv2.circle(np.zeros_like(image), *iris, 1, -1), *pupil, 0, -1)
    rgb_image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    rgb_image.reshape(-1, 3)[np.flatnonzero(annulus > segmentation.mask)] = _RED
    return cv2.circle(cv2.circle(rgb_image, *pupil, _GREEN), *iris, _GREEN)


def draw_mask_errors(
    image: Array, predicted: Array, truth: Array, shape: tuple[int, int] = (240, 320)
) -> Array:
    """Return `image` scaled to `shape`, with false positives in red and false negatives in blue."""
    rgb_image = tint_mask(image, predicted & ~truth)
    rgb_image[truth & ~predicted] = rgb_image[truth & ~predicted] * 0.5 + np.array(_BLUE) * 0.5
    scale = min(shape[0] / image.shape[0], shape[1] / image.shape[1])
    rows, columns = (max(1, int(scale * side)) for side in image.shape)
    thumbnail = np.zeros((*shape, 3), np.uint8)
    thumbnail[:rows, :columns] = cv2.resize(
        rgb_image, (columns, rows), interpolation=cv2.INTER_AREA
    )
    return thumbnail


def tint_mask(image: Array, occluded: Array) -> Array:
    rgb_image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    rgb_image[occluded] = rgb_image[occluded] * 0.6 + np.array(_RED) * 0.4
    return rgb_image


def _truncate_circle(circle: Circle) -> tuple[tuple[int, int], int]:
    return (int(circle.x), int(circle.y)), int(circle.radius)
