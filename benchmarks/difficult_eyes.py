"""Measure error rates on small irises, and contour errors on bright pupils and inverted eyes."""

import cv2
import numpy as np

from benchmarks.common import (
    format_markdown_table,
    format_percent,
    load_sets,
    make_argument_parser,
    shrink_dataset,
)
from osiriskit import Workers, evaluate, read_image, segment
from osiriskit.errors import IrisError, call_catching_errors

RADII = 16, 10, 7
PROFILES = "standard", "dense"
IMAGE_STRIDE = 5
TOLERANCE_RADII = 0.1


def main():
    sets = load_sets(make_argument_parser(__doc__).parse_args().sets)
    with Workers(fork=True) as workers:
        rows = [
            [name, radius, *compute_error_rates(shrink_dataset(dataset, radius), workers)]
            for radius in RADII
            for name, dataset in sets.items()
        ]
        metrics = ["EER %", "FMR", "FNMR %"]
        headings = [f"`{profile}` {metric}" for profile in PROFILES for metric in metrics]
        print(format_markdown_table(["set", "radius", "refused", *headings], rows))
        paths = [path for dataset in sets.values() for path in dataset.paths[::IMAGE_STRIDE]]
        errors = np.array(
            [e for e in workers.executor.map_batched(compute_contour_errors, paths) if e]
        )
    rows = [
        [
            name,
            *(
                format_percent(selected.mean(), 1)
                for selected in (
                    column <= TOLERANCE_RADII,
                    column > TOLERANCE_RADII,
                    np.isnan(column),
                )
            ),
        ]
        for name, column in zip(TRANSFORMS, errors.T, strict=True)
    ]
    print(
        format_markdown_table(
            [f"{len(errors):,} images", "own contours %", "wrong %", "refused %"], rows
        )
    )


def compute_error_rates(dataset, workers):
    runs = evaluate(dataset, PROFILES, workers=workers).runs
    yield len(runs[0].failures)
    for metrics in (run.metrics_by_side["both"] for run in runs):
        yield format_percent(metrics["eer"])
        yield f"{1e5 * metrics['fmr_at_threshold']:.1f}"
        yield format_percent(metrics["fnmr_at_threshold"], 1)


def get_circles(segmentation):
    return np.array([segmentation.pupil.circle, segmentation.iris.circle])


def paint_pupil(image, segmentation, intensity):
    x, y, radius = (round(16 * value) for value in segmentation.pupil.circle)
    return cv2.circle(
        image.copy(), (x, y), radius, float(intensity), -1, cv2.LINE_AA, 4
    ), get_circles(segmentation)


def rotate_180(image, segmentation):
    last_pixel = np.array([image.shape[1] - 1, image.shape[0] - 1, 0])
    return image[::-1, ::-1], last_pixel + get_circles(segmentation) * [-1, -1, 1]


TRANSFORMS = {
    "a pupil of grey 220 painted in": lambda image, segmentation: paint_pupil(
        image, segmentation, 220
    ),
    "one of the iris's median grey": lambda i, segmentation: paint_pupil(
        i, segmentation, np.median(i[segmentation.mask])
    ),
    "turned upside down": rotate_180,
}


def compute_contour_errors(path):
    """Return the maximum error of a center or radius under each transform, in iris radii.

    An error is NaN if the transformed image is rejected.
    """
    image = read_image(path)
    if isinstance(segmentation := call_catching_errors(segment, image), IrisError):
        return []
    errors = []
    for transformed, expected in (
        transform(image, segmentation) for transform in TRANSFORMS.values()
    ):
        actual = call_catching_errors(segment, transformed)
        errors.append(
            np.nan
            if isinstance(actual, IrisError)
            else np.abs(get_circles(actual) - expected).max()
        )
    return list(np.array(errors) / segmentation.iris.circle.radius)


if __name__ == "__main__":
    main()
