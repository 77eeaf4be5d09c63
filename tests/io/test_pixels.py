import cv2
import numpy as np
import pytest
from PIL import Image

from osiriskit import Pipeline, read_image
from osiriskit.io.images.codecs import write_image
from osiriskit.sources.loading import load_source, snapshot_source
from tests.helpers import render_image


@pytest.mark.parametrize("profile", ["standard", "osiris"])
@pytest.mark.parametrize("flags", [cv2.IMREAD_COLOR_BGR, cv2.IMREAD_COLOR_RGB])
def test_encode_gives_same_code_for_color_array_and_file(tmp_path, profile, flags):
    write_image(path := tmp_path / "eye.bmp", render_image(colour=True))
    pipeline = Pipeline(profile)
    actual, expected = pipeline.encode(cv2.imread(str(path), flags)), pipeline.encode(path)
    assert np.mean(actual.code != expected.code) <= (0.01 if profile == "osiris" else 0)


def test_to_gray_uses_red_channel_of_blue_file_and_pillow_image(tmp_path):
    pixels = np.full((8, 8, 3), (10, 20, 200), np.uint8)
    write_image(tmp_path / "blue.png", pixels)
    assert (read_image(tmp_path / "blue.png") == 10).all()
    assert (
        load_source(snapshot_source(Image.fromarray(pixels))).to_gray(luminance=False) == 10
    ).all()
