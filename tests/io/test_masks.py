import cv2
import numpy as np
import pytest
from PIL import Image

from osiriskit.errors import InvalidInputError
from osiriskit.io.masks import read_binary_mask, read_iris_mask

SHAPE = 140, 160
COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)


def make_label_map():
    """Return background 0, sclera 1, iris 2 and pupil 3."""
    labels = np.zeros(SHAPE, np.uint8)
    for label, radius in (1, 60), (2, 41), (3, 14):
        cv2.circle(labels, (77, 69), radius, label, cv2.FILLED)
    return labels


@pytest.mark.parametrize(
    ("palette", "iris_class", "expected_classes"),
    [
        (np.uint8([0, 1, 2, 3]), 2, "0, 1, 2, 3"),
        (np.uint16([0, 1, 2, 3]), "2", "0, 1, 2, 3"),
        (np.uint8([0, 85, 170, 255]), 170, "0, 85, 170, 255"),
        (np.uint8([0, 0, 1, 255]), 1, "0, 1, 255"),
        (np.uint8([200, 200, 255, 200]), 255, "200, 255"),
        (COLORS, "#00FF00", "0, #0000ff, #00ff00, #ff0000"),
    ],
)
def test_read_iris_mask_requires_class_of_label_map(
    tmp_path, palette, iris_class, expected_classes
):
    labels, path = make_label_map(), tmp_path / "mask.png"
    Image.fromarray(palette[labels]).save(path)
    with pytest.raises(InvalidInputError, match=rf"mask.png: .*\({expected_classes}\).*iris_class"):
        read_iris_mask(path, SHAPE, None)
    assert np.array_equal(read_iris_mask(path, SHAPE, iris_class), labels == 2)


@pytest.mark.parametrize("quality", [5, 20, 50, 75, 95])
@pytest.mark.parametrize("sigma", [0.01, 1, 4])
def test_read_binary_mask_accepts_antialiased_and_jpeg_masks(tmp_path, quality, sigma):
    expected = make_label_map() == 2
    image = Image.fromarray(cv2.GaussianBlur(expected * np.uint8(255), (0, 0), sigma))
    for path in tmp_path / "mask.jpg", tmp_path / "mask.png":
        image.save(path, quality=quality)
        assert np.mean(read_binary_mask(path) != expected) < 0.01


@pytest.mark.parametrize("white", [0, 1, 255])
def test_read_binary_mask_accepts_any_white_level(tmp_path, white):
    pixels = (make_label_map() == 2) * np.uint8(white)
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert np.array_equal(read_binary_mask(tmp_path / "mask.png"), pixels > 0)


def test_read_iris_mask_rejects_lossy_label_map(tmp_path):
    Image.fromarray(make_label_map() * 85).save(tmp_path / "mask.jpg")
    with pytest.raises(InvalidInputError, match="several classes"):
        read_iris_mask(tmp_path / "mask.jpg", SHAPE, None)
    with pytest.raises(InvalidInputError, match="lossless"):
        read_iris_mask(tmp_path / "mask.jpg", SHAPE, 170)
