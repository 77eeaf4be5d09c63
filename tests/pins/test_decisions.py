"""Each bundled profile keeps its distances and decisions on stored templates of synthetic eyes."""

import numpy as np
import pytest

from osiriskit import Pipeline
from tests.helpers import STORED, read_csv_rows

PINS = STORED / "pins/decisions"
PROFILES = "standard", "dense", "learned", "osiris", "standard-1", "dense-1"


@pytest.mark.parametrize("profile", PROFILES)
def test_match_gives_pinned_scores_and_decisions(profile):
    pipeline, templates = Pipeline(profile), np.load(PINS / f"{profile}.npz")
    for expected in read_csv_rows(PINS / f"{profile}.csv"):
        probe, reference = (templates[expected[key]].tobytes() for key in ("probe", "reference"))
        match = pipeline.match(probe, reference)
        assert match.decision == expected["decision"], expected
        for key in "distance", "hamming", "rotation_deg", "bits":
            expected_value = (
                pytest.approx(float(expected[key]), abs=2e-6) if expected[key] else None
            )
            assert getattr(match, key) == expected_value, expected
