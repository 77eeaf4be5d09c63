import json
import shutil

import numpy as np
import pytest

from osiriskit import IrisError, read_image, segment
from osiriskit.datasets.masks import find_masks
from osiriskit.io.images.codecs import write_image
from tests.helpers import read_csv_rows, run_program


@pytest.mark.slow
def test_segmenter_evaluate_lists_images_by_ascending_iou(cli, eyes, tmp_path):
    for subject in 1, 2, 3:
        write_image(f"in/{subject}.png", image := read_image(eyes / f"00{subject}_L_01.png"))
        write_image(f"truth/{subject}.tif", mask := segment(image).mask)
    write_image("truth/3.tif", half_mask := mask & (np.arange(320) < 160))
    for name in "in/blank.png", "in/unmasked.png", "in/small.png":
        write_image(name, np.zeros_like(image))
    write_image("truth/blank_mask.png", mask)
    write_image("truth/small.png", mask[:9])
    result = cli(
        "segmenter", "evaluate", "--images", "in", "--masks", "truth", "-o", "out", "--json"
    )
    metrics = result.json
    assert result.code == 3
    assert metrics["images"] == 4
    assert metrics["failed"] == 2
    assert metrics["iou"] == pytest.approx((2 + half_mask.sum() / mask.sum()) / 4)
    assert metrics["e1"] == pytest.approx((2 * mask.mean() - half_mask.mean()) / 4)
    assert [row["path"] for row in read_csv_rows("out/images.csv")[:2]] == [
        "in/blank.png",
        "in/3.png",
    ]
    assert "unmasked.png" in result.err
    assert "small.png: the mask is 9x320" in result.err
    assert read_image("out/worst.png").shape == (264, 1280)


@pytest.mark.slow
def test_segmenter_evaluate_runs_without_torch(eyes, tmp_path):
    shutil.copy(eyes / "001_L_01.png", tmp_path)
    arguments = "segmenter", "evaluate", "--images", tmp_path, "--masks", eyes / "truth", "--json"
    result = run_program("run_without_torch", *arguments)
    assert json.loads(result.stdout)["iou"] > 0.8
    result = run_program("run_without_torch", *arguments, "--contours", eyes / "truth")
    assert json.loads(result.stdout)["iou"] == 1


def test_find_masks_matches_by_name_and_directory(tmp_path):
    for name in "a/1.png", "b/1.png", "b/2.JPG", "gt/a/1.png", "gt/2_MASK.bmp":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    mask_paths = find_masks(tmp_path, tmp_path / "gt", allow_missing=True)
    names = [
        [path.relative_to(tmp_path).as_posix() for path in pair] for pair in mask_paths.items()
    ]
    assert names == [["a/1.png", "gt/a/1.png"], ["b/2.JPG", "gt/2_MASK.bmp"]]
    with pytest.raises(IrisError, match="0 masks"):
        find_masks(tmp_path, tmp_path / "gt")
    (tmp_path / "gt/2.png").touch()
    with pytest.raises(IrisError, match="2 masks"):
        find_masks(tmp_path, tmp_path / "gt", allow_missing=True)


@pytest.fixture
def label_map_arguments(eyes, tmp_path):
    """Write an image and its label map, in which the iris is class 1 and the top rows class 2."""
    write_image(tmp_path / "images/a.png", image := read_image(eyes / "001_L_01.png"))
    labels = segment(image).mask.astype(np.uint8)
    labels[:10] = 2
    write_image(tmp_path / "labels/a.png", labels)
    return "segmenter", "evaluate", "--images", "images", "--masks", "labels"


def test_segmenter_evaluate_measures_chosen_iris_class(cli, label_map_arguments):
    assert cli(*label_map_arguments, "--iris-class", 1, "--json", "-o", "out").json["iou"] == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ((), "a.png: the mask has several classes (0, 1, 2); set --iris-class"),
        (("--iris-class", 7), "--iris-class is 7, but no mask has"),
        (("--iris-class", "iris"), "--iris-class must be a gray level"),
    ],
)
def test_segmenter_evaluate_rejects_unknown_iris_class(
    cli, label_map_arguments, options, expected_message
):
    result = cli(*label_map_arguments, *options)
    assert result.code == 2
    assert expected_message in result.err


def test_segmenter_train_requires_iris_class_of_label_map(cli, label_map_arguments):
    pytest.importorskip("torch")
    arguments = "segmenter", "train", *label_map_arguments[2:], "-o", "model.onnx"
    assert "(0, 1, 2); set --iris-class" in cli(*arguments).err
    assert "--iris-class is 7, but no mask has" in cli(*arguments, "--iris-class", 7).err


def test_encode_rejects_contours_mask_with_several_classes(cli, eyes, tmp_path):
    (tmp_path / "contours").mkdir()
    shutil.copy(eyes / "truth/001_L_01_para.txt", tmp_path / "contours")
    labels = read_image(eyes / "truth/001_L_01_mask.bmp") // 255
    labels[:10] = 2
    write_image("contours/001_L_01_mask.bmp", labels)
    result = cli("encode", eyes / "001_L_01.png", "--contours", "contours", "-o", "out")
    assert result.code != 0
    assert "the mask has several classes (0, 1, 2)" in result.err
