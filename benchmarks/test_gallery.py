"""Time the search index against FAISS, and a gallery's commands."""

import sqlite3
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from benchmarks.conftest import measure_seconds, pin_to_one_core, run_command
from benchmarks.random_codes import PROFILE, make_random_planes
from osiriskit import Gallery, Template, Workers
from osiriskit.gallery.search import cascade
from osiriskit.gallery.search.exact import IndexPartition, find_nearest_subjects
from osiriskit.io.images.codecs import write_image
from osiriskit.matching.hamming import FirstPassMatcher
from osiriskit.matching.packed_codes import allocate_blocks, count_code_words
from osiriskit.matching.prefilter import create_prefilter
from tests.helpers import render_image

faiss = pytest.importorskip("faiss")
FIRST_PASS_MATCHER = FirstPassMatcher(PROFILE.scheme, PROFILE.matcher.rule)
PARTITION_RECORD_COUNT = 2**16
CANDIDATE_COUNT = 5


@pytest.mark.parametrize(
    ("record_count", "probe_count"), [(1000, 1), (1000, 32), (10**6, 1), (10**6, 8), (10**7, 1)]
)
def test_index_against_faiss(record_count, probe_count, measure, record_note):
    """Time both searches for the best 5 records of the rotated probes. FAISS has no masks."""
    rng, partitions, faiss_index = np.random.default_rng(0), [], faiss.IndexBinaryFlat(1536)
    for start in range(0, record_count, PARTITION_RECORD_COUNT):
        partition_size = min(PARTITION_RECORD_COUNT, record_count - start)
        blocks = allocate_blocks(-(-partition_size // 16), count_code_words(PROFILE.scheme))
        blocks[:] = rng.integers(0, 2**64, blocks.shape, np.uint64)
        partitions.append(
            IndexPartition(
                start, np.arange(start + 1, start + 1 + 16 * len(blocks), dtype=np.int32), blocks
            )
        )
        faiss_index.add(rng.integers(0, 256, (partition_size, 192), np.uint8))
    planes = make_random_planes(rng, probe_count)
    packed_probes, bit_offsets = (
        FIRST_PASS_MATCHER.pack_probes(planes),
        create_prefilter(PROFILE.scheme, FIRST_PASS_MATCHER.rule).select_bit_offsets(planes),
    )
    queries = rng.integers(0, 256, (probe_count * packed_probes.shape[1], 192), np.uint8)

    def search_partitions(workers, fast=False):
        search_arguments, map_tasks = (
            (FIRST_PASS_MATCHER, CANDIDATE_COUNT, PROFILE.matcher.cutoff),
            workers.executor.map,
        )
        if fast:
            tasks = ((partition, packed_probes, bit_offsets) for partition in partitions)
            return list(
                map_tasks(
                    cascade.find_nearest_subjects,
                    tasks,
                    *search_arguments,
                    cascade.REFINED_FRACTION,
                )
            )
        return list(
            map_tasks(
                find_nearest_subjects,
                ((partition, packed_probes) for partition in partitions),
                *search_arguments,
            )
        )

    round_count = 200 if record_count == 1000 else 7 if record_count == 10**6 else 3
    faiss.omp_set_num_threads(1)
    with pin_to_one_core(), Workers(1) as single_worker:
        exact_seconds = measure(lambda: search_partitions(single_worker), round_count)
        fast_seconds = measure_seconds(
            lambda: search_partitions(single_worker, fast=True), round_count
        )
        faiss_seconds = measure_seconds(
            lambda: faiss_index.search(queries, CANDIDATE_COUNT), round_count
        )
    with Workers(2) as workers:
        two_core_seconds = measure_seconds(lambda: search_partitions(workers), round_count)
    million_comparisons_per_second = record_count * probe_count / exact_seconds / 1e6
    record_note(
        f"{million_comparisons_per_second:.1f} M/s, {faiss_seconds / exact_seconds:.2f}x FAISS;"
        f" fast {faiss_seconds / fast_seconds:.1f}x;"
        f" two cores {exact_seconds / two_core_seconds:.2f}x one"
    )


@pytest.mark.parametrize("record_count", [1000, 10**6])
def test_gallery_commands(record_count, measure, record_note, tmp_path):
    rng, path, probe_path = np.random.default_rng(0), tmp_path / "g.db", tmp_path / "probe.png"
    write_image(probe_path, render_image())
    templates = (
        Template(PROFILE.scheme, planes)
        for _ in range(record_count // 1000)
        for planes in make_random_planes(rng, 1000)
    )
    with Gallery(path, workers=Workers(1)) as gallery:
        start_time = time.perf_counter()
        gallery.enroll_all(
            (
                (template, f"{sample_index // 2:07}", "LR"[sample_index % 2])
                for sample_index, template in enumerate(templates)
            ),
            bulk=True,
        )
        record_note(
            f"bulk enrolment {record_count / (time.perf_counter() - start_time):,.0f} a second"
        )
        with closing(sqlite3.connect(path)) as connection:
            query = "SELECT sum(length(subjects) + length(records)) FROM shards"
            index_bytes = connection.execute(query).fetchone()[0]
        record_note(
            f"index {index_bytes / record_count:.0f} bytes a record;"
            f" file {path.stat().st_size / record_count:,.0f}"
        )
        record_note(
            "identify in Python, from an image, one core"
            f" {1e3 * measure_seconds(lambda: gallery.identify(probe_path), 5):.1f} ms"
        )
    identify_seconds = measure(
        lambda: run_command("gallery", "identify", path, probe_path), rounds=5
    )
    match_seconds = measure_seconds(lambda: run_command("match", probe_path, probe_path), 5)
    record_note(
        f"identify command {identify_seconds:.2f} s,"
        f" {identify_seconds / match_seconds:.2f}x the match command"
    )
    for subcommand, *arguments in (
        ("verify", "0000007", probe_path),
        ("enroll", probe_path, "--subject", "new"),
        ("remove", "new"),
        ("list",),
    ):
        elapsed_seconds = measure_seconds(
            partial(run_command, "gallery", subcommand, path, *arguments), 1
        )
        record_note(f"{subcommand} command {elapsed_seconds:.2f} s")
    path.unlink()
