"""Thresholds that are measured on small datasets."""

import json
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Pipeline, evaluate
from osiriskit.decision.calibration import CALIBRATION_RATES, Calibration
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.profile import Profile
from osiriskit.profiles.serialization import CALIBRATION_SCHEMA, parse_calibration

# What format 2 stored for 8 synthetic subjects. It extrapolated to 0.4055 at an FMR of 1e-5.
STORED_SMALL_SET = {
    "rates": [0.316, 0.1, 0.0316],
    "distances": [0.461437, 0.453716, 0.449219],
    "pairs": 504,
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("standard", (0.38933, 0.35390)), ("osiris", (0.30523, 0.23088))],
)
def test_bundled_calibration_has_no_margin(name, expected):
    calibration = Profile.load(name).calibration
    assert calibration.get_threshold(1e-5) == pytest.approx(expected[0], abs=1e-9)
    assert calibration.get_threshold(1e-9) == pytest.approx(expected[1], abs=1e-5)


def test_profile_from_json_adds_margin_to_small_set():
    standard_profile = Profile.load("standard")
    text = json.dumps(json.loads(standard_profile.to_json()) | {"thresholds": STORED_SMALL_SET})
    assert Profile.from_json(text).calibration.get_threshold(1e-5) < 0.38933


def test_parse_calibration_adds_margin_once():
    calibration = parse_calibration(STORED_SMALL_SET)
    stored_text = json.dumps(CALIBRATION_SCHEMA.serialize_value(calibration))
    assert calibration.get_threshold(1e-5) == pytest.approx(0.3646, abs=1e-4)
    assert parse_calibration(json.loads(stored_text)) == calibration


def test_evaluate_measures_strict_threshold_on_small_set(templates, tmp_path):
    samples = [(template, name[:3], name[4]) for name, template in templates.items()]
    profile = evaluate(samples[:48]).runs[0].profile
    (tmp_path / "profile.json").write_text(profile.to_json())
    assert profile.calibration.pair_count == 504
    assert profile.calibration.subject_count == 8
    assert Pipeline(tmp_path / "profile.json").threshold <= 0.38933


@pytest.mark.parametrize("images_per_eye", [3, 20])
def test_calibration_keeps_fmr_with_correlated_pairs(images_per_eye):
    """Each pair of 6 eyes has its own mean distance, so more images add little information."""
    rng, population = np.random.default_rng(0), NormalDist(0.45, np.hypot(0.01, 0.005))
    exceeded_count = 0
    for _ in range(100):
        means = rng.normal(0.45, 0.01, 15).repeat(images_per_eye**2)
        calibration = ErrorCurve.from_distances(
            np.empty(0), rng.normal(means, 0.005)
        ).compute_calibration(6)
        exceeded_count += population.cdf(calibration.get_threshold(1e-5)) > 1e-5
    assert exceeded_count <= 5


@given(st.floats(-12, -2), st.floats(0.001, 0.03))
def test_extend_with_reference_is_never_looser_than_either_table(exponent, step):
    bundled = Profile.load("standard").calibration
    measured = Calibration(CALIBRATION_RATES[:3], (0.46, 0.46 - step, 0.46 - 2 * step), 504)
    extended, fmr = measured.extend_with_reference(bundled), 10**exponent
    assert extended.get_threshold(fmr) <= bundled.get_threshold(fmr) + 1e-9
    assert extended.get_threshold(fmr) <= measured.get_threshold(fmr) + 1e-4
    assert not extended.is_measured(fmr)
