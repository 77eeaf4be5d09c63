import numpy as np
import pytest

from osiriskit import Pipeline, Segmentation, check, measure_quality, normalize
from osiriskit.errors import InvalidInputError
from osiriskit.geometry import Contour
from tests.helpers import render_image

PUPIL, IRIS = Contour.around(160, 140, 30), Contour.around(160, 140, 90)
MASK = np.ones((280, 320), bool)
DEGENERATE_CONTOURS = [
    Contour([[0, 0], [100, 100], [200, 200.001]], [0, 1, 2]),
    Contour([[0, 0], [1e5, 1e5], [2e5, 2e5]], [0, 1, 2]),
    Contour.around(160, 140, 9e5),
]


@pytest.mark.parametrize("contour", DEGENERATE_CONTOURS)
def test_normalize_rejects_degenerate_contour(contour):
    for contours in (PUPIL, contour), (contour, IRIS):
        with pytest.raises(InvalidInputError, match="contour is degenerate"):
            normalize(render_image(), Segmentation(*contours, MASK))


def test_pipeline_rejects_degenerate_contour_before_tracing():
    segmentation = Segmentation(PUPIL, DEGENERATE_CONTOURS[-1], MASK)
    with pytest.raises(InvalidInputError, match="iris contour is degenerate"):
        Pipeline("osiris", segmenter=lambda _: segmentation).encode(render_image())


@pytest.mark.parametrize("offset", [0, 33_000])
def test_measure_quality_accepts_very_wide_image(offset):
    image = np.pad(render_image(), ((0, 0), (offset, 33_000 - offset)), "edge")
    segmentation = Segmentation(PUPIL.moved(offset, 0), IRIS.moved(offset, 0), image >= 0)
    expected = measure_quality(render_image(), Segmentation(PUPIL, IRIS, MASK)).sharpness
    assert measure_quality(image, segmentation).sharpness == pytest.approx(expected, abs=0.5)


def test_check_accepts_very_wide_frame():
    image = np.pad(render_image(), ((0, 0), (0, 33_000)), "edge")
    segmentation = Segmentation(PUPIL, IRIS, image >= 0)
    (result,) = check(image, Pipeline(segmenter=lambda _: segmentation))
    assert result.template is not None


@pytest.mark.parametrize("shape", [(1, 70_000), (70_000, 1), (40, 40_000), (40_000, 40)])
def test_check_finds_no_eye_in_thin_frame(shape):
    (result,) = check(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert result.error.reason_code == "no_eye"
