"""Impostors that share a camera artifact must not match."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest

from osiriskit import Gallery, IrisError, Pipeline, Template, Workers, compare, evaluate
from osiriskit.decision.reasons import REASON_MESSAGES, Reason
from osiriskit.errors import RefusedError
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.profile import Profile
from tests.helpers import make_random_template, read_csv_rows, render_image

PROFILES = "standard", "dense", "osiris"
Y, X = np.indices((280, 320))
ANGLE, RADIUS = np.arctan2(Y - 140, X - 160), np.hypot(Y - 140, X - 160)


def render_banded_image(identity, seed=0):
    bands = 18 * np.sin(Y / 2.1)
    return np.clip(render_image(identity, seed=seed) + bands, 0, 255).astype(np.uint8)


def render_disc(seed, texture):
    """Render a disc of `texture` with a dark center, on a bright background."""
    rng = np.random.default_rng(seed)
    image = np.where(RADIUS < 35, 20, np.where(RADIUS < 90, texture, 200))
    image = cv2.GaussianBlur(image.astype(float), (0, 0), 1) + rng.normal(0, 1.5, X.shape)
    return np.clip(image, 0, 255).astype(np.uint8)


DISC_TEXTURES = {
    "flat": 100,
    "wheel": 100 + 45 * np.sign(np.sin(12 * ANGLE)),
    "button": 100 + 35 * np.sin(RADIUS / 3),
}


def decide_all_pairs(pipeline, images):
    encoded = pipeline.encode_all(images, Workers(1))
    templates = [template for template in encoded if isinstance(template, Template)]
    return [pipeline.match(*pair).decision for pair in itertools.combinations(templates, 2)]


def make_unguarded_pipeline(name):
    profile = Profile.load(name)
    return Pipeline(
        replace(profile, matcher=replace(profile.matcher, guard=None)),
        threshold=Pipeline(name).threshold,
    )


@pytest.fixture(scope="module")
def impostor_images():
    return [render_banded_image(identity) for identity in range(6)]


@pytest.mark.parametrize("profile", PROFILES)
def test_guard_prevents_false_matches_from_banding(profile, impostor_images):
    decisions = decide_all_pairs(Pipeline(profile), impostor_images)
    assert len(decisions) == 15
    assert "match" not in decisions


@pytest.mark.parametrize("profile", ["standard-1", "dense-1", "osiris"])
def test_match_accepts_banded_impostors_without_guard(profile, impostor_images):
    assert decide_all_pairs(make_unguarded_pipeline(profile), impostor_images).count("match") >= 3


@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_match_accepts_banded_genuine_pairs(profile):
    assert (
        Pipeline(profile).match(render_banded_image(1, seed=1), render_image(1, seed=2)).decision
        == "match"
    )
    assert (
        Pipeline(profile)
        .match(render_banded_image(2, seed=1), render_banded_image(2, seed=2))
        .decision
        == "match"
    )


@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_guard_rejects_banded_impostors_against_unrestored_template(profile, impostor_images):
    unrestored_template = Pipeline(f"{profile}-1").encode(impostor_images[0])
    assert all(
        compare(probe, unrestored_template).decision != "match" for probe in impostor_images[1:]
    )


def test_guard_is_stricter_for_two_unrestored_templates():
    unrestored_pipeline, pipeline, decision_pairs = Pipeline("standard-1"), Pipeline(), []
    unrestored, impostor = (
        unrestored_pipeline.encode(render_image(1)),
        unrestored_pipeline.encode(render_image(2)),
    )
    restored = Template.from_bits(
        unrestored.scheme, unrestored.code, unrestored.mask, TemplateMetadata(restored=True)
    )
    for split_column in range(256, 512, 4):
        code = np.where(np.arange(512) < split_column, impostor.code, unrestored.code)
        probe = Template.from_bits(unrestored.scheme, code, unrestored.mask, unrestored.metadata)
        decision_pairs.append(
            [pipeline.match(probe, template).decision for template in (restored, unrestored)]
        )
    assert ["match", "undecided"] in decision_pairs
    assert ["undecided", "match"] not in decision_pairs


@pytest.mark.parametrize("profile", PROFILES)
def test_match_rejects_discs_wheels_and_buttons(profile):
    images = [render_disc(seed, texture) for texture in DISC_TEXTURES.values() for seed in (1, 2)]
    decisions = decide_all_pairs(Pipeline(profile), [*images, images[2]])
    assert decisions
    assert "match" not in decisions


@pytest.fixture
def periodic_match(tmp_path, monkeypatch):
    """The match of a.iris and b.iris, whose bits are periodic in angle."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    template = make_random_template(rng, usable=1)
    code = np.tile(template.code[..., :64], 8)
    for name in "ab":
        noisy_code = code ^ (rng.random(code.shape) < 0.05)
        Template.from_bits(template.scheme, noisy_code, template.mask).save(f"{name}.iris")
    return compare("a.iris", "b.iris")


