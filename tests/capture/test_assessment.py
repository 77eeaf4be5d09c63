from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import Gallery, Pipeline, check, read_image
from osiriskit.errors import call_catching_errors
from osiriskit.geometry import Contour, Segmentation, downscale_image
from osiriskit.io.images.codecs import write_image
from osiriskit.synthetic import Conditions, Identity, render_eye
from tests import helpers

render_cached_image = cache(helpers.render_image)


def clip_to_uint8(intensities):
    return np.clip(intensities, 0, 255).astype(np.uint8)


def render_blurred_image(sigma):
    return cv2.GaussianBlur(render_cached_image(), (0, 0), sigma)


def render_banded_image(amplitude):
    return clip_to_uint8(
        render_cached_image() + amplitude * np.sign(np.sin(np.arange(280) / 3))[:, None]
    )


def render_dark_image():
    return clip_to_uint8(
        render_cached_image() * 0.04
        + np.random.default_rng(0).normal(0, 1.5, render_cached_image().shape)
    )


FAULTS = {
    "blurred": (lambda: render_blurred_image(8), "out of focus"),
    "undetectably blurred": (lambda: render_blurred_image(25), "out of focus"),
    "motion blur": (lambda: cv2.blur(render_cached_image(), (35, 1)), "hold still"),
    "occluded": (lambda: render_cached_image(upper_lid=0.1, lower_lid=0.3), "open the eye wider"),
    "small": (lambda: downscale_image(render_cached_image(), 0.085), "move closer"),
    "overexposed": (lambda: clip_to_uint8(render_cached_image() * 3.0), "too bright"),
    "white": (lambda: render_cached_image() | 255, "too bright"),
    "dark": (render_dark_image, "too dark"),
    "banded": (lambda: render_banded_image(70), "a pattern lies on the iris"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_reports_the_cause_of_an_unusable_image(fault):
    render_faulty_image, expected_advice = FAULTS[fault]
    (result,) = check(render_faulty_image())
    assert not result.usable
    assert result.score < 30
    assert expected_advice in result.advice
    unexpected_advice = {expected_advice for _, expected_advice in FAULTS.values()} - {
        expected_advice,
        "out of focus",
        "hold still",
    }
    assert not [advice for advice in unexpected_advice if advice in result.advice]


def test_check_score_decreases_with_blur_occlusion_and_distance():
    for images in (
        [
            render_cached_image(),
            render_blurred_image(2),
            render_blurred_image(4),
            render_blurred_image(9),
        ],
        [
            render_cached_image(),
            render_cached_image(upper_lid=0.4),
            render_cached_image(upper_lid=0.2, lower_lid=0.45),
        ],
        [
            render_cached_image(),
            downscale_image(render_cached_image(), 0.2),
            downscale_image(render_cached_image(), 0.11),
        ],
    ):
        assert (np.diff([result.score for result in check(images)]) < 0).all()


def test_check_gives_no_advice_for_a_good_image_at_half_brightness():
    full_brightness, half_brightness = check([render_cached_image(), render_cached_image() // 2])
    assert full_brightness.usable is True
    assert full_brightness.advice == ""
    assert half_brightness.advice == ""
    assert full_brightness.score > 75
    assert full_brightness.score == pytest.approx(half_brightness.score, abs=6)


def test_check_advises_centering_a_cropped_iris():
    assert "centre the eye" in next(check(render_cached_image()[:, 125:])).advice


@pytest.mark.slow
def test_check_uses_the_profile_for_the_template_but_not_the_score():
    (baseline,) = check(render_cached_image())
    for pipeline in Pipeline("dense"), Pipeline("standard-1"), Pipeline(strip_shape=(32, 256)):
        (result,) = check(render_cached_image(), pipeline)
        assert result.score == baseline.score
        assert result.template.to_bytes() == pipeline.encode(render_cached_image()).to_bytes()
    assert next(check(render_cached_image(), Pipeline("osiris"))).usable
    assert next(
        check(render_cached_image(), Pipeline(encoder=lambda strip: strip.image[0] / 255))
    ).usable


@pytest.mark.slow
def test_check_accepts_every_default_synthetic_eye(eyes):
    assert [result.usable for result in check(eyes)] == [True] * 72


@pytest.mark.slow
def test_check_marks_images_that_a_gallery_rejects_as_unusable(tmp_path):
    rng = np.random.default_rng(0)
    images = [
        render_eye(Identity.from_seed(seed), Conditions.wild(rng)).image for seed in range(30)
    ]
    images += [render_faulty_image() for render_faulty_image, _ in FAULTS.values()] + [
        render_banded_image(amplitude) for amplitude in (15, 30)
    ]
    rejected_usable_flags = []
    for index, result in enumerate(check(images)):
        with Gallery(tmp_path / f"{index}.db") as gallery:
            if result.template and isinstance(
                call_catching_errors(gallery.enroll, result.template, "a"), Exception
            ):
                rejected_usable_flags.append(result.usable)
    assert rejected_usable_flags
    assert not any(rejected_usable_flags)


@settings(max_examples=15)
@given(st.integers(-60, 380), st.integers(-60, 340), st.floats(0.5, 200), st.floats(0.01, 0.95))
def test_check_scores_any_contours(x, y, radius, dilation):
    contours = Contour.around(x, y, radius * dilation), Contour.around(x, y, radius)
    pipeline = Pipeline(segmenter=lambda image: Segmentation(*contours, image > 0))
    (result,) = check(render_cached_image(), pipeline)
    assert 0 <= result.score <= 100
    assert result.usable or result.advice


def test_inspect_marks_failing_measures(cli):
    write_image("soft.png", render_blurred_image(8))
    report = cli("inspect", "soft.png", "--json", "-o", "sheet.png").json
    assert "sharpness" in report["failing"]
    assert "iris_radius" not in report["failing"]
    assert report["score"] == next(check("soft.png")).score
    assert not report["usable"]
    assert read_image("sheet.png").shape[1] == 768
    lines = {line.split()[0]: line for line in cli("inspect", "soft.png").out.splitlines()}
    assert "fails: under 50" in lines["sharpness"]
    assert "fails" not in lines["dilation"]
    assert "unusable: out of focus" in lines["score"]
