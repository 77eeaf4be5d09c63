"""Find the discs in one of the network's maps, and estimate the uncertainty of their borders."""

import math

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Circle
from osiriskit.segmentation.views import View

_MAX_UNCERTAIN_LOGIT = 2.0
# The width of the band of uncertain logits in the training targets.
_TARGET_BAND_WIDTH_MAP_PX = 1.43
_BAND_WIDTH_DEVIATIONS = 2.5


def find_discs(logits: Array, view: View, max_count: int = 1) -> list[Circle]:
    """Return the largest connected components of `logits > 0` as circles, largest first."""
    x0, y0, dx, dy = view.map_to_image
    *_, stats, centroids = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    components = zip(stats[1:].tolist(), centroids[1:].tolist(), strict=True)
    # The area is the more precise measure, unless the view's edge cuts the disc.
    return [
        Circle(
            x0 + dx * x, y0 + dy * y, dx * max(math.sqrt(area / math.pi), (max(extents) - 1) / 2)
        )
        for (_, _, *extents, area), (x, y) in sorted(components, key=lambda c: -c[0][-1])[
            :max_count
        ]
    ]


def estimate_border_uncertainty(logits: Array, view: View) -> float:
    """Estimate the standard deviation of a disc's border, in image pixels.

    Training minimizes cross-entropy, so the band of uncertain logits widens with that deviation.
    """
    inside_count = int(np.count_nonzero(logits > 0))
    uncertain_count = int(np.count_nonzero(np.abs(logits) < _MAX_UNCERTAIN_LOGIT))
    band_width = uncertain_count / (2 * math.sqrt(math.pi * max(inside_count, 1)))
    excess_width = math.sqrt(max(band_width**2 - _TARGET_BAND_WIDTH_MAP_PX**2, 0))
    return excess_width / _BAND_WIDTH_DEVIATIONS * view.map_to_image[2]
