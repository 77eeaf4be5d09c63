"""Search, deduplicate and reopen a gallery."""

import sqlite3

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import Gallery, IrisError, KernelBank, Pipeline, Template, compare
from osiriskit.errors import MismatchError
from osiriskit.gallery.search import cascade, index
from tests.helpers import make_noisy_copy, make_random_template, render_image


@pytest.fixture
def gallery(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_PARTITION_BYTES", 1)  # a few hundred records then span partitions
    with Gallery(tmp_path / "g.db") as gallery:
        yield gallery


def make_distractors(rng, sample_count):
    return [
        (make_random_template(rng), f"s{sample_index // 3}", "LR"[sample_index % 2])
        for sample_index in range(sample_count)
    ]


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(1, 600), st.integers(1, 12))
def test_identify_returns_nearest_subjects_with_compare_distances(
    tmp_path_factory, seed, sample_count, k
):
    rng = np.random.default_rng(seed)
    samples, probe = make_distractors(rng, sample_count), make_random_template(rng)
    min_distances = {}
    for distance, subject in sorted(
        (compare(probe, template).distance, subject) for template, subject, _ in samples
    ):
        min_distances.setdefault(subject, distance)
    with (
        pytest.MonkeyPatch.context() as patch,
        Gallery(tmp_path_factory.mktemp("g") / "g.db") as gallery,
    ):
        patch.setattr(index, "_PARTITION_BYTES", 1)
        gallery.enroll_all(samples, bulk=True)
        result = gallery.identify(probe, k=k)
    assert [candidate.distance for candidate in result.candidates] == list(min_distances.values())[
        :k
    ]
    assert all(
        min_distances[candidate.subject] == candidate.distance for candidate in result.candidates
    )
    assert result.decision == "no match"
    assert result.subject is None


def test_enroll_all_refuses_duplicate_in_batch_and_occluded_iris(gallery):
    rng = np.random.default_rng(0)
    template, occluded = make_random_template(rng), make_random_template(rng, usable=0.15)
    samples = [
        (template, "a", "L"),
        (make_noisy_copy(rng, template), "b", "L"),
        (make_noisy_copy(rng, template), "a", "L"),
        (template, "a", "L"),
        (occluded, "c", ""),
    ]
    result = gallery.enroll_all(samples)
    assert result.enrolled == 2
    assert result.unchanged == 1
    assert "matches subject a" in str(result.refused[0])
    assert "usable" in str(result.refused[1])
    assert gallery.enroll_all(samples, bulk=True).enrolled == 1


def test_identify_threshold_decreases_with_gallery_size(gallery):
    rng, thresholds = np.random.default_rng(0), [Pipeline().threshold]
    for sample_count in 30, 300:
        gallery.enroll_all(make_distractors(rng, sample_count), force=True)
        thresholds.append(gallery.identify(make_random_template(rng)).threshold)
    assert (np.diff(thresholds) < 0).all()


@pytest.mark.slow
def test_identify_fast_keeps_mates_in_cascade(tmp_path, monkeypatch):
    cascade_calls, search_cascade = [], cascade.find_nearest_subjects
    monkeypatch.setattr(
        cascade,
        "find_nearest_subjects",
        lambda *args, **kwargs: cascade_calls.append(1) or search_cascade(*args, **kwargs),
    )
    rng, pipeline = np.random.default_rng(0), Pipeline()
    mates = [
        (pipeline.encode(render_image(identity, seed=1)), f"m{identity}", "L")
        for identity in range(6)
    ]
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all(make_distractors(rng, 10_000) + mates, bulk=True)
        probes = [
            pipeline.encode(render_image(identity, seed=2, rotation=3 * identity))
            for identity in range(6)
        ]
        fast_results, exact_results = (
            gallery.identify_all(probes, k=1, fast=fast) for fast in (True, False)
        )
    assert len(cascade_calls) == 1
    assert fast_results == exact_results
    assert [result.subject for result in fast_results] == [subject for _, subject, _ in mates]


def test_dedupe_finds_matching_and_uncompared_pairs(gallery):
    rng, pipeline = np.random.default_rng(0), Pipeline()
    samples = make_distractors(rng, 700)
    upright, rotated = (
        pipeline.encode(render_image(seed=1)),
        pipeline.encode(render_image(seed=2, rotation=3)),
    )
    duplicate_samples = [
        (make_noisy_copy(rng, samples[sample_index][0], shift=4), f"again {sample_index}", "L")
        for sample_index in (0, 255, 256, 699)
    ]
    occluded = Template.from_bits(upright.scheme, upright.code, upright.mask & False)
    gallery.enroll_all(
        [(upright, "x", "L"), *samples, *duplicate_samples, (rotated, "y", "R")], bulk=True
    )
    gallery.enroll(occluded, "hidden", force=True)
    gallery.remove("again 255")
    duplicates = gallery.dedupe()
    matches_by_subjects = {
        (pair.first.subject, pair.second.subject): pair.match for pair in duplicates.pairs
    }
    assert matches_by_subjects.keys() == {
        ("x", "y"),
        ("s0", "again 0"),
        ("s85", "again 256"),
        ("s233", "again 699"),
    }
    assert matches_by_subjects["x", "y"] == compare(upright, rotated)
    assert duplicates.not_compared_count == len(gallery) - 1
    assert len(duplicates.not_compared) == len(gallery) - 1
    assert duplicates.expected_false == pytest.approx(1e-4 * (len(gallery) - 1) / 2)


def test_gallery_stores_custom_kernel_bank(tmp_path):
    bank_path = tmp_path / "custom.txt"
    KernelBank([kernel[:, ::-1] for kernel in KernelBank.load().kernels][1:]).save(bank_path)
    with Gallery(tmp_path / "g.db", kernels=bank_path) as gallery:
        gallery.enroll(render_image(seed=1), "a")
    bank_path.unlink()
    with Gallery(tmp_path / "g.db") as gallery:
        assert gallery.identify(render_image(seed=2)).decision == "undecided"
        assert gallery.identify(render_image(seed=2), threshold=0.33).subject == "a"
        with pytest.raises(MismatchError):
            gallery.identify(Pipeline().encode(render_image()))
    with pytest.raises(MismatchError):
        Gallery(tmp_path / "g.db", "dense")


def test_enroll_all_accepts_osiris_codes(gallery, reference):
    gallery.enroll_all((reference / f"stock/{subject}1_code.bmp", subject, "") for subject in "ab")
    assert gallery.identify(reference / "images/b2.png").subject == "b"


def test_gallery_rejects_other_files_without_modifying_them(tmp_path):
    with Gallery(tmp_path / "newer.db") as gallery:
        gallery.enroll(render_image(), "a")
    for name, sql in (
        ("newer.db", "PRAGMA user_version=99"),
        ("other.db", "PRAGMA journal_mode=WAL; CREATE TABLE t (x)"),
    ):
        connection = sqlite3.connect(tmp_path / name)
        connection.executescript(sql)
        connection.close()
    (tmp_path / "text.db").write_text("hello " * 100)
    (tmp_path / "empty.db").touch()
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in original_contents:
        with pytest.raises(
            IrisError, match="upgrade" if path.name == "newer.db" else "not an osiriskit gallery"
        ):
            Gallery(path).enroll(render_image(), "b")
    assert original_contents == {path: path.read_bytes() for path in tmp_path.iterdir()}