def test_guard_reports_distance_and_reason_in_every_interface(cli, periodic_match, tmp_path):
    assert periodic_match.decision == "undecided"
    assert periodic_match.distance < 0.2
    assert periodic_match.reason_code == "periodic_pattern"

    match_result = cli("match", "a.iris", "b.iris")
    assert match_result.code == 3
    assert periodic_match.reason in match_result.err
    (tmp_path / "pairs.txt").write_text("a.iris b.iris\n")
    cli("match", "--pairs", "pairs.txt", "-o", "scores.csv")
    (row,) = read_csv_rows("scores.csv")
    assert row["decision"] == "undecided"
    assert float(row["distance"]) == periodic_match.distance
    assert row["reason"] == periodic_match.reason

    with Gallery("g.db") as gallery:
        gallery.enroll("b.iris", "bob", force=True)
        claim, identification = gallery.verify("a.iris", "bob"), gallery.identify("a.iris")
        for result in claim, identification:
            assert result.decision == "undecided"
            assert result.reason == periodic_match.reason
        assert claim.distance == periodic_match.distance
        assert identification.candidates[0].distance == periodic_match.distance
        assert identification.subject is None
        gallery.enroll("a.iris", "ann", force=True)
        duplicates = gallery.dedupe()
        assert len(duplicates.pairs) == 0
        assert len(duplicates.undecided) == 1
    for arguments in ("identify", "g.db"), ("verify", "g.db", "bob"):
        result = cli("gallery", *arguments, "a.iris")
        assert result.code == 3
        assert periodic_match.reason in result.err
    assert cli("gallery", "dedupe", "g.db").code == 3


def test_evaluate_excludes_undecided_pairs_from_matches(periodic_match, templates):
    mates = [(templates[f"001_L_0{n}"], "eye", "L") for n in (1, 2)]
    metrics = evaluate([*mates, ("a.iris", "a", "L"), ("b.iris", "b", "L")]).metrics()
    assert metrics["fmr_at_threshold"] == 0
    assert metrics["fnmr_at_threshold"] == 0


def test_enroll_rejects_periodic_pattern(periodic_match):
    with Gallery("g.db") as gallery, pytest.raises(RefusedError, match="regular pattern"):
        gallery.enroll("a.iris", "ann")


def test_compare_leaves_noisy_mismatch_undecided(cli, tmp_path):
    noisy_conditions = {"iris_grey": 0.2, "relief": 0.1, "noise": 5, "radius": 42}
    for name, image in (
        ("a", render_image(1, seed=1, **noisy_conditions)),
        ("b", render_image(1, seed=2)),
        ("c", render_image(2)),
    ):
        Pipeline().encode(image).save(f"{name}.iris")
    noisy_match = compare("a.iris", "b.iris")
    assert noisy_match.decision == "undecided"
    assert noisy_match.reason == REASON_MESSAGES[Reason.NOISE]
    (tmp_path / "pairs.txt").write_text("a.iris b.iris\nb.iris a.iris\nb.iris c.iris\n")
    decisions = [row["decision"] for row in cli("match", "--pairs", "pairs.txt", "--json").json]
    assert decisions == ["undecided", "undecided", "no match"]
    with Gallery("g.db") as gallery:
        gallery.enroll("b.iris", "bob")
        assert gallery.identify("a.iris").decision == "undecided"


@pytest.mark.parametrize("section", ["guard", "refinement"])
def test_pipeline_rejects_profile_with_corrupt_matcher(section, tmp_path):
    text = (
        Profile.load().to_json().replace('"floor"', '"flor"' if section == "guard" else '"floor"')
    )
    text = text.replace('"gain": ', '"gain": -' if section == "refinement" else '"gain": ')
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(IrisError, match=r"p\.json"):
        Pipeline(tmp_path / "p.json")
