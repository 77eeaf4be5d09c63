"""Check the size-aware threshold and `dedupe`, on real and synthetic templates."""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import (
    concatenate_datasets,
    format_markdown_table,
    format_percent,
    load_sets,
    make_argument_parser,
)
from osiriskit import Encoder, Gallery, Pipeline, Strip, Template, Workers
from osiriskit.normalization.illumination import normalize_illumination
from osiriskit.synthetic import Identity

DUPLICATE_COUNT = 500
ENCODER = Encoder()


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument(
        "--synthetic", type=int, default=100_000, help="the number of synthetic templates"
    )
    options = parser.parse_args()
    datasets = load_sets(options.sets)
    with Workers(fork=True) as workers, tempfile.TemporaryDirectory() as directory:
        samples_by_dataset = {
            name: encode_dataset(concatenate_datasets({name: dataset}), workers)
            for name, dataset in datasets.items()
        }
        rows = [
            row
            for name, samples in samples_by_dataset.items()
            for row in measure_open_set_errors(name, samples, Path(directory, name), workers)
        ]
        print(
            format_markdown_table(
                ["set", "fpir", "threshold", "impostors named", "expected", "mates missed %"], rows
            ),
            flush=True,
        )
        keys = [(identity, 0) for identity in range(options.synthetic - DUPLICATE_COUNT)]
        keys += [(identity * 7, 1) for identity in range(DUPLICATE_COUNT)]
        templates = workers.executor.map_batched(make_synthetic_template, keys)
        synthetic_samples = [
            (template, "{}-{}".format(*key), "L")
            for template, key in zip(templates, keys, strict=True)
        ]
        measure_duplicate_recall(synthetic_samples, Path(directory), workers)
        measure_fast_dedupe_recall(
            [
                template
                for dataset_samples in samples_by_dataset.values()
                for template, *_ in dataset_samples
            ],
            synthetic_samples,
            Path(directory),
            workers,
        )


def encode_dataset(dataset, workers):
    templates = Pipeline().encode_all(dataset.paths, workers)
    return [
        (template, sample.subject, sample.eye)
        for template, sample in zip(templates, dataset.samples, strict=True)
        if isinstance(template, Template)
    ]


def split_first_samples(samples):
    """Return the first of `samples` of each eye, and the remaining ones."""
    first_samples = {sample[1:]: sample for sample in reversed(samples)}
    return list(first_samples.values()), [
        sample for sample in samples if first_samples[sample[1:]] is not sample
    ]


def measure_open_set_errors(name, samples, path, workers):
    """Yield table rows for a gallery of every second subject, with one sample of each eye.

    The other subjects are the impostors.
    """
    enrolled_subjects = set(sorted({subject for _, subject, _ in samples})[::2])
    enrolled_samples, mates = split_first_samples(
        [sample for sample in samples if sample[1] in enrolled_subjects]
    )
    impostors = [template for template, subject, _ in samples if subject not in enrolled_subjects]
    with Gallery(path, workers=workers) as gallery:
        gallery.enroll_all(enrolled_samples, bulk=True)
        for fpir in 1e-2, 1e-4:
            false_match_count = sum(
                bool(result.subject) for result in gallery.identify_all(impostors, 1, fpir=fpir)
            )
            results = gallery.identify_all([template for template, *_ in mates], 1, fpir=fpir)
            miss_fraction = np.mean(
                [result.subject != mate[1] for result, mate in zip(results, mates, strict=True)]
            )
            counts = f"{false_match_count} of {len(impostors):,}", f"{fpir * len(impostors):.2g}"
            yield (
                name,
                f"{fpir:g}",
                f"{results[0].threshold:.3f}",
                *counts,
                format_percent(miss_fraction),
            )


def make_synthetic_template(key):
    """Encode a synthetic texture, rotated, blurred, noisy and occluded by two eyelids.

    `key` is the identity's seed and the sample's index.
    """
    rng = np.random.default_rng(key)
    intensities = cv2.GaussianBlur(
        100 * Identity.from_seed(key[0]).texture, (0, 0), rng.uniform(0.7, 2)
    )
    intensities = np.roll(
        intensities + 2 * rng.standard_normal(intensities.shape, np.float32),
        round(rng.normal(0, 4)),
        1,
    )
    mask = np.ones(intensities.shape, np.uint8)
    for center_column, max_height_px in (128, 80), (384, 35):
        cv2.ellipse(
            mask,
            (center_column + int(rng.normal(0, 8)), 64),
            (int(rng.uniform(40, 110)), int(rng.uniform(0, max_height_px))),
            0,
            0,
            360,
            0,
            -1,
        )
    return ENCODER.encode(Strip(*normalize_illumination(intensities, mask > 0), "restored-2"))


def time_dedupe(samples, path, workers, **settings):
    with Gallery(path, workers=workers) as gallery:
        gallery.enroll_all(samples, bulk=True)
        start_time = time.monotonic()
        return gallery.dedupe(**settings), time.monotonic() - start_time


def measure_duplicate_recall(synthetic_samples, directory, workers):
    duplicates, fast_seconds = time_dedupe(
        synthetic_samples, directory / "synthetic", workers, exact=False
    )
    true_pair_count = sum(
        pair.first.subject[:-1] == pair.second.subject[:-1] for pair in duplicates.pairs
    )
    # The exact search's time is proportional to the pair count, so it is scaled from a quarter of
    # the templates.
    _, exact_seconds = time_dedupe(
        synthetic_samples[::4], directory / "quarter", workers, exact=True
    )
    print(
        f"{len(synthetic_samples):,} synthetic templates in {fast_seconds:.0f} s,"
        f" {16 * exact_seconds / fast_seconds:.1f} times as fast as the exact search:"
        f" {true_pair_count} of {DUPLICATE_COUNT} duplicates,"
        f" {len(duplicates.pairs) - true_pair_count} false"
        f" ({duplicates.expected_false:.1f} expected),"
        f" {duplicates.not_compared_count:,} not compared\n",
        flush=True,
    )


def measure_fast_dedupe_recall(templates, synthetic_samples, directory, workers):
    """Print how many real matching pairs the fast search finds.

    Each of `templates` is a separate subject, at a random index among the synthetic samples.
    """
    samples = [
        (template, f"real {template_index}", "L")
        for template_index, template in enumerate(templates)
    ] + synthetic_samples
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    fast_result, _ = time_dedupe(samples, directory / "mixed", workers, exact=False)
    real_samples = [sample for sample in samples if sample[1].startswith("real")]
    exact_result, _ = time_dedupe(
        real_samples, directory / "real", workers, exact=True, threshold=fast_result.threshold
    )
    actual_pairs, expected_pairs = (
        {(pair.first.subject, pair.second.subject) for pair in duplicates.pairs}
        for duplicates in (fast_result, exact_result)
    )
    print(
        f"dedupe finds {len(actual_pairs & expected_pairs):,} of the {len(expected_pairs):,}"
        " real pairs that match."
    )


if __name__ == "__main__":
    main()
