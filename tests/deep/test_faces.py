from importlib import metadata

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from osiriskit import IrisError, read_image
from osiriskit.deep.face_detection.detector import detect_faces
from osiriskit.deep.face_detection.mtcnn import load_stages
from osiriskit.io.images.codecs import write_image
from osiriskit.workflows.synthetic_set import SyntheticSet
from tests.helpers import read_csv_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def weights_directory():
    """The data directory of facenet-pytorch, which is never imported."""
    return metadata.distribution("facenet-pytorch").locate_file("facenet_pytorch/data")


@pytest.mark.parametrize("scale", [1, 4])
def test_detect_faces_locates_the_box_and_eyes(weights_directory, scale):
    (face,) = detect_faces(
        load_stages(weights_directory), cv2.resize(data.astronaut(), None, fx=scale, fy=scale)
    )
    assert np.allclose(face.eye_centers / scale, [[204, 101], [246, 103]], atol=4)
    assert np.allclose(face.bounding_box / scale, [180, 62, 272, 180], atol=14)


def test_deep_eyes_reports_wrong_face_counts_and_small_irises(cli, weights_directory, tmp_path):
    for name, image in (
        ("one", data.astronaut()),
        ("two", np.hstack([data.astronaut()] * 2)),
        ("none", data.rocket()),
    ):
        write_image(tmp_path / f"faces/{name}/a.png", image)
    result = cli("deep", "eyes", "faces", "-o", "out", "--weights", weights_directory)
    assert result.code == 3
    assert result.out == "0 eyes, 4 failed\n"
    for message in (
        "none/a.png: no face",
        "two/a.png: 2 faces",
        "one/a.png (left eye): the iris is occluded or too small",
    ):
        assert message in result.err


def test_load_stages_rejects_objects_other_than_tensors(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pnet.pt")
    with pytest.raises(IrisError, match=r"pnet\.pt: not a state dict"):
        load_stages(tmp_path)


def test_load_stages_executes_no_code_from_a_legacy_file(tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(FileCreatingPayload(), tmp_path / "pnet.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(IrisError, match="legacy format"):
        load_stages(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_deep_eyes_writes_a_trainable_dataset_from_landmarks(cli, tmp_path):
    synthetic_set = SyntheticSet(10, 3, shape=(200, 320))
    csv_lines = ["path,x1,y1,x2,y2,left_eye_x,left_eye_y,right_eye_x,right_eye_y"]
    for subject in range(1, 11):
        for sample_index in 1, 2, 3:
            frame = np.full((1100, 1000), 170, np.uint8)
            for side, x in ("R", 140), ("L", 540):
                frame[350:550, x : x + 320] = synthetic_set.render_sample(
                    (subject, side, sample_index)
                ).image
            write_image(tmp_path / (name := f"faces/{subject:03}/{sample_index}.png"), frame)
            csv_lines.append(f"{name},120,50,880,1000,700,450,300,450")
    (tmp_path / "faces.csv").write_text("\n".join(csv_lines))
    result = cli("deep", "eyes", "faces", "-o", "eyes", "--landmarks", "faces.csv")
    assert result.out == "60 eyes, 0 failed\n"
    first_row = read_csv_rows(tmp_path / "eyes/manifest.csv")[0]
    crop = read_image(tmp_path / "eyes" / first_row["path"])
    assert first_row["subject"] == "001"
    assert first_row["eye"] == "L"
    assert crop.shape == (round(0.49 * 760 / 2), round(0.67 * 950 / 2))
    assert np.array_equal(crop, synthetic_set.render_sample((1, "L", 1)).image[7:193, 1:319])
    assert cli("deep", "train", "eyes", "-o", "high.safetensors", "--steps", 40).code == 0
    result = cli("deep", "evaluate", "eyes", "--model", "high.safetensors", "-o", "out")
    table_lines = result.out.split("\n\n")[0].splitlines()
    assert {"EER", "FMR10", "AUC"} <= set(table_lines[0].split())
    assert [line.split()[1] for line in table_lines[1:]] == ["both", "left", "right"]


@pytest.mark.parametrize("options", [[], ["--weights", "nowhere"]])
def test_deep_eyes_names_the_package_of_missing_weights(cli, eyes, options):
    result = cli("deep", "eyes", eyes, "-o", "out", *options)
    assert result.code == 2
    assert "facenet-pytorch" in result.err
