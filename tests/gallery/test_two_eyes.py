"""`identify` and `verify` with both of a person's eyes."""

from dataclasses import replace

import numpy as np
import pytest

from osiriskit import Eye, Gallery, IrisError, Pipeline, Template, compare
from osiriskit.decision.hamming_matcher import HammingScorer
from osiriskit.decision.reasons import REASON_MESSAGES, Reason
from tests.helpers import make_noisy_copy, make_random_template, render_image
from tests.io.iso import make_record_2011

RNG = np.random.default_rng(0)
LEFT, RIGHT, IMPOSTOR = (make_random_template(RNG) for _ in range(3))
DISTRACTORS = [(make_random_template(RNG), f"s{n // 2}", "LR"[n % 2]) for n in range(80)]
STANDARD_PROFILE = Pipeline().profile
get_fmr = STANDARD_PROFILE.calibration.get_fmr
# Without refinement, a copy's distance is about the fraction of its bits that were flipped.
FIRST_PASS_PROFILE = replace(
    STANDARD_PROFILE, matcher=replace(STANDARD_PROFILE.matcher, refinement=None, guard=None)
)


def make_weak_copy(template, seed):
    """Return a copy of `template` that is nearer than most impostors, but too far to match
    alone.
    """
    rng = np.random.default_rng(seed)
    copies = (make_noisy_copy(rng, template, 0.395) for _ in range(500))
    return next(
        copy
        for copy in copies
        if 3e-6 < get_fmr(compare(copy, template, FIRST_PASS_PROFILE).distance) < 1e-4
    )


WEAK_LEFT, WEAK_RIGHT = make_weak_copy(LEFT, 1), make_weak_copy(RIGHT, 2)


@pytest.fixture
def gallery_factory(tmp_path):
    def create_gallery(*subject_eyes, profile=FIRST_PASS_PROFILE):
        gallery = Gallery(tmp_path / "g.db", profile)
        gallery.enroll_all(
            DISTRACTORS + [(template, "ann", side) for template, side in subject_eyes], bulk=True
        )
        return gallery

    return create_gallery


@pytest.mark.parametrize("probe_sides", ["LR", "RL", "  ", "L "])
@pytest.mark.parametrize("enrolled_sides", ["LR", "  ", " R"])
def test_identify_fuses_two_weak_eyes_into_match(gallery_factory, probe_sides, enrolled_sides):
    with gallery_factory(*zip((LEFT, RIGHT), enrolled_sides, strict=True)) as gallery:
        eyes = (WEAK_RIGHT, WEAK_LEFT) if probe_sides == "RL" else (WEAK_LEFT, WEAK_RIGHT)
        first_probe, second_probe = map(Eye, eyes, probe_sides, strict=True)
        one_eye_result, two_eye_result = (
            gallery.identify(first_probe),
            gallery.identify(first_probe, second_probe),
        )
        assert one_eye_result.subject is None
        assert two_eye_result.subject == "ann"
        assert two_eye_result.threshold == one_eye_result.threshold
        distances = [candidate.distance for candidate in two_eye_result.candidates]
        assert len({c.subject for c in two_eye_result.candidates}) == 5
        assert distances == sorted(distances)
        eye_distances = sorted(
            [
                compare(WEAK_LEFT, LEFT, FIRST_PASS_PROFILE).distance,
                compare(WEAK_RIGHT, RIGHT, FIRST_PASS_PROFILE).distance,
            ]
        )
        assert [eye.distance for eye in two_eye_result.candidates[0].eyes] == eye_distances
        claim = gallery.verify(first_probe, "ann", second_probe)
        assert claim.distance == distances[0]
        assert claim.decision == "match"
        assert gallery.verify(first_probe, "s3", second_probe).decision == "no match"


