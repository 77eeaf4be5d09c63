import contextlib
import itertools

import cv2
import numpy as np
import pytest
from skimage import data

from osiriskit import Pipeline, segment
from osiriskit.errors import NoEyeError
from osiriskit.geometry import Contour, Segmentation
from osiriskit.segmentation.network import BUNDLED_MODEL_PATH
from osiriskit.synthetic import Conditions, Identity, render_eye
from tests.helpers import render_image

CAMERAS = {
    "radius 35": {"radius": 35, "shape": (432, 576), "centre": (380, 170), "blur": 0.5},
    "radius 600": {"radius": 600, "shape": (1500, 2000), "centre": (950, 760), "blur": 3},
    "upright frame": {"shape": (640, 360), "centre": (180, 420)},
    "cut by the frame": {"centre": (60, 140)},
    "tilted left": {"tilt": 20},
    "tilted right": {"tilt": -20},
    "spectacles": {"spectacles": True},
    "low contrast": {"contrast": 0.25, "noise": 1},
    "dark iris in colour": {"colour": True, "iris_grey": 0.28},
    "narrow pupil": {"dilation": 0.2},
    "wide pupil": {"dilation": 0.6},
}


@pytest.mark.parametrize("profile", ["standard", "dense"])
@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.slow
def test_pipeline_defaults_work_for_every_camera(camera, profile):
    pipeline = Pipeline(profile)
    template = pipeline.encode(render_image(3, seed=1, **CAMERAS[camera]))
    assert pipeline.match(template, render_image(3, seed=2)).decision == "match"
    assert (
        pipeline.match(template, render_image(4, seed=1, **CAMERAS[camera])).decision == "no match"
    )


def test_match_finds_small_iris_in_24_megapixels():
    frame = render_image(3, shape=(600, 900), centre=(600, 250), radius=54, blur=0.4, seed=1)
    assert (
        Pipeline().match(cv2.resize(frame, (6000, 4000)), render_image(3, seed=2)).decision
        == "match"
    )


@pytest.mark.parametrize("factor", [0.5, 3])
def test_match_is_scale_invariant(factor):
    resized = cv2.resize(render_image(), None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    assert Pipeline().match(resized, render_image()).distance < 0.15


def test_segment_agrees_with_ground_truth():
    for seed in range(12):
        rendered = render_eye(
            Identity.from_seed(seed), Conditions.typical(np.random.default_rng(seed))
        )
        segmentation, truth = segment(rendered.image), rendered.truth
        assert np.allclose(segmentation.pupil.circle, truth.pupil.circle, atol=1)
        assert np.allclose(
            segmentation.iris.circle, truth.iris.circle, atol=0.04 * truth.iris.circle.radius
        )
        assert (segmentation.mask & truth.mask).sum() / (
            segmentation.mask | truth.mask
        ).sum() > 0.85
    assert BUNDLED_MODEL_PATH.stat().st_size < 1_000_000


IMAGES_WITHOUT_EYE = {
    "flat": lambda: np.full((240, 320), 128, np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8),
    "gradient": lambda: np.tile(np.arange(256, dtype=np.uint8), (200, 1)),
    "one pixel": lambda: np.zeros((1, 1), np.uint8),
    "a sliver": lambda: np.random.default_rng(0).integers(0, 256, (30, 4000), np.uint8),
    **{
        name: getattr(data, name)
        for name in ("camera", "coins", "moon", "rocket", "grass", "coffee", "page")
    },
}


@pytest.mark.parametrize("image_name", IMAGES_WITHOUT_EYE)
def test_encode_rejects_image_without_eye(image_name):
    with pytest.raises(NoEyeError):
        Pipeline().encode(IMAGES_WITHOUT_EYE[image_name]())


def blur_image(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def occlude_to_slit(image):
    rows = np.arange(len(image))[:, None]
    return np.where((rows > 120) & (rows < 168), image, np.uint8(170))


FAULTS = {
    "soft": lambda seed: blur_image(render_image(seed, seed=seed), 3),
    "blurred": lambda seed: blur_image(render_image(seed, seed=seed), 6),
    "very blurred": lambda seed: blur_image(render_image(seed, seed=seed), 10),
    "half shut": lambda seed: render_image(
        seed, seed=seed, upper_lid=0.15, lower_lid=0.7, droop=0.6
    ),
    "a slit": lambda seed: occlude_to_slit(render_image(seed, seed=seed)),
    "badly segmented": lambda seed: render_image(seed, seed=seed),
}


@pytest.mark.parametrize("profile", ["standard", "dense", "osiris"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_match_rejects_impostors_with_same_fault(profile, fault):
    pipeline, templates = Pipeline(profile), []
    for seed in range(12):
        image = FAULTS[fault](seed)
        with contextlib.suppress(NoEyeError):
            _, segmentation = pipeline.segment(image)
            if fault == "badly segmented":
                wrong_contours = Contour.around(170, 140, 29), Contour.around(151, 140, 108)
                segmentation = Segmentation(
                    *wrong_contours, np.ones(image.shape, bool), segmentation.kind
                )
            templates.append(pipeline.encode(pipeline.profile.normalizer(image, segmentation)))
    decisions = [pipeline.match(*pair).decision for pair in itertools.combinations(templates, 2)]
    assert len(decisions) >= 28
    assert "match" not in decisions


def test_match_accepts_blurred_mate():
    assert (
        Pipeline().match(blur_image(render_image(seed=1), 3), render_image(seed=2)).decision
        == "match"
    )
