"""Measure how well the quality score predicts false non-matches, on real and degraded images."""

import cv2
import numpy as np

from benchmarks.common import format_markdown_table, format_percent, load_sets, make_argument_parser
from osiriskit import Pipeline, Workers, check, read_image
from osiriskit.decision.policy import MATCH, decide_pairs
from osiriskit.geometry import downscale_image
from osiriskit.matching.pairs import score_pairs

DISCARD_FRACTION = 0.05
HEADINGS = [
    *("set", "camera", "unusable %", "median score", "mates missed", "miss rate left"),
    *("FNMR %: under 30", "30 to 50", "50 to 70", "from 70"),
]
# Each also adds noise with a standard deviation of 1.
CAMERAS = {
    "as it is": None,
    "dim": lambda pixels, rng: pixels * 0.4,
    "uneven focus": lambda pixels, rng: cv2.GaussianBlur(
        pixels, (0, 0), 0.3 + 5 * rng.random() ** 4
    ),
    "a third the size": lambda pixels, rng: downscale_image(pixels, 1 / 3),
}


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument("--profile", default="standard")
    parser.add_argument("--camera", choices=CAMERAS, action="append")
    options = parser.parse_args()
    pipeline = Pipeline(options.profile)
    rows = [
        [name, camera, *compute_table_row(dataset, CAMERAS[camera], pipeline)]
        for name, dataset in load_sets(options.sets).items()
        for camera in options.camera or CAMERAS
    ]
    print(format_markdown_table(HEADINGS, rows))


def compute_table_row(dataset, camera, pipeline):
    results = list(check(generate_frames(dataset, camera), pipeline))
    assert len(results) == len(dataset), "a frame shows two eyes"
    scores = np.array([result.score for result in results])
    pairs = np.argwhere(np.triu(dataset.eyes[:, None] == dataset.eyes, 1))
    missed = ~decide_matches([result.template for result in results], pairs, pipeline)
    retained = np.ones(len(scores), bool)
    retained[np.argsort(scores, kind="stable")[: int(DISCARD_FRACTION * len(scores))]] = False
    relative_fnmr = (
        missed[retained[pairs].all(axis=1)].mean() / missed.mean() if missed.any() else None
    )
    bands = np.digitize(scores[pairs].min(axis=1), [30, 50, 70])
    return [
        format_percent(np.mean([not result.usable for result in results])),
        f"{np.median(scores):.0f}",
        f"{missed.sum():,} of {len(pairs):,}",
        "-" if relative_fnmr is None else f"{relative_fnmr:.2f}",
        *(format_percent(missed[bands == b].mean(), 1) if b in bands else "-" for b in range(4)),
    ]


def generate_frames(dataset, camera):
    rng = np.random.default_rng(1)
    for image in map(read_image, dataset.paths):
        if camera:
            pixels = camera(image.astype(np.float32), rng)
            image = np.rint(pixels + rng.normal(size=pixels.shape)).clip(0, 255).astype(np.uint8)
        yield image


def decide_matches(templates, pairs, pipeline):
    """Return whether each pair's decision at the default threshold is `match`."""
    profile, threshold = pipeline.profile, pipeline.threshold
    scorer = profile.matcher.create_scorer(profile.scheme, templates)
    scores = score_pairs(scorer, pairs, Workers(1))
    return decide_pairs(scorer, pairs, threshold, profile.calibration, scores).decisions == MATCH


if __name__ == "__main__":
    main()