def test_identify_compares_equal_sides_only_for_two_eyes(gallery_factory):
    with gallery_factory((LEFT, "L"), (RIGHT, "R")) as gallery:
        swapped_eyes = Eye(LEFT, "R"), Eye(RIGHT, "L")
        assert gallery.identify(*swapped_eyes).subject is None
        assert gallery.verify(swapped_eyes[0], "ann", swapped_eyes[1]).decision == "undecided"
        assert gallery.identify(swapped_eyes[0]).subject == "ann"


def test_verify_reports_eye_distance_for_one_eye_subject(gallery_factory):
    with gallery_factory((LEFT, "L")) as gallery:
        expected_distance = compare(WEAK_LEFT, LEFT, FIRST_PASS_PROFILE).distance
        assert (
            gallery.verify(Eye(WEAK_LEFT, "L"), "ann", Eye(RIGHT, "R")).distance
            == expected_distance
        )
        # Without side labels, both probes are compared with the sample, which doubles the FMR.
        unlabeled_claim = gallery.verify(WEAK_LEFT, "ann", RIGHT)
        assert get_fmr(unlabeled_claim.distance) == pytest.approx(
            2 * get_fmr(expected_distance), 0.01
        )
        assert len(unlabeled_claim.eyes) == 1
        assert gallery.verify(Eye(LEFT, "R"), "ann", Eye(RIGHT, "R")).decision == "not compared"


@pytest.mark.parametrize("enrolled_sides", ["LR", "  ", "LL"])
@pytest.mark.parametrize("probe_sides", ["LR", "  "])
def test_verify_does_not_fuse_repeated_eye(gallery_factory, enrolled_sides, probe_sides):
    """Check this even if the subject's two samples are also of one eye."""
    left_copy = make_noisy_copy(RNG, LEFT, 0.002)
    with gallery_factory(*zip((LEFT, left_copy), enrolled_sides, strict=True)) as gallery:
        for second_probe in WEAK_LEFT, make_noisy_copy(RNG, WEAK_LEFT, 0.01):
            one_eye_distance = min(
                gallery.verify(probe, "ann").distance for probe in (WEAK_LEFT, second_probe)
            )
            claim = gallery.verify(
                Eye(WEAK_LEFT, probe_sides[0]), "ann", Eye(second_probe, probe_sides[1])
            )
            assert claim.distance >= one_eye_distance
            assert len(claim.eyes) == 1


def test_identify_does_not_fuse_probes_of_one_side(gallery_factory):
    with gallery_factory((LEFT, ""), (RIGHT, "")) as gallery:
        assert gallery.identify(Eye(WEAK_LEFT, "L"), Eye(WEAK_RIGHT, "L")).subject is None


def test_identify_matches_unpaired_sample_without_side(gallery_factory):
    with gallery_factory((IMPOSTOR, "L"), (LEFT, "")) as gallery:
        assert gallery.identify(Eye(LEFT, "L"), Eye(RIGHT, "R")).subject == "ann"


@pytest.mark.parametrize(
    ("margin", "decision"), [(-9, "undecided"), (-2, "undecided"), (0, "match")]
)
def test_identify_caps_evidence_at_guard_margin(gallery_factory, monkeypatch, margin, decision):
    def compute_margins(self, pairs, scores):
        return np.full(len(pairs), margin), np.full(
            len(pairs), Reason.CAMERA_ARTIFACT.ordinal, np.uint8
        )

    monkeypatch.setattr(HammingScorer, "compute_margins", compute_margins)
    with gallery_factory((LEFT, "L"), (RIGHT, "R")) as gallery:
        identification = gallery.identify(LEFT, RIGHT)
        assert gallery.identify(LEFT).decision == "undecided"
        assert identification.decision == decision
        assert identification.reason == (
            REASON_MESSAGES[Reason.CAMERA_ARTIFACT] if decision == "undecided" else None
        )


def test_identify_ignores_fully_masked_eye(gallery_factory):
    masked_template = Template.from_bits(LEFT.scheme, RIGHT.code, RIGHT.mask & False)
    with gallery_factory((LEFT, "L"), (RIGHT, "R"), profile=None) as gallery:
        assert gallery.identify(LEFT, masked_template).subject == "ann"
        assert gallery.identify(masked_template, masked_template).decision == "not compared"
        assert gallery.verify(masked_template, "ann", masked_template).decision == "not compared"


