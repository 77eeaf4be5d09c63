"""Both eyes of a binocular frame are used, or an error says how to select one."""

from dataclasses import asdict

import numpy as np
import pytest

from osiriskit import Eye, Gallery, IrisError, Pipeline, compare, evaluate, segment, segment_eyes
from osiriskit.errors import NoEyeError, TwoEyesError
from osiriskit.io.images.codecs import write_image
from tests.helpers import read_csv_rows, render_image

RIGHT, LEFT, OTHER = 1, 2, 3


def render_binocular_frame(right=RIGHT, left=LEFT, seed=0, **left_conditions):
    return np.hstack(
        [render_image(right, seed=seed), render_image(left, seed=seed + 1, **left_conditions)]
    )


def render_face_frame(height):
    """Render two eyes at a realistic distance, 110 pixels below the top."""
    conditions = {"shape": (height, 300), "centre": (150, 110), "radius": 28, "blur": 0.5}
    return np.hstack([render_image(n, seed=n, **conditions) for n in (RIGHT, LEFT)])


@pytest.fixture
def files(tmp_path):
    images = {
        "both": render_binocular_frame(),
        "again": render_binocular_frame(seed=5),
        "swapped": render_binocular_frame(LEFT, RIGHT, seed=7),
    }
    images |= {
        name: render_image(n, seed=9) for name, n in (("right", 1), ("left", 2), ("other", 3))
    }
    for name, image in images.items():
        write_image(tmp_path / f"{name}.png", image)


@pytest.mark.parametrize("image", [render_binocular_frame, lambda: render_face_frame(220)])
def test_segment_eyes_labels_both_sides(image):
    eyes, width = segment_eyes(image()), image().shape[1]
    quarters = {
        side: round(4 * segmentation.iris.circle.x / width) for side, segmentation in eyes.items()
    }
    assert quarters == {"R": 1, "L": 3}
    with pytest.raises(TwoEyesError, match="`eye`"):
        segment(image())


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (lambda: render_face_frame(620), "whole face; crop its eyes"),
        (lambda: np.vstack([render_image(1), render_image(2)]), "one above the other"),
        (lambda: np.hstack([render_binocular_frame(), render_image(3)]), "3 eyes"),
    ],
)
def test_segment_eyes_rejects_other_arrangements(image, cause):
    with pytest.raises(NoEyeError, match=cause):
        segment_eyes(image())


@pytest.mark.parametrize("profile", ["standard", "osiris"])
def test_compare_matches_either_eye_of_frame(profile):
    decisions = [
        compare(render_binocular_frame(), render_image(n, seed=9), profile).decision
        for n in (RIGHT, LEFT, OTHER)
    ]
    assert decisions == ["match", "match", "no match"]


@pytest.mark.slow
def test_compare_divides_fmr_between_two_eyes():
    other = min(
        range(3, 20), key=lambda n: compare(render_binocular_frame(), render_image(n)).distance
    )
    chosen = [
        compare(Eye(render_binocular_frame(), side), render_image(other)).distance
        for side in ("left", "R")
    ]
    fmr = 1.2 * Pipeline().profile.calibration.get_fmr(min(chosen))
    assert Pipeline(fmr=fmr).threshold > min(chosen) > Pipeline(fmr=fmr / 2).threshold
    both = compare(render_binocular_frame(), render_image(other), fmr=fmr)
    assert both.distance == min(chosen)
    assert both.decision == "no match"


def test_match_pairs_equals_single_matches(cli, files, tmp_path):
    pairs = [("both", name) for name in ("left", "other", "again", "swapped")]
    pairs += [("left", "right"), ("right", "both")]
    (tmp_path / "pairs.csv").write_text("".join(f"{a}.png,{b}.png\n" for a, b in pairs))
    rows = cli("match", "--pairs", "pairs.csv", "--json").json
    assert rows == [asdict(compare(f"{a}.png", f"{b}.png")) for a, b in pairs]
    assert [row["decision"] == "match" for row in rows] == [1, 0, 1, 0, 0, 1]


