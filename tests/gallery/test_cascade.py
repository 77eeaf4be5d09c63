"""The fast search: the prefilter, and its agreement with the exact search."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import Gallery, Pipeline, Points, Template
from osiriskit.gallery.search import cascade, deduplication
from osiriskit.matching.packed_codes import LANE_COUNT, interleave_codes, pack_unrotated_codes
from osiriskit.matching.prefilter import Prefilter
from tests.helpers import make_noisy_copy, make_random_template, render_image

PIPELINES = {
    "standard": lambda: Pipeline(),
    "dense": lambda: Pipeline("dense"),
    "osiris": lambda: Pipeline("osiris"),
    "70 points": lambda: Pipeline(points=Points.grid([9, 30], range(3, 490, 14))),
}


@pytest.mark.parametrize("pipeline_name", PIPELINES)
def test_count_agreeing_bits_matches_reference(pipeline_name):
    rng, profile = np.random.default_rng(0), PIPELINES[pipeline_name]().profile
    scheme, rule = profile.scheme, profile.matcher.rule
    planes = rng.integers(0, 256, (530, *scheme.planes_shape), np.uint8)
    planes[:, -1] |= planes[:, 0]
    prefilter = Prefilter(scheme, rule)
    codes = prefilter.pack_short_codes(interleave_codes(pack_unrotated_codes(scheme, planes)))
    (bit_offsets,) = prefilter.select_bit_offsets(planes[-1:])
    kernels, points = prefilter._bit_coordinates
    rows, columns = scheme.points.cells[points].T
    code_indices = [0, 1, 15, 16, 511, 512, 529]
    bits = np.unpackbits(planes[code_indices], -1, bitorder="little")
    short_codes = bits[:, kernels, rows, columns] & bits[:, -1, rows, columns]
    expected = [
        (
            short_codes[:, shift_offsets[:bit_count] // LANE_COUNT]
            == np.arange(1, bit_count + 1) % 2
        ).sum(axis=1)
        + (len(shift_offsets) - bit_count) // 2
        for shift_offsets, bit_count in zip(
            bit_offsets, prefilter._selected_bit_counts, strict=True
        )
    ]
    agreement = prefilter.count_agreeing_bits(bit_offsets, codes)
    assert agreement[code_indices].tolist() == np.max(expected, axis=0).tolist()
    assert agreement.argmax() == 529


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 3000), st.integers(1, 200))
def test_select_top_agreements_keeps_best_and_all_high_agreements(seed, sample_count, top_count):
    rng = np.random.default_rng(seed)
    agreement = rng.normal(260, 14, sample_count).astype(np.uint32)
    subject_ids = rng.integers(0, 9, sample_count, np.int32)
    selected_indices = cascade._select_top_agreements(agreement, subject_ids, 3, top_count, 300)
    is_other_subject = ~np.isin(subject_ids, (0, 3))
    dropped_agreement = np.delete(agreement, selected_indices)[
        np.delete(is_other_subject, selected_indices)
    ]
    low_agreement_count = np.count_nonzero(agreement[selected_indices] < 300)
    assert is_other_subject[selected_indices].all()
    assert dropped_agreement.max(initial=0) < 300
    assert dropped_agreement.max(initial=0) <= agreement[selected_indices].min(initial=300)
    assert (
        min(top_count, low_agreement_count + len(dropped_agreement))
        <= low_agreement_count
        <= 2 * top_count
    )


@pytest.fixture(scope="module")
def large_gallery(tmp_path_factory):
    """10,000 distractors, six eyes twice, one iris 30 times, one masked and one removed sample."""
    rng, pipeline = np.random.default_rng(0), Pipeline()
    planes = rng.integers(0, 256, (10_000, *pipeline.profile.scheme.planes_shape), np.uint8)
    planes[:, -1] |= planes[:, 0, ::-1]
    distractors = [
        (Template(pipeline.profile.scheme, p), f"s{n}", "L") for n, p in enumerate(planes)
    ]
    first_samples = [
        (pipeline.encode(render_image(n, seed=1)), f"first {n}", "L") for n in range(6)
    ]
    second_samples = [
        (pipeline.encode(render_image(n, seed=2, rotation=-6 * n)), f"second {n}", "L")
        for n in range(6)
    ]
    duplicate = make_random_template(rng)
    duplicate_samples = [
        (make_noisy_copy(rng, duplicate), f"duplicate {n}", "L") for n in range(30)
    ]
    with Gallery(tmp_path_factory.mktemp("large_gallery") / "g.db") as gallery:
        gallery.enroll_all(
            [*first_samples, *distractors, *second_samples, *duplicate_samples], bulk=True
        )
        gallery.enroll(Template(duplicate.scheme, 0 * duplicate.planes), "masked", force=True)
        gallery.remove("second 0")
        yield gallery


@pytest.mark.slow
def test_identify_all_fast_equals_exact(large_gallery, monkeypatch):
    probes = [Pipeline().encode(render_image(n, seed=3, rotation=5 * n)) for n in range(6)]
    exact_result = large_gallery.identify_all(probes, k=1)
    assert [identification.subject[-1] for identification in exact_result] == list("012345")
    monkeypatch.setattr("osiriskit.gallery.search.index.find_nearest_subjects", None)
    assert large_gallery.identify_all(probes, k=1, fast=True) == exact_result
    assert len(large_gallery.identify(probes[0], k=4, fast=True).candidates) == 4


@pytest.mark.slow
def test_dedupe_is_exact_by_default_and_fast_search_agrees(large_gallery, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("osiriskit.gallery.search.cascade.find_candidate_pairs", None)
        exact_result = large_gallery.dedupe()
    assert len(exact_result.pairs) == 5 + 30 * 29 // 2
    assert exact_result.not_compared_count == len(large_gallery) - 1
    monkeypatch.setattr(deduplication, "find_candidate_pairs", None)
    assert large_gallery.dedupe(exact=False) == exact_result
