"""Render images without an eye, as negative examples for the segmenter."""

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.synthetic.identity import generate_smooth_noise


def render_background(rng: np.random.Generator, shape: tuple[int, int] = (240, 320)) -> Array:
    """Return a uint8 image of random noise, ridges, ellipses, rectangles, lines and ripples."""
    height, width = shape
    image = np.full(shape, rng.uniform(40, 210), np.float32)
    for size in 120, 40, 12, 4, 1:
        image += generate_smooth_noise(rng, shape, size) * float(
            rng.uniform(0, 35) * (rng.random() < 0.6)
        )
    for _ in range(rng.integers(0, 3)):
        ridge = height * rng.uniform(0.2, 0.8) + np.cumsum(rng.normal(0, 2, width))
        image[np.arange(height)[:, None] > ridge] *= rng.uniform(0.3, 1.2)
    for _ in range(rng.integers(0, 25) * (rng.random() < 0.8)):
        x, y, x2, y2 = (int(value) for value in rng.uniform(0, [width, height, width, height]))
        intensity, size = rng.uniform(0, 255), int(rng.integers(3, 60))
        shape_type = rng.integers(4)
        if shape_type < 2:
            cv2.ellipse(
                image,
                (x, y),
                (size, int(size * rng.uniform(0.5, 1.2))),
                rng.uniform(0, 180),
                0,
                360,
                intensity,
                -1 if shape_type else 3,
            )
        elif shape_type == 2:
            cv2.rectangle(image, (x, y), ((x + x2) // 2, (y + y2) // 2), intensity, -1)
        else:
            cv2.line(image, (x, y), (x2, y2), intensity, size // 8 + 1)
    if rng.random() < 0.3:  # Concentric rings that are not an iris.
        rows, columns = np.indices(shape, np.float32)
        distance = np.hypot(columns - rng.uniform(0, width), rows - rng.uniform(0, height))
        image += rng.uniform(3, 30) * np.sin(distance / rng.uniform(1, 9) + rng.uniform(0, 7))
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 2))
    noise = generate_smooth_noise(rng, shape, 1) * float(rng.uniform(0, 8))
    return np.asarray(np.clip(blurred + noise, 0, 255), np.uint8)
