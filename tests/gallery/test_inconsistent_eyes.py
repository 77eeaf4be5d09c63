"""Two eyes that are not one person's left and right eye give no match."""

from dataclasses import replace

import numpy as np
import pytest

from osiriskit import Eye, Gallery, Pipeline, Template, compare
from osiriskit.decision.reasons import REASON_MESSAGES, Reason
from osiriskit.normalization.metadata import TemplateMetadata
from tests.helpers import make_noisy_copy, make_random_template, render_image

ANN_LEFT, ANN_RIGHT, BOB_LEFT, BOB_RIGHT, IMPOSTOR = (
    replace(
        make_random_template(np.random.default_rng(seed)), metadata=TemplateMetadata(restored=True)
    )
    for seed in range(5)
)
ANN = (ANN_LEFT, "ann", "L"), (ANN_RIGHT, "ann", "R")
BOB = (BOB_LEFT, "bob", "L"), (BOB_RIGHT, "bob", "R")


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        yield gallery


def make_frame(left, right, seed):
    return np.hstack([render_image(right, seed=seed), render_image(left, seed=seed)])


@pytest.mark.parametrize("probe_sides", ["LR", "  "])
@pytest.mark.parametrize("enrolled_sides", ["LR", "  "])
def test_verify_withholds_true_eye_with_impostor_eye(gallery, probe_sides, enrolled_sides):
    gallery.enroll_all(
        zip((ANN_LEFT, ANN_RIGHT), ["ann"] * 2, enrolled_sides, strict=True), bulk=True
    )
    left, right = map(Eye, (ANN_LEFT, IMPOSTOR), probe_sides, strict=True)
    candidate = gallery.verify(left, "ann", right)
    assert candidate.decision == "undecided"
    assert candidate.reason == REASON_MESSAGES[Reason.CONFLICTING_EYES]


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("samples", [(*ANN, *BOB), (ANN[0], BOB[1]), (ANN[0], *BOB)])
def test_identify_withholds_eyes_of_two_subjects(gallery, samples, k):
    gallery.enroll_all(samples, bulk=True)
    identification = gallery.identify(ANN_LEFT, BOB_RIGHT, k)
    assert {candidate.decision for candidate in identification.candidates} == {"undecided"}
    assert identification.reason == REASON_MESSAGES[Reason.CONFLICTING_EYES]


@pytest.mark.parametrize(
    "degraded_template",
    [
        replace(IMPOSTOR, metadata=TemplateMetadata(artifact_level=4, restored=True)),
        replace(IMPOSTOR, metadata=TemplateMetadata(noisy=True, restored=True)),
        Template.from_bits(
            IMPOSTOR.scheme, np.repeat(IMPOSTOR.code[..., :16], 32, 2), IMPOSTOR.mask
        ),
    ],
    ids=["overlay", "noisy", "low_texture"],
)
def test_verify_accepts_true_eye_with_degraded_other_eye(gallery, degraded_template):
    gallery.enroll_all(ANN, bulk=True)
    assert gallery.verify(ANN_LEFT, "ann", degraded_template).decision == "match"


def make_copy_at_fmr(template, min_fmr, max_fmr):
    """Return a noisy copy of `template` whose distance to it has an FMR in the open interval."""
    rng, calibration = np.random.default_rng(0), Pipeline().profile.calibration
    copies = (make_noisy_copy(rng, template, rng.uniform(0.4, 0.5)) for _ in range(500))
    return next(
        replace(copy, metadata=template.metadata)
        for copy in copies
        if min_fmr < calibration.get_fmr(compare(copy, template).distance) < max_fmr
    )


@pytest.mark.parametrize(
    ("blurred_role", "fmr_range", "expected_reason_code"),
    [
        (None, (0.02, 0.08), "conflicting_eyes"),
        ("probe", (0.02, 0.08), None),
        ("reference", (0.02, 0.08), None),
        ("probe", (0.12, 0.3), "conflicting_eyes"),
        ("reference", (0.12, 0.3), "conflicting_eyes"),
    ],
)
def test_verify_uses_larger_conflict_distance_for_blurred_eye(
    gallery, blurred_role, fmr_range, expected_reason_code
):
    right_eyes = {"probe": make_copy_at_fmr(ANN_RIGHT, *fmr_range), "reference": ANN_RIGHT}
    if blurred_role:
        metadata = TemplateMetadata(artifact_level=1, restored=True)
        right_eyes[blurred_role] = replace(right_eyes[blurred_role], metadata=metadata)
    gallery.enroll_all([ANN[0], (right_eyes["reference"], "ann", "R")], bulk=True)
    candidate = gallery.verify(Eye(ANN_LEFT, "L"), "ann", Eye(right_eyes["probe"], "R"))
    assert candidate.reason_code == expected_reason_code
    assert candidate.decision == ("undecided" if expected_reason_code else "match")


def test_verify_ignores_eye_that_was_not_enrolled(gallery):
    second_left = make_noisy_copy(np.random.default_rng(0), ANN_LEFT)
    gallery.enroll_all([(ANN_LEFT, "ann", ""), (second_left, "ann", "")], bulk=True)
    assert gallery.verify(ANN_LEFT, "ann", ANN_RIGHT).decision == "match"


@pytest.mark.parametrize("sides", ["LR", "LL", "  "])
def test_verify_withholds_same_eye_twice(gallery, sides):
    gallery.enroll_all(ANN, bulk=True)
    copy = make_noisy_copy(np.random.default_rng(0), ANN_LEFT)
    candidate = gallery.verify(Eye(ANN_LEFT, sides[0]), "ann", Eye(copy, sides[1]))
    assert candidate.decision == "undecided"
    assert candidate.reason == REASON_MESSAGES[Reason.SAME_EYE_TWICE]


def test_identify_reports_swapped_sides(gallery):
    gallery.enroll_all([*ANN, *BOB], bulk=True)
    identification = gallery.identify(Eye(BOB_LEFT, "R"), Eye(BOB_RIGHT, "L"))
    assert identification.reason == REASON_MESSAGES[Reason.SIDES_SWAPPED]
    assert [candidate.subject for candidate in identification.candidates] == ["bob", "ann"]


@pytest.mark.parametrize(
    ("left", "right", "decision", "reason_code"),
    [
        (1, 2, "match", None),
        (1, 3, "undecided", "conflicting_eyes"),
        (3, 2, "undecided", "conflicting_eyes"),
        (2, 1, "undecided", "sides_swapped"),
        (3, 4, "no match", None),
    ],
)
def test_compare_checks_both_eyes_of_binocular_frames(left, right, decision, reason_code):
    match = compare(make_frame(left, right, seed=1), make_frame(1, 2, seed=2))
    assert match.decision == decision
    assert match.reason_code == reason_code
