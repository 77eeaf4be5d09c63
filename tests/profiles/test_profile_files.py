"""The keys of a profile file, its validation, and its conventions."""

import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import KernelBank, Pipeline, Points
from osiriskit.decision.guard import Guard
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.refinement import Refinement
from osiriskit.profile import Profile
from tests.helpers import REFERENCE, STORED

# Every value is distinct, so a key that is mapped to another field fails.
STORED_MATCHER = json.loads("""{
 "rule": {"reach": 64, "step": 2, "shift_masks": true, "scaling": 0.1, "typical": 0.6,
  "least_overlap": 0.06, "handicap": 0.5, "sparse": 0.2, "usual_shift": 23},
 "refinement": {"cutoff": 0.415, "gain": 0.85, "overlap_power": 0.8, "spread_power": 0.25,
  "usual_spread": 19, "rotation_penalty": 0.5},
 "guard": {"floor": 1, "area": 2, "doubts": [3, 4, 5, 6], "mirror": [7, 8], "rotation": [9, 10],
  "outer": [11, 12], "lens": [13, 14], "inner": [15, 16], "unrestored": 17,
  "unrestored_lens": [18, 19], "coarse": 20, "shared": 21, "unrestored_mirror": [22, 23]}
}""")
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab\0", max_size=3),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=2), values),
    max_leaves=4,
)


def make_document(name="standard"):
    return json.loads(Profile.load(name).to_json())


def test_to_json_writes_the_pinned_keys():
    document = make_document()
    expected = "format name conventions normalizer rule refinement guard thresholds fingerprint"
    expected += " points row_padding column_padding kernels"
    assert list(document) == expected.split()
    assert list(document["thresholds"]) == ["rates", "distances", "pairs"]
    assert list(document["points"]) == ["shape", "gaps"]


def test_from_json_maps_each_stored_key_to_its_field():
    matcher = Profile.from_json(json.dumps(make_document() | STORED_MATCHER)).matcher
    assert matcher.rule == HammingParameters(
        max_shift=64,
        shift_step=2,
        shift_masks=True,
        overlap_weight=0.1,
        reference_overlap=0.6,
        min_overlap=0.06,
        rotation_penalty=0.5,
        sparse_overlap=0.2,
        nominal_shift=23,
    )
    assert matcher.refinement == Refinement(
        cutoff=0.415,
        gain=0.85,
        overlap_power=0.8,
        null_variance_power=0.25,
        nominal_null_variance=19,
        rotation_penalty=0.5,
    )
    assert matcher.guard == Guard(
        base_z_score=1,
        overlap_penalty=2,
        artifact_penalties=(3, 4, 5, 6),
        mirror_symmetry_penalty=(7, 8),
        rotational_symmetry_penalty=(9, 10),
        outer_ring_penalty=(11, 12),
        contact_lens_penalty=(13, 14),
        inner_ring_penalty=(15, 16),
        unrestored_penalty=17,
        unrestored_lens_penalty=(18, 19),
        low_texture_penalty=20,
        shared_artifact_penalty=21,
        unrestored_mirror_penalty=(22, 23),
    )


def test_to_json_writes_the_matcher_that_was_read():
    document = make_document() | STORED_MATCHER
    assert json.loads(Profile.from_json(json.dumps(document)).to_json()) == document


def test_from_json_accepts_an_integer_written_as_a_float():
    text = Profile.load().to_json().replace('"reach": 64', '"reach": 32.0')
    assert Profile.from_json(text).matcher.rule.max_shift == 32


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("guard", "mirror", 1.3, "guard.mirror: expected 'array', got 1.3"),
        ("guard", "lens", [1, 2, 3], "guard.lens: expected 'array' of length 2, got [1, 2, 3]"),
        ("guard", "floor", [6, 7], "guard.floor: expected 'float', got [6, 7]"),
        ("guard", "outer", [1, float("nan")], "guard.outer[1]: expected 'float', got 'NaN'"),
        ("guard", "flor", 6, "guard: object contains unknown field 'flor'"),
        ("rule", "reach", "far", "rule.reach: expected 'int', got 'far'"),
        ("thresholds", "pairs", None, "thresholds.pairs: expected 'int', got None"),
        pytest.param("thresholds", "pairs", 10**400, "thresholds.pairs: expected 'int'", id="huge"),
        ("points", "gaps", [1, -2], "points.gaps[1]: expected 'int' >= 0, got -2"),
    ],
)
def test_match_command_reports_an_invalid_key_and_its_value(
    cli, tmp_path, section, key, value, message
):
    document = make_document()
    document[section][key] = value
    (tmp_path / "p.json").write_text(json.dumps(document))
    result = cli("match", *[STORED / "2-standard.iris"] * 2, "--profile", "p.json")
    assert result.code == 2
    assert f"p.json: {message}" in result.err


def test_from_json_makes_old_thresholds_of_a_small_set_stricter_once():
    thresholds = {"rates": [0.316, 0.1, 0.0316], "distances": [0.45, 0.44, 0.435], "pairs": 504}
    profile = Profile.from_json(json.dumps(make_document() | {"thresholds": thresholds}))
    assert profile.calibration.get_threshold(0.0316) < 0.435
    assert profile.calibration.get_threshold(1e-5) <= Pipeline().threshold
    assert Profile.from_json(profile.to_json()).calibration == profile.calibration


def test_from_json_refuses_a_newer_format():
    with pytest.raises(InvalidInputError, match="got 4; upgrade"):
        Profile.from_json(json.dumps(make_document() | {"format": 4}))


@settings(max_examples=200)
@given(st.data(), JSON_VALUES)
def test_from_json_raises_only_iris_errors(data, value):
    pipeline = Pipeline(kernels=KernelBank([[[1, -1]]]), points=Points([[1, 2]]))
    parent = document = json.loads(pipeline.profile.to_json())
    key = data.draw(st.sampled_from(list(document)))
    while isinstance(child := parent[key], dict | list) and data.draw(st.booleans()):
        keys = list(child) if isinstance(child, dict) else range(len(child))
        parent, key = child, data.draw(st.sampled_from(keys))
    parent[key] = value
    with contextlib.suppress(IrisError):
        text = Profile.from_json(json.dumps(document)).to_json()
        assert Profile.from_json(text).to_json() == text


@pytest.mark.parametrize(("name", "label"), [("osiris", "renamed"), ("standard", "osiris")])
@pytest.mark.parametrize(
    "options", [{"kernels": REFERENCE / "filters-even.txt"}, {"strip_shape": (64, 1024)}]
)
def test_profile_name_has_no_effect(name, label, options):
    renamed = Profile.from_json(replace(Profile.load(name), name=label).to_json())
    actual, expected = Pipeline(renamed, **options).profile, Pipeline(name, **options).profile
    assert actual.scheme == expected.scheme
    assert actual.matcher == expected.matcher


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("name", "expected"), [("osiris", "osiris"), ("site", "standard")])
def test_from_json_infers_conventions_from_the_name_in_old_formats(version, name, expected):
    document = json.loads((STORED / f"{version}-profile.json").read_text()) | {"name": name}
    assert Profile.from_json(json.dumps(document)).conventions == expected
