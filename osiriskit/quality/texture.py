"""Robust statistics of iris texture."""

from collections.abc import Callable

import cv2
import numpy as np

from osiriskit.arrays import Array

MIN_MEDIAN_PIXEL_COUNT = 20


def measure_fine_detail(texture: Array, iris_mask: Array) -> float:
    """Return the relative strength of diagonal high frequencies in zero-mean `texture`."""
    interior_mask = cv2.erode(iris_mask, np.ones((3, 3), np.uint8)) > 0
    total_deviation = estimate_robust_deviation(texture, interior_mask)
    return (
        estimate_robust_deviation(cv2.Sobel(texture, -1, 1, 1), interior_mask) / total_deviation
        if total_deviation
        else np.inf
    )


def estimate_robust_deviation(values: Array, mask: Array) -> float:
    """Estimate the deviation about 0 of `values` in `mask`, from their median absolute value."""
    return 1.48 * compute_upper_median(np.abs(values[mask]), min_count=2)


def compute_upper_median(values: Array, min_count: int = MIN_MEDIAN_PIXEL_COUNT) -> float:
    """Return the upper median of `values`, or 0 if there are fewer than `min_count`."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle]) if len(values) >= min_count else 0.0


def make_masked_box_filter(weights: Array, window: tuple[int, int]) -> Callable[[Array], Array]:
    """Return a box filter that averages only the pixels whose float32 `weights` are 1."""
    support = cv2.blur(weights, window) + np.float32(1e-4)
    return lambda image: cv2.blur(image * weights, window) / support
