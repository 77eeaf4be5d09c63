"""Apply one simulated camera fault to every image of a set, and count the default decisions."""

import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import format_markdown_table, load_sets, make_argument_parser
from osiriskit import Gallery, Pipeline, Template, Workers, evaluate, read_image

PROFILES = "standard", "dense", "osiris"
MAX_SUBJECT_COUNT = 150
BAYER_MATRIX = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]) / 16


def add_banding(image):
    return image + 7 * np.sin(np.arange(len(image)) / 2.3 + image.sum())[:, None]


def add_newton_rings(image):
    """Add Newton's rings around a fixed point of `image`."""
    y, x = np.indices(image.shape)
    radii = np.hypot(x - 0.3 * image.shape[1], y - 0.2 * image.shape[0])
    return image + 6 * np.sin(radii**2 / 4000 + radii / 5)


def add_honeycomb_mesh(image):
    layer = np.zeros(image.shape, np.uint8)
    for row, y in enumerate(range(0, len(layer) + 20, 19)):
        for x in range(row % 2 * 11, layer.shape[1] + 20, 22):
            cv2.circle(layer, (x, y), 11, 255, 1, cv2.LINE_AA)
    return image + 0.2 * cv2.GaussianBlur(layer / 255, (0, 0), 0.8) * (255 - image)


def apply_dithering(image):
    y, x = np.indices(image.shape)
    return np.floor(image / 32 + BAYER_MATRIX[y % 4, x % 4]) * 32


def apply_interlacing(image):
    image[1::2] = np.roll(image[1::2], 6, axis=1) * 0.9
    return image


def add_fixed_pattern_noise(image):
    noise = cv2.GaussianBlur(np.random.default_rng(5).normal(0, 1, image.shape), (0, 0), 1.5)
    return image + 5 * noise / noise.std()


FAULTS = {
    "none": lambda image: image,
    "banding": add_banding,
    "defocus": lambda image: cv2.GaussianBlur(image, (0, 0), 3),
    "Newton's rings": add_newton_rings,
    "honeycomb mesh": add_honeycomb_mesh,
    "dithering": apply_dithering,
    "posterizing": lambda image: image // 24 * 24 + 12,
    "interlacing": apply_interlacing,
    "double image": lambda image: 0.6 * image + 0.4 * np.roll(image, (5, 13), (0, 1)),
    "fixed-pattern noise": add_fixed_pattern_noise,
}


def main():
    options = make_argument_parser(__doc__).parse_args()
    sets, rows = [read_genuine_pairs(dataset) for dataset in load_sets(options.sets).values()], []
    with Workers() as workers:
        for name, fault in FAULTS.items():
            faulty_sets = [
                [(apply_fault(image, fault), *label) for image, *label in samples]
                for samples in sets
            ]
            rows.append(
                [
                    name,
                    *format_match_rates(faulty_sets, workers),
                    format_false_positive_count(faulty_sets, workers),
                ]
            )
    print(
        format_markdown_table(
            ["fault", *(f"`{name}`" for name in PROFILES), "impostors identified"], rows
        )
    )


def read_genuine_pairs(dataset):
    """Return the first and the last left-eye image of each subject of `dataset`."""
    paths = defaultdict(list)
    for sample in dataset.samples:
        if sample.eye != "R":
            paths[sample.subject].append(sample.path)
    selected_subjects = [
        (subject, subject_paths)
        for subject, subject_paths in paths.items()
        if len(subject_paths) > 1
    ][:MAX_SUBJECT_COUNT]
    return [
        (read_image(subject_paths[index]), subject, "L")
        for subject, subject_paths in selected_subjects
        for index in (0, -1)
    ]


def apply_fault(image, fault):
    return np.clip(np.rint(fault(image.astype(float))), 0, 255).astype(np.uint8)


def format_match_rates(sets, workers):
    """Yield each profile's false matches per 100,000 and its genuine match rate."""
    results = [evaluate(samples, PROFILES, workers=workers).runs for samples in sets]
    for runs in zip(*results, strict=True):
        metrics = [run.metrics_by_side["both"] for run in runs]
        fmr, fnmr = (
            np.average([f[rate_key] for f in metrics], weights=[f[count_key] for f in metrics])
            for rate_key, count_key in (
                ("fmr_at_threshold", "impostor_pairs"),
                ("fnmr_at_threshold", "genuine_pairs"),
            )
        )
        yield f"{1e5 * fmr:,.0f} / {1 - fnmr:.0%}"


def format_false_positive_count(sets, workers):
    """Enroll half of the subjects, and count the others' false positives at an FPIR of 1%."""
    false_positive_count = search_count = 0
    for samples in sets:
        encoded = Pipeline().encode_all([image for image, *_ in samples], workers)
        template_samples = zip(encoded, samples, strict=True)
        eyes = [
            (template, *label)
            for template, (_, *label) in template_samples
            if isinstance(template, Template)
        ]
        enrolled_subjects = {subject for _, subject, _ in samples[::4]}
        with (
            tempfile.TemporaryDirectory() as directory,
            Gallery(Path(directory, "g.db")) as gallery,
        ):
            gallery.enroll_all(
                [template for template in eyes if template[1] in enrolled_subjects], bulk=True
            )
            identifications = gallery.identify_all(
                [t for t, s, _ in eyes if s not in enrolled_subjects], 1, fpir=0.01
            )
        false_positive_count += sum(
            bool(identification.subject) for identification in identifications
        )
        search_count += len(identifications)
    return f"{false_positive_count} of {search_count}"


if __name__ == "__main__":
    main()