def test_identify_uses_smaller_distance_without_calibration(tmp_path):
    pipeline = Pipeline(kernels="learned-1")
    left, right = (make_random_template(RNG, pipeline.profile.scheme) for _ in "LR")
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all([(left, "ann", "L"), (right, "ann", "R")], bulk=True)
        probes = make_noisy_copy(RNG, left, 0.3), make_noisy_copy(RNG, right, 0.2)
        identification = gallery.identify(*probes, threshold=0.35)
        assert identification.subject == "ann"
        assert gallery.identify(*probes).decision == "undecided"
        assert identification.candidates[0].distance == compare(probes[1], right).distance


def test_gallery_commands_return_exit_codes_for_two_eyes(cli, gallery_factory, tmp_path):
    gallery_factory((LEFT, "L"), (RIGHT, "R"), profile=None).close()
    LEFT.save(tmp_path / "l.iris"), RIGHT.save(tmp_path / "r.iris")
    (tmp_path / "m.csv").write_text("path,eye\nl.iris,right\nr.iris,left\n")
    expected_exit_codes = {
        "identify g.db r.iris l.iris --both-eyes": 0,
        "identify g.db l.iris r.iris --both-eyes --left-first": 0,
        "identify g.db r.iris l.iris --both-eyes --left-first": 3,
        "identify g.db l.iris r.iris --left-first": 2,
        "identify g.db m.csv": 0,
        "identify g.db m.csv --both-eyes": 3,
        "identify g.db m.csv --both-eyes --left-first": 2,
        "verify g.db ann r.iris l.iris": 0,
        "verify g.db r.iris l.iris --subject ann --left-first": 3,
        "verify g.db s1 l.iris r.iris --both-eyes": 1,
        "verify g.db ann l.iris --both-eyes": 2,
        "verify g.db ann l.iris gone.iris": 2,
    }
    assert {
        command_line: cli("gallery", *command_line.split()).code
        for command_line in expected_exit_codes
    } == expected_exit_codes
    claim = cli("gallery", "verify", "g.db", "ann", "l.iris", "r.iris", "--json").json
    assert [eye["eye"] for eye in claim["eyes"]] == ["L", "R"]


def test_identify_rejects_manifest_pair_of_two_subjects(cli, gallery_factory, tmp_path):
    gallery_factory((LEFT, "L"), (RIGHT, "R"), profile=None).close()
    LEFT.save(tmp_path / "l.iris"), IMPOSTOR.save(tmp_path / "r.iris")
    (tmp_path / "m.csv").write_text("path,subject,eye\nl.iris,ann,L\nr.iris,bob,R\n")
    result = cli("gallery", "identify", "g.db", "m.csv", "--both-eyes")
    assert result.code == 2
    assert "subjects ann and bob" in result.err


@pytest.mark.slow
def test_identify_all_does_not_pair_binocular_probe(tmp_path):
    ann_record, bob_record = (
        make_record_2011(("L", render_image(n)), ("R", render_image(n + 1))) for n in (1, 3)
    )
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all([(ann_record, "ann", ""), (bob_record, "bob", "")])

        def identify_subjects(*probes):
            return [
                identification.subject
                for identification in gallery.identify_all(probes, together=True)
            ]

        assert identify_subjects(ann_record) == ["ann"]
        assert identify_subjects(ann_record, bob_record) == ["ann", "bob"]
        assert identify_subjects(ann_record, render_image(3), render_image(4), ann_record) == [
            "ann",
            "bob",
            "ann",
        ]
        unpaired_result, binocular_result = gallery.identify_all(
            [render_image(1), bob_record], together=True
        )
        assert "shows one eye" in unpaired_result.reason
        assert binocular_result.subject == "bob"
        with pytest.raises(IrisError, match="even number"):
            identify_subjects(render_image(1), render_image(2), render_image(3))
