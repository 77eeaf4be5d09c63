import cv2
import numpy as np
import pytest

from osiriskit import measure_quality, segment
from osiriskit.geometry import Contour, Segmentation
from tests.helpers import render_image


@pytest.mark.parametrize("center", [(95, 140), (224, 140), (160, 95), (160, 184)])
def test_margin_is_low_near_frame_edge(center):
    image = render_image(centre=center)
    segmentation = segment(image)
    assert np.allclose(segmentation.iris.circle, (*center, 90), atol=3.5)
    assert measure_quality(image, segmentation).margin < 50


def test_sharpness_falls_with_each_step_of_blur():
    images = [
        cv2.GaussianBlur(render_image(), (0, 0), sigma) for sigma in (0.1, 0.8, 1.5, 2.2, 3, 4, 5)
    ]
    sharpness = [measure_quality(image, segment(image)).sharpness for image in images]
    assert (np.diff(sharpness) < 0).all()


def test_measure_quality_follows_its_formulas():
    image = np.full((300, 400), 200, np.uint8)
    cv2.circle(cv2.circle(image, (200, 150), 100, 100, -1), (205, 150), 40, 20, -1)
    mask = (image == 100) & (np.arange(300)[:, None] >= 150)
    quality = measure_quality(
        image, Segmentation(Contour.around(205, 150, 40), Contour.around(200, 150, 100), mask)
    )
    weber = (100 - 20) / (20 + 20)
    assert quality.usable_area == pytest.approx(50, abs=2)
    assert quality.iris_sclera_contrast == pytest.approx(100 * 100 / 260, abs=0.01)
    assert quality.iris_pupil_contrast == pytest.approx(100 * weber / (0.75 + weber), abs=0.01)
    assert quality[4:9] == (100, 40, 95, 100, 100)


@pytest.mark.parametrize("blur", [0.7, 3])
def test_sharpness_does_not_depend_on_brightness(blur):
    image = render_image(blur=blur)
    images = image, image // 3, image // 2 + 100
    sharpness = [measure_quality(variant, segment(variant)).sharpness for variant in images]
    assert np.ptp(sharpness) < 5
