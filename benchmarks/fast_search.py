"""Measure the speed and recall of the fast search, on real eyes among a million templates."""

import tempfile
from pathlib import Path

import faiss
import numpy as np

from benchmarks.common import (
    concatenate_datasets,
    format_markdown_table,
    load_sets,
    make_argument_parser,
)
from benchmarks.conftest import measure_seconds, pin_to_one_core
from osiriskit import Gallery, Pipeline, Template, Workers

TIMED_PROBE_COUNT = 10
SHIFT_COUNT = 65
CANDIDATE_COUNT = 5


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument("--records", type=int, default=10**6)
    parser.add_argument("--profile", action="append")
    options = parser.parse_args()
    dataset, rows = concatenate_datasets(load_sets(options.sets)), []
    with Workers(fork=True) as workers:
        for profile in options.profile or ("standard", "dense"):
            encoded = Pipeline(profile).encode_all(dataset.sources, workers)
            samples = [
                (t, f"{s.subject} {s.eye}", s.eye)
                for t, s in zip(encoded, dataset.samples, strict=True)
            ]
            with tempfile.TemporaryDirectory() as directory:
                rows.append(
                    [
                        f"`{profile}`",
                        *measure_search(samples, options.records, Path(directory), workers),
                    ]
                )
    headings = "exact, ms", "times FAISS", "fast, ms", "times FAISS", "mates kept"
    print(format_markdown_table(["profile", *headings], rows))


def generate_distractors(templates, distractor_count):
    """Yield `distractor_count` mirrored and rotated copies of `templates`, which match no eye."""
    rng, scheme = np.random.default_rng(0), templates[0].scheme
    bits = (np.unpackbits(template.planes, -1, bitorder="little") for template in templates)
    mirrored = [np.packbits(np.roll(b[..., ::-1], 256, -1), -1, "little") for b in bits]
    for index in range(distractor_count):
        planes = mirrored[rng.integers(len(mirrored))].copy()
        planes[:-1] = np.roll(planes[:-1], rng.integers(64), axis=2) ^ np.uint8(255 * (index % 2))
        yield Template(scheme, planes), str(index), "L"


def measure_search(samples, record_count, directory, workers):
    """Enroll each eye's first sample at a random slot, and search for its other samples."""
    first_samples = {subject: (t, subject, eye) for t, subject, eye in reversed(samples)}
    probes = [(t, subject) for t, subject, _ in samples if first_samples[subject][0] is not t]
    slots = (
        np.random.default_rng(1).choice(record_count, len(first_samples), replace=False).tolist()
    )
    samples_by_slot = dict(zip(slots, first_samples.values(), strict=True))
    distractors = enumerate(generate_distractors([t for t, *_ in samples], record_count))
    templates = [t for t, _ in probes]
    with Gallery(directory / "all.db", workers=workers) as gallery:
        gallery.enroll_all(
            (samples_by_slot.get(slot, distractor) for slot, distractor in distractors), bulk=True
        )
        fast_results = gallery.identify_all(templates, CANDIDATE_COUNT, fast=True)
    # Whether a mate matches depends on the threshold alone, and not on the rest of the gallery.
    with Gallery(directory / "real.db", workers=workers) as gallery:
        gallery.enroll_all(first_samples.values(), bulk=True)
        exact_results = gallery.identify_all(templates, 1, threshold=fast_results[0].threshold)
    is_recalled = [
        exact_result.subject == fast_result.subject
        for exact_result, fast_result, (_, true_subject) in zip(
            exact_results, fast_results, probes, strict=True
        )
        if exact_result.subject == true_subject
    ]

    rng, faiss_index = np.random.default_rng(0), faiss.IndexBinaryFlat(1536)
    faiss_index.add(rng.integers(0, 256, (record_count, 192), np.uint8))
    queries, timed_probes = (
        rng.integers(0, 256, (SHIFT_COUNT, 192), np.uint8),
        templates[:: len(probes) // TIMED_PROBE_COUNT],
    )
    faiss.omp_set_num_threads(1)
    with Gallery(directory / "all.db", workers=Workers(1)) as gallery, pin_to_one_core():
        faiss_seconds = measure_seconds(lambda: faiss_index.search(queries, CANDIDATE_COUNT), 5)
        for is_fast in False, True:
            search_seconds = measure_seconds(
                lambda fast=is_fast: [
                    gallery.identify(t, k=CANDIDATE_COUNT, fast=fast) for t in timed_probes
                ]
            ) / len(timed_probes)
            yield from (f"{1e3 * search_seconds:.1f}", f"{faiss_seconds / search_seconds:.1f}")
    yield f"{sum(is_recalled):,} of {len(is_recalled):,}"


if __name__ == "__main__":
    main()
