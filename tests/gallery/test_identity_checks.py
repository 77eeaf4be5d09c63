"""Enrollment never stores one person's iris under another's name."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import Gallery, Template
from osiriskit.errors import InvalidInputError, RefusedError
from osiriskit.gallery.enrollment import sample_encoding
from osiriskit.io.images.codecs import write_image
from tests.helpers import make_noisy_copy, make_random_template, render_image
from tests.io.iso import make_record_2011


def make_template(seed, **options):
    return make_random_template(np.random.default_rng(seed), **options)


def make_mate(template, seed=100):
    return make_noisy_copy(np.random.default_rng(seed), template)


def make_distractors(count):
    return [(make_template(1000 + index), f"s{index}", "L") for index in range(count)]


def get_reason_codes(result):
    return sorted(error.reason_code for error in result.refused)


LEFT, RIGHT, IMPOSTOR_LEFT, IMPOSTOR_RIGHT = map(make_template, range(4))
UNUSABLE = make_template(4, usable=0.15)


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(LEFT, "ann", "L")
        yield gallery


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("bulk", [False, True])
def test_enroll_all_mismatch_blocks_nonadjacent_rows(gallery, container, bulk, monkeypatch):
    monkeypatch.setattr("osiriskit.gallery.enrollment.operations._BULK_BATCH_SAMPLE_COUNT", 16)
    monkeypatch.setattr(sample_encoding, "_MAX_SPOOL_MEMORY_BYTES", 1)
    samples = [(IMPOSTOR_RIGHT, "ann", "R"), *make_distractors(40), (IMPOSTOR_LEFT, "ann", "L")]
    result = gallery.enroll_all(container(samples), bulk=bulk, allow="unverified_side")
    assert result.enrolled == 40
    assert get_reason_codes(result) == ["related_sample_refused", "subject_mismatch"]
    assert gallery.list("ann") == [("ann", "L", "")]


@pytest.mark.parametrize("container", [list, iter])
def test_enroll_all_duplicate_blocks_other_eye(gallery, container):
    samples = [(RIGHT, "bob", "R"), *make_distractors(20), (make_mate(LEFT), "bob", "L")]
    result = gallery.enroll_all(container(samples))
    assert get_reason_codes(result) == ["duplicate", "related_sample_refused"]
    assert "bob" not in {record.subject for record in gallery.list()}


@settings(max_examples=10)
@given(st.permutations(range(4)))
def test_enroll_all_outcome_is_independent_of_row_order(tmp_path_factory, order):
    samples = [
        (make_mate(LEFT), "ann", "L"),
        (RIGHT, "ann", "R"),
        (IMPOSTOR_LEFT, "bob", "L"),
        (IMPOSTOR_RIGHT, "bob", "L"),
    ]
    with Gallery(tmp_path_factory.mktemp("order") / "g.db") as gallery:
        gallery.enroll(LEFT, "ann", "L")
        gallery.enroll_all(samples[index] for index in order)
        assert [record.subject for record in gallery.list()] == ["ann"] * 3


@pytest.mark.parametrize("best", [None, 1])
def test_enroll_two_eye_capture_is_atomic(tmp_path, best):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(render_image(1), "ann", "L")
        with pytest.raises(RefusedError) as raised:
            gallery.enroll(
                make_record_2011(("L", render_image(1, seed=2)), ("R", render_image(2))),
                "bob",
                best=best,
            )
        assert raised.value.reason_code == "duplicate"
        assert len(gallery) == 1


def test_enroll_all_best_is_atomic_for_an_iterator(tmp_path):
    samples = [
        (render_image(2), "bob", "R"),
        (render_image(3), "cy", "L"),
        (render_image(1, seed=2), "bob", "L"),
    ]
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(render_image(1), "ann", "L")
        gallery.enroll_all(iter(samples), best=1)
        assert [record.subject for record in gallery.list()] == ["ann", "cy"]


def test_enroll_all_unusable_eye_does_not_block_other_eye(gallery):
    result = gallery.enroll_all([(UNUSABLE, "bob", "L"), (RIGHT, "bob", "R")])
    assert result.enrolled == 1
    assert get_reason_codes(result) == ["low_quality"]


def test_enroll_all_acknowledges_a_list_batch_by_batch(gallery):
    stored_counts = []
    gallery.enroll_all(
        make_distractors(40), acknowledge=lambda _: stored_counts.append(len(gallery) - 1)
    )
    assert stored_counts == [16, 32, 40]


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("stored_side", ["L", ""])
def test_enroll_all_new_side_needs_matching_eye(tmp_path, stored_side, bulk):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(LEFT, "ann", stored_side)
        result = gallery.enroll_all([(IMPOSTOR_RIGHT, "ann", "R")], bulk=bulk)
        assert get_reason_codes(result) == ["unverified_side"]
        samples = [(RIGHT, "ann", "R"), (make_mate(LEFT), "ann", "L")]
        assert gallery.enroll_all(samples, bulk=bulk).enrolled == 2


def test_enroll_all_resubmitted_template_is_a_matching_eye(gallery):
    result = gallery.enroll_all([(RIGHT, "ann", "R"), (LEFT, "ann", "L")])
    assert result.enrolled == 1
    assert result.unchanged == 1


def test_enroll_all_uncompared_mate_is_not_a_matching_eye(tmp_path):
    inner_rows = np.arange(len(LEFT.mask))[:, None] < len(LEFT.mask) // 2
    stored = Template.from_bits(LEFT.scheme, LEFT.code, LEFT.mask & inner_rows)
    disjoint = Template.from_bits(LEFT.scheme, IMPOSTOR_LEFT.code, LEFT.mask & ~inner_rows)
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(stored, "ann", "L")
        assert gallery.verify(disjoint, "ann").decision == "not compared"
        result = gallery.enroll_all([(disjoint, "ann", "L"), (IMPOSTOR_RIGHT, "ann", "R")])
        assert get_reason_codes(result) == ["unverified_side"] * 2


def test_enroll_all_bulk_does_not_compare_new_subject_across_batches(gallery, monkeypatch):
    monkeypatch.setattr("osiriskit.gallery.enrollment.operations._BULK_BATCH_SAMPLE_COUNT", 1)
    samples = [(IMPOSTOR_LEFT, "bob", "L"), (IMPOSTOR_RIGHT, "bob", "R"), (RIGHT, "bob", "R")]
    assert gallery.enroll_all(iter(samples), bulk=True).enrolled == 3


@pytest.mark.parametrize("template", [LEFT, make_mate(LEFT)], ids=["same", "mate"])
def test_enroll_refuses_iris_as_other_eye(gallery, template):
    with pytest.raises(RefusedError) as raised:
        gallery.enroll(template, "ann", "R")
    assert raised.value.reason_code == "side_conflict"
    assert gallery.list() == [("ann", "L", "")]


@pytest.mark.parametrize("template", [RIGHT, make_mate(RIGHT)], ids=["same", "mate"])
def test_enroll_all_refuses_one_iris_as_both_eyes(gallery, template):
    result = gallery.enroll_all([(RIGHT, "bob", "R"), (template, "bob", "L")])
    assert get_reason_codes(result) == ["related_sample_refused", "side_conflict"]


def test_enroll_all_correct_side_requires_every_sample_of_iris(gallery):
    gallery.enroll(mate := make_mate(LEFT), "ann", "L")
    result = gallery.enroll_all([(LEFT, "ann", "R")], correct_side=True)
    assert get_reason_codes(result) == ["side_conflict"]
    result = gallery.enroll_all([(LEFT, "ann", "R"), (mate, "ann", "R")], correct_side=True)
    assert result.corrected == 2
    assert gallery.list() == [("ann", "R", "")] * 2


@pytest.mark.parametrize(
    ("check_name", "sample"),
    [
        ("low_quality", (UNUSABLE, "bob", "L")),
        ("duplicate", (make_mate(LEFT), "bob", "L")),
        ("subject_mismatch", (IMPOSTOR_LEFT, "ann", "L")),
        ("unverified_side", (RIGHT, "ann", "R")),
        ("side_conflict", (make_mate(LEFT), "ann", "R")),
    ],
)
def test_enroll_all_allow_overrides_only_named_check(gallery, check_name, sample):
    check_names = {
        "low_quality",
        "duplicate",
        "subject_mismatch",
        "unverified_side",
        "side_conflict",
    }
    (error,) = gallery.enroll_all([sample], allow=check_names - {check_name}).refused
    assert error.reason_code == check_name
    assert str(error).endswith(f"set `allow` to {check_name}")
    assert "force" not in str(error)
    assert gallery.enroll(*sample, allow=[check_name])


@pytest.mark.parametrize("allow", ["duplicates", ["related_sample_refused"], True])
def test_enroll_rejects_unknown_allow_value(gallery, allow):
    with pytest.raises(InvalidInputError, match="`allow` must be one of duplicate, "):
        gallery.enroll(RIGHT, "bob", allow=allow)


def test_enroll_command_reports_reason_code_and_accepts_allow(cli, gallery):
    RIGHT.save("right.iris")
    command = "gallery", "enroll", "g.db", "right.iris", "--subject", "ann", "--eye", "right"
    result = cli(*command, "--json")
    assert result.code == 3
    assert result.json["refused"][0]["reason_code"] == "unverified_side"
    assert "set --allow to unverified_side" in result.err
    assert cli(*command, "--allow", "everything").code == 2
    assert cli(*command, "--allow", "duplicate", "--allow", "unverified_side").code == 0


@pytest.mark.parametrize("options", [{}, {"bulk": True}, {"best": 1}])
@pytest.mark.parametrize("source_kind", ["array", "file"])
def test_enroll_all_reads_reused_source_before_next_item(tmp_path, source_kind, options):
    def stream_samples():
        buffer, path = np.empty_like(render_image()), tmp_path / "frame.png"
        for identity in 1, 2, 3:
            buffer[:] = render_image(identity)
            write_image(path, buffer)
            yield buffer if source_kind == "array" else path, f"person{identity}", "L"

    with Gallery(tmp_path / "g.db") as gallery:
        assert gallery.enroll_all(stream_samples(), **options).enrolled == 3
        assert gallery.verify(render_image(1), "person1").hamming == 0


def test_enroll_all_copies_reused_template_buffer(gallery):
    def read_templates():
        template = Template(LEFT.scheme, np.empty_like(LEFT.planes))
        for source, subject, side in make_distractors(3):
            template.planes[:] = source.planes
            yield template, subject, side

    gallery.enroll_all(read_templates(), bulk=True)
    assert gallery.verify(make_distractors(1)[0][0], "s0").hamming == 0


@pytest.fixture
def source_gallery(tmp_path):
    with Gallery(tmp_path / "other.db") as gallery:
        yield gallery


@pytest.mark.parametrize("bulk", [False, True])
def test_merge_shared_name_needs_matching_eye(gallery, source_gallery, bulk):
    source_gallery.enroll_all([(RIGHT, "ann", "R"), *make_distractors(70)], bulk=True)
    with pytest.raises(RefusedError, match="`prefix`") as raised:
        gallery.merge(source_gallery, bulk=bulk)
    assert raised.value.reason_code == "unverified_side"
    assert len(gallery) == 1
    source_gallery.enroll(make_mate(LEFT), "ann", "L", allow="unverified_side")
    assert gallery.merge(source_gallery, bulk=bulk).enrolled == 72


def test_merge_command_prefix_separates_shared_name(cli, gallery, source_gallery):
    source_gallery.enroll(IMPOSTOR_RIGHT, "ann", "R")
    assert cli("gallery", "merge", "g.db", "other.db").code == 3
    assert cli("gallery", "merge", "g.db", "other.db", "--prefix", "b-").code == 0
    assert gallery.list() == [("ann", "L", ""), ("b-ann", "R", "")]


@pytest.mark.parametrize("flags", [[], ["--bulk"], ["--force"], ["--prefix", "b-"]])
def test_merge_command_skips_erased_subject(cli, gallery, source_gallery, flags):
    source_gallery.enroll_all(
        [(RIGHT, "ann", "R"), (LEFT, "ann", "L"), (IMPOSTOR_LEFT, "bob", "L")]
    )
    gallery.remove("ann")
    command = "gallery", "merge", "g.db", "other.db", "--json", *flags
    result = cli(*command)
    assert result.json["enrolled"] == 1
    assert result.json["skipped_erased"] == 2
    assert "Left out 2 samples of erased subjects; --include-erased" in result.err
    assert cli(*command, "--include-erased").json["enrolled"] == 2


def test_enroll_accepts_erased_subject_again(gallery):
    gallery.remove("ann")
    assert gallery.enroll(LEFT, "ann", "L")
