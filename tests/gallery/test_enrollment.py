"""Enrollment validates labels, templates and thresholds."""

import unicodedata

import numpy as np
import pytest

from osiriskit import Gallery, IrisError, Pipeline, Template
from osiriskit.errors import MismatchError, RefusedError
from tests.helpers import make_noisy_copy, make_random_template, render_image

LEFT, RIGHT, IMPOSTOR = (make_random_template(np.random.default_rng(seed)) for seed in range(3))


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(LEFT, "ann", "L")
        yield gallery


@pytest.mark.parametrize("eye", ["L", ""])
def test_enroll_refuses_impostor_for_existing_subject(gallery, eye):
    with pytest.raises(RefusedError, match="does not match subject ann"):
        gallery.enroll(IMPOSTOR, "ann", eye)
    assert gallery.verify(IMPOSTOR, "ann").decision == "no match"


def test_enroll_all_mismatch_within_new_subject_stores_nothing(gallery):
    result = gallery.enroll_all([(RIGHT, "bob", "R"), (IMPOSTOR, "bob", "R")])
    assert result.enrolled == 0
    assert len(result.refused) == 2


def test_enroll_accepts_low_quality_mate(tmp_path):
    noisy_mate = make_noisy_copy(np.random.default_rng(11), LEFT, flips=0.4)
    # sector alignment would match it
    with Gallery(tmp_path / "g.db", "standard-1") as gallery:
        gallery.enroll(LEFT, "ann", "L")
        assert gallery.verify(noisy_mate, "ann").decision == "no match"
        assert gallery.enroll(noisy_mate, "ann", "L")


def test_enroll_force_overrides_subject_checks(gallery):
    assert gallery.enroll(RIGHT, "ann", "R", force=True)
    assert gallery.enroll(IMPOSTOR, "ann", "L", force=True)


def test_gallery_applies_default_threshold_and_fmr(gallery):
    mate = make_noisy_copy(np.random.default_rng(10), LEFT, flips=0.33)
    gallery.enroll(mate, "duplicate", force=True)
    for settings in {"threshold": 0.1}, {"fmr": 1e-40}:
        with Gallery(gallery.path, **settings) as strict_gallery:
            assert strict_gallery.verify(mate, "ann").decision == "no match"
            assert strict_gallery.verify(mate, "ann", threshold=0.35).decision == "match"
            assert strict_gallery.identify(mate).threshold == Pipeline(**settings).threshold
            assert not strict_gallery.dedupe().pairs
    assert gallery.dedupe().pairs


def test_verify_rejects_fmr_above_one_for_several_samples(gallery):
    gallery.enroll(RIGHT, "ann", "R", allow="unverified_side")
    with pytest.raises(IrisError, match="between 0 and 1"):
        gallery.verify(LEFT, "ann", fmr=1.9)


def test_enroll_never_stores_invalid_planes(gallery):
    for planes in LEFT.planes[:, :, :32], LEFT.planes.astype(int):
        with pytest.raises(IrisError, match="planes"):
            gallery.enroll(Template(LEFT.scheme, planes), "bob", force=True)
    assert gallery.identify(LEFT).subject == "ann"


def test_enroll_all_continues_after_invalid_label(gallery):
    result = gallery.enroll_all([(RIGHT, "", "L"), (RIGHT, "bob", "up"), (IMPOSTOR, "cy", "L")])
    assert result.enrolled == 1
    assert len(result.refused) == 2
    assert len(gallery) == 2


def test_enroll_command_corrects_side(cli, gallery):
    LEFT.save("left.iris")
    command = "gallery", "enroll", "g.db", "left.iris", "--subject", "ann"
    assert cli(*command, "--eye", "right", "--correct-side").out.startswith("corrected ann R")
    assert cli(*command).out.startswith("unchanged")
    assert gallery.list() == [("ann", "R", "")]


def test_enroll_all_normalizes_unicode_subject_names(gallery):
    composed, decomposed = (unicodedata.normalize(form, "José") for form in ("NFC", "NFD"))
    gallery.enroll_all([(RIGHT, composed, "R"), (IMPOSTOR, decomposed, "L")])
    assert gallery.remove(decomposed) == 2
    assert [record.subject for record in gallery.list()] == ["ann"]


def test_enroll_all_preserves_order_of_templates_and_images(gallery):
    samples = [(RIGHT, "bob", "R"), (render_image(), "cy", "L"), (IMPOSTOR, "di", "L")]
    assert gallery.enroll_all(samples, bulk=True).enrolled == 3
    assert [record.subject for record in gallery.list()] == ["ann", "bob", "cy", "di"]


def test_enroll_all_refuses_template_of_other_scheme(gallery):
    dense_template = make_random_template(
        np.random.default_rng(1), Pipeline("dense").profile.scheme
    )
    result = gallery.enroll_all([(RIGHT, "bob", "R"), (dense_template, "cy", "L")], bulk=True)
    assert result.enrolled == 1
    assert [type(error) for error in result.refused] == [MismatchError]
