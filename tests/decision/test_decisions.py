"""Policies, the truth value of a match, and reason codes."""

from pathlib import Path

import numpy as np
import pytest

from osiriskit import Gallery, Match, Pipeline
from osiriskit.decision.policy import DECISIONS, ThresholdPolicy
from osiriskit.errors import InvalidInputError
from tests.helpers import make_random_template, read_csv_rows

CALIBRATION = Pipeline().profile.calibration


@pytest.mark.parametrize("decision", DECISIONS)
def test_match_is_true_only_for_match(decision):
    assert bool(Match("", "", 0.1, 0.1, 0, 100, decision)) == (decision == "match")


@pytest.mark.parametrize(
    ("policy", "expected_fmr"),
    [
        (ThresholdPolicy(fmr=1e-5), 1e-7),
        (ThresholdPolicy(fmr=1e-9), 1e-9),
        (ThresholdPolicy(fpir=0.1), 1e-4),
    ],
)
def test_policy_keeps_search_within_fpir(policy, expected_fmr):
    assert policy.get_search_threshold(CALIBRATION, 1000) == pytest.approx(
        CALIBRATION.get_threshold(expected_fmr)
    )


def test_gallery_fmr_keeps_scaling_by_size(tmp_path):
    rng = np.random.default_rng(0)
    with Gallery(tmp_path / "g.db", fmr=1e-5) as gallery:
        gallery.enroll_all(
            [(make_random_template(rng), f"s{n}", "L") for n in range(100)], bulk=True
        )
        threshold = gallery.identify(make_random_template(rng)).threshold
    assert threshold == pytest.approx(CALIBRATION.get_threshold(1e-6))


@pytest.mark.parametrize("value", ["0.3", True, [0.3]])
@pytest.mark.parametrize("name", ["threshold", "fmr"])
def test_pipeline_rejects_non_numeric_policy(name, value):
    with pytest.raises(InvalidInputError, match=f"`{name}` must be a number"):
        Pipeline(**{name: value})


def test_match_replaces_earlier_scores_file_and_writes_reason_codes(cli):
    rng = np.random.default_rng(0)
    make_random_template(rng).save("a.iris")
    make_random_template(rng, usable=0).save("masked.iris")
    Path("corrupt.iris").write_bytes(Path("a.iris").read_bytes()[:-1])
    Path("pairs.txt").write_text("a.iris a.iris\na.iris masked.iris\na.iris corrupt.iris\n")
    Path("s.csv").write_text("probe,reference,distance,hamming,rotation_deg,bits,decision,reason\n")
    cli("match", "--pairs", "pairs.txt", "-o", "s.csv")
    actual = [row["reason_code"] for row in read_csv_rows("s.csv")]
    assert actual == ["", "insufficient_overlap", "invalid_input"]