def test_inspect_requires_eye_option_for_two_eyes(cli, files):
    refused = cli("inspect", "both.png")
    assert refused.code == 3
    assert "two eyes" in refused.err
    assert "--eye" in refused.err
    left, right = (cli("inspect", "both.png", "--eye", s, "--json").json for s in ("left", "R"))
    assert right["iris_x"] < 320 < left["iris_x"]
    assert cli("inspect", "left.png", "--eye", "left").code == 2
    assert cli("inspect", "both.png", "--eye", "middle").code == 2


def test_encode_writes_template_per_eye(cli, files, tmp_path):
    (tmp_path / "m.csv").write_text("path,subject,eye\nboth.png,ann,\nagain.png,ann,left\n")
    line = "encode", "m.csv", "-o", "out", "--quality", "q.csv", "--json"
    assert cli(*line).json["encoded"] == 3
    rows = {row["path"]: row["eye"] for row in read_csv_rows(tmp_path / "out/templates.csv")}
    assert rows == {"again.iris": "L", "both_L.iris": "L", "both_R.iris": "R"}
    assert len(read_csv_rows(tmp_path / "q.csv")) == 3
    codes = [cli("match", f"out/{name}", "left.png").code for name in sorted(rows)]
    assert codes == [0, 0, 1]
    assert cli(*line).json["unchanged"] == 3


def test_gallery_enrolls_both_eyes(cli, files):
    assert cli("gallery", "enroll", "g.db", "both.png", "--subject", "ann").code == 0
    bob = "gallery", "enroll", "h.db", "both.png", "--subject", "bob", "--eye", "right"
    assert cli(*bob).code == 0
    with Gallery("g.db") as both, Gallery("h.db") as one:
        assert [entry.eye for entry in both.list()] == ["L", "R"]
        assert both.identify("left.png").candidates[0].eye == "L"
        assert both.identify("left.png").subject == "ann"
        assert [one.identify(f"{n}.png").subject for n in ("again", "left")] == ["bob", None]
        assert one.verify("again.png", "bob").decision == "match"
        assert one.verify(render_binocular_frame(4, 5), "bob").decision == "no match"


def test_evaluate_selects_eye_by_label():
    samples = [
        (render_binocular_frame(n, 9, seed=seed), str(n), "R") for n in range(3) for seed in (0, 5)
    ]
    result = evaluate(samples)
    assert result.runs[0].metrics_by_side["both"]["eer"] == 0
    assert result.failures == []


def test_unusable_eye_prevents_no_match_decision(monkeypatch, tmp_path):
    def segment_with_unusable_left_eye(*arguments):
        eyes = segment_eyes(*arguments)
        return eyes | {"L": NoEyeError("the left eye: hidden")} if "L" in eyes else eyes

    monkeypatch.setattr("osiriskit.sources.eyes.segment_eyes", segment_with_unusable_left_eye)
    assert compare(render_binocular_frame(), render_image(RIGHT, seed=9)).decision == "match"
    unknown = compare(render_binocular_frame(), render_image(LEFT, seed=9))
    assert unknown.decision == "not compared"
    assert unknown.reason == "the left eye: hidden"
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll(render_image(LEFT, seed=9), "ann")
        for call in gallery.identify, lambda probe: gallery.verify(probe, "ann"):
            with pytest.raises(IrisError, match="left eye"):
                call(render_binocular_frame())
        enrollment = gallery.enroll_all([(render_binocular_frame(4, 5), "bob", "")])
        assert enrollment.enrolled == 1
        assert len(enrollment.refused) == 1


def test_match_logs_extrapolation_once(cli, files):
    assert cli("match", "both.png", "right.png", "--fmr", 1e-8).err.count("extrapolated") == 1
