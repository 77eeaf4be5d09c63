"""Small, bright, dark and inverted eyes get correct contours, or an error that names the cause."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from osiriskit import Pipeline, compare, segment
from osiriskit.errors import NoEyeError
from osiriskit.geometry import Contour, downscale_image
from osiriskit.segmentation.discs import estimate_border_uncertainty
from osiriskit.segmentation.views import View
from osiriskit.synthetic import Conditions, Identity, render_eye
from tests.helpers import render_image

SLIT_LAMP = {"radius": 115, "upper_lid": 1.7, "lower_lid": 1.7, "aperture": 1.25, "relief": 1.5}
DIFFICULT_CONDITIONS = {
    "red-eye": {"pupil_grey": 2.2, "haze": 0.3},
    "a cataract": {"pupil_grey": 1.2, "haze": 0.5},
    "a pupil as bright as the iris": {"pupil_grey": 1, "relief": 2, "noise": 1},
    "a slit lamp": SLIT_LAMP | {"ring_light": 0.08, "pupil_grey": 0.8, "dilation": 0.3},
    "upside down": {"tilt": 180, "upper_lid": 0.6, "lashes": 90, "droop": 0.4},
    "side gaze": {"gaze": 0.9, "squeeze": 0.78},
    "a dark iris with a window": {"iris_grey": 0.18, "pupil_grey": 0.6, "window": 0.4},
}


def compute_contour_error(segmentation, truth):
    """Return the maximum error of a center or a radius, in iris radii."""
    circles = (
        (segmentation.pupil.circle, segmentation.iris.circle),
        (truth.pupil.circle, truth.iris.circle),
    )
    return np.abs(np.subtract(*circles)).max() / truth.iris.circle.radius


@pytest.mark.parametrize("case", DIFFICULT_CONDITIONS)
def test_segment_locates_difficult_eyes(case):
    for seed in range(4):
        rendered = render_eye(
            Identity.from_seed(seed), Conditions(seed=seed, **DIFFICULT_CONDITIONS[case])
        )
        assert compute_contour_error(segment(rendered.image), rendered.truth) < 0.1


@pytest.mark.parametrize("intensity", [110, 220])
def test_segment_locates_bright_pupil(intensity):
    segmentation = segment(image := render_image(seed=3))
    corners = np.rint(16 * segmentation.pupil.points).astype(np.int32)
    painted = segment(cv2.fillConvexPoly(image, corners, intensity, cv2.LINE_AA, 4))
    assert np.allclose(painted.pupil.circle, segmentation.pupil.circle, atol=1.5)
    assert compute_contour_error(painted, segmentation) < 0.05


@pytest.mark.parametrize("radius", [7, 10, 16])
def test_segment_locates_small_iris(radius):
    for seed in range(5):
        rendered, scale = render_eye(Identity.from_seed(seed), Conditions(seed=seed)), radius / 90
        parts = rendered.truth.pupil, rendered.truth.iris
        pupil, iris = (Contour((c.points + 0.5) * scale - 0.5, c.angles) for c in parts)
        truth = replace(rendered.truth, pupil=pupil, iris=iris)
        assert compute_contour_error(segment(downscale_image(rendered.image, scale)), truth) < 0.1


def test_segment_finds_small_iris_in_large_frame():
    frame = render_image(3, shape=(960, 1280), centre=(900, 400), radius=16, blur=0.5)
    assert np.allclose(
        segment(downscale_image(frame, 0.5)).iris.circle, (449.75, 199.75, 8), atol=1
    )


def test_match_ranks_mate_of_small_iris_first():
    pipeline = Pipeline("dense")
    small_templates = [
        pipeline.encode(downscale_image(render_image(n, seed=n, noise=8), 11 / 90))
        for n in range(8)
    ]
    full_size_templates = [pipeline.encode(render_image(n, seed=20 + n)) for n in range(8)]
    matches = [
        [pipeline.match(probe, reference) for reference in full_size_templates]
        for probe in small_templates
    ]
    assert [np.argmin([m.distance for m in row]) for row in matches] == list(range(8))
    assert all(m.decision != "match" for n, row in enumerate(matches) for m in row[:n])


def render_eye_without_pupil():
    """Render an iris that is a uniform dark disc."""
    image = render_image(iris_grey=0.15, pupil_grey=1, relief=0, noise=0, seed=2)
    rendered = render_eye(Identity.from_seed(1), Conditions(seed=2))
    inside = cv2.fillConvexPoly(
        np.zeros_like(image), rendered.truth.iris.points.astype(np.int32), 1
    )
    return np.where(
        cv2.erode(inside, np.ones((9, 9))) & rendered.opening | (image > 230), 28, image
    )


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (lambda: downscale_image(render_image(), 4.5 / 90), "under 7 pixels"),
        (render_eye_without_pupil, "the pupil cannot be seen"),
        (lambda: render_image(upper_lid=-0.3, lower_lid=0.32), "no eye found|open the eye"),
    ],
)
def test_segment_error_names_its_cause(image, cause):
    with pytest.raises(NoEyeError, match=cause):
        segment(image())


@pytest.mark.parametrize("deviation", [1, 2, 3])
def test_border_uncertainty_equals_border_deviation(deviation):
    """The map is the mean of the training targets of many random borders."""
    view, distances = View(0, 0, 100, 100, (200, 200)), np.hypot(*(np.indices((100, 100)) - 49.5))
    radii = np.random.default_rng(0).normal(25, deviation, (500, 1, 1))
    probabilities = (
        (0.5 + 0.5 * np.tanh(1.4 * (radii - distances))).mean(axis=0).clip(1e-9, 1 - 1e-9)
    )
    assert estimate_border_uncertainty(
        np.log(probabilities / (1 - probabilities)), view
    ) == pytest.approx(deviation, rel=0.15)


def test_compare_tolerates_nonlinear_dilation():
    wide = render_image(seed=2, dilation=0.64, stretch=0.2)
    assert compare(render_image(seed=1, dilation=0.36), wide).decision == "match"
