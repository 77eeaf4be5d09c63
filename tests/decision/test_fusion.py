"""The formula that fuses two eyes' evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.decision.fusion import ScoreFusion
from osiriskit.decision.policy import convert_margin_to_fmr, get_z_offset
from osiriskit.profile import Profile
from tests.evaluation import reference_metrics

CALIBRATION = Profile.load("osiris").calibration
DISTANCES = st.floats(0.2, 0.5) | st.just(np.inf)


@given(DISTANCES, DISTANCES, st.integers(1, 4), st.integers(1, 4))
def test_fuse_distances_matches_reference(left_distance, right_distance, left_count, right_count):
    trial_count = left_count * right_count / (left_count + right_count)
    actual = ScoreFusion(CALIBRATION).fuse_distances(
        *np.array([left_distance, right_distance, trial_count])
    )
    assert actual == pytest.approx(
        reference_metrics.make_reference_fusion(CALIBRATION)(
            [left_distance] * left_count, [right_distance] * right_count
        )
    )


@given(DISTANCES)
def test_fuse_distances_preserves_single_eye_distance(distance):
    assert ScoreFusion(CALIBRATION).fuse_distances(*np.array([distance, np.nan, 1])) == distance


@pytest.mark.parametrize("profile", ["standard", "osiris"])
def test_fuse_distances_preserves_fmr_of_independent_impostors(profile):
    calibration, rng = Profile.load(profile).calibration, np.random.default_rng(0)
    rates = np.geomspace(1e-9, 1, 400)
    distances = [calibration.get_threshold(r) if r <= calibration.rates[0] else 0.5 for r in rates]
    left_distances, right_distances = np.interp(
        np.log(rng.random((2, 400_000))), np.log(rates), distances
    )
    fused_distances = ScoreFusion(calibration).fuse_distances(
        left_distances, right_distances, np.ones(len(left_distances))
    )
    for rate in 1e-2, 1e-3, 1e-4:
        expected_count, actual_count = (
            rate * len(left_distances),
            (fused_distances <= calibration.get_threshold(rate)).sum(),
        )
        assert 0.3 * expected_count < actual_count < expected_count + 4 * expected_count**0.5


@pytest.mark.parametrize("fmr", [0.1, 1e-5, 1e-13, 1e-100])
def test_convert_margin_to_fmr_inverts_get_z_offset(fmr):
    assert convert_margin_to_fmr(get_z_offset(fmr)) / fmr == pytest.approx(1)
    assert convert_margin_to_fmr(-np.inf) == 1
    assert convert_margin_to_fmr(np.inf) == 0
