"""Undecided, mirrored and upside-down duplicates are refused at enrollment."""

import numpy as np
import pytest

from osiriskit import Gallery, Pipeline, Template
from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.errors import RefusedError
from osiriskit.gallery.enrollment.duplicate_check import compute_duplicate_thresholds
from osiriskit.gallery.enrollment.orientations import reorient_planes
from osiriskit.normalization.strip import Strip
from osiriskit.profile import Profile
from tests.helpers import render_image

TRANSFORMS = {
    "mirrored": np.fliplr,
    "flipped vertically": np.flipud,
    "rotated by 180 degrees": np.flip,
}


@pytest.mark.parametrize("profile", ["standard", "dense"])
@pytest.mark.parametrize("orientation", TRANSFORMS)
def test_enroll_refuses_reoriented_duplicate(tmp_path, orientation, profile):
    template = Pipeline(profile).encode(TRANSFORMS[orientation](render_image(1, seed=2)))
    with Gallery(tmp_path / "g.db", profile) as gallery:
        gallery.enroll(render_image(1, seed=1), "ann", "L")
        with pytest.raises(RefusedError, match=f"when {orientation}, it matches") as raised:
            gallery.enroll(template, "bob", "L", allow="duplicate")
        assert raised.value.reason_code == "possible_duplicate"
        assert gallery.enroll(template, "bob", "L", allow="possible_duplicate")


@pytest.mark.parametrize(("subject", "enrolled_count"), [("bob", 1), ("ann", 0)])
def test_enroll_all_refuses_mirrored_eye_in_same_batch(tmp_path, subject, enrolled_count):
    samples = [
        (render_image(1, seed=1), "ann", "L"),
        (np.fliplr(render_image(1, seed=2)), subject, "R"),
    ]
    with Gallery(tmp_path / "g.db") as gallery:
        result = gallery.enroll_all(samples)
    assert result.enrolled == enrolled_count
    assert result.refused[-1].reason_code == "possible_duplicate"


def test_enroll_refuses_undecided_duplicate(tmp_path):
    template = Pipeline().encode(render_image(1))
    mask = template.mask.copy()
    # The pair agrees only in the outer rows, as two eyes behind one patterned lens do.
    code = Pipeline().encode(render_image(2)).code.copy()
    code[:, 5:] = template.code[:, 5:]
    probe = Template.from_bits(template.scheme, code, mask)
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(template, "ann", "L")
        assert gallery.identify(probe).decision == "undecided"
        with pytest.raises(RefusedError, match="may match subject ann") as raised:
            gallery.enroll(probe, "bob", "L")
        assert raised.value.reason_code == "possible_duplicate"


@pytest.mark.parametrize(
    ("name", "min_agreement"), [("standard", 0.999), ("dense", 0.99), ("learned", 0.8)]
)
def test_reorient_planes_predicts_code_of_reversed_strip(name, min_agreement):
    pipeline = Pipeline(name)
    strip = pipeline.unroll(render_image())
    expected = pipeline.encode(Strip(strip.image[:, ::-1], strip.mask[:, ::-1], strip.normalizer))
    variants = reorient_planes(pipeline.encode(strip).planes[None], pipeline.profile)
    actual = Template(expected.scheme, variants[0, 2])
    assert (actual.code == expected.code)[:, expected.mask].mean() >= min_agreement
    assert np.array_equal(actual.mask, expected.mask)


@pytest.mark.parametrize("sample_count", [1, 100, 10**6])
def test_duplicate_thresholds_keep_fpir(sample_count):
    calibration = Profile.load().calibration
    upright, reoriented = compute_duplicate_thresholds(ThresholdPolicy(), calibration, sample_count)
    fpir = sample_count * (calibration.get_fmr(upright) + 3 * calibration.get_fmr(reoriented))
    assert fpir <= 1.001e-4
