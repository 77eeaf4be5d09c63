"""Face landmarks: the paper's eye crop, and the CSV file that lists them."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets.manifests import MANIFEST_COLUMNS
from osiriskit.datasets.pairs import resolve_listed_path
from osiriskit.errors import InvalidInputError
from osiriskit.io.text.tables import open_table

WEIGHTS_INSTALL_HINT = (
    "MTCNN's pnet.pt, rnet.pt and onet.pt come with facenet-pytorch: run `pip install --no-deps"
    " --target mtcnn facenet-pytorch`, and set `weights_directory` to mtcnn/facenet_pytorch/data"
)
_BOX_COLUMNS = {
    "x1": ["x1", "left"],
    "y1": ["y1", "top"],
    "x2": ["x2", "right"],
    "y2": ["y2", "bottom"],
}
_EYE_COLUMNS = {
    f"{side}_eye_{axis}": [f"{side}eye{axis}", f"{side}{axis}"]
    for side in ("left", "right")
    for axis in "xy"
}


class Face(NamedTuple):
    """A `bounding_box` of x1, y1, x2, y2, and the x, y of two `eye_centers` in either order."""

    bounding_box: Array
    eye_centers: Array

    def crop_eye(self, image: Array, side: str) -> Array:
        """Return the subject's eye on `side`, L or R. Eye L is on the right of `image`."""
        width, height = (self.bounding_box[2:] - self.bounding_box[:2]).tolist()
        x, y = max(self.eye_centers.tolist()) if side == "L" else min(self.eye_centers.tolist())
        is_eye_inside = 0 <= x < image.shape[1] and 0 <= y < image.shape[0]
        if not is_eye_inside or max(width, height) > 4 * max(image.shape):
            raise InvalidInputError(
                f"the {width:g}x{height:g} face with an eye at ({x:g}, {y:g}) lies outside the"
                f" {image.shape[1]}x{image.shape[0]} image"
            )
        crop_size = max(1, round(0.67 * height / 2)), max(1, round(0.49 * width / 2))
        left, top = round(x - crop_size[0] / 2), round(y - crop_size[1] / 2)
        return cv2.warpAffine(
            image,
            np.array([[1, 0, -left], [0, 1, -top]], float),
            crop_size,
            flags=cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_REPLICATE,
        )


def read_faces(path: Path) -> dict[str, list[Face]]:
    """Return the faces in the CSV file `path`, keyed by absolute image path and by listed name."""
    faces = defaultdict(list)
    with open_table(path) as table:
        coordinate_names = [*_BOX_COLUMNS, *_EYE_COLUMNS]
        for row in table.iterate_records(
            table.read_header(
                {"path": MANIFEST_COLUMNS["path"]} | _BOX_COLUMNS | _EYE_COLUMNS,
                ["path", *coordinate_names],
            )
        ):
            coordinates = np.array(
                [table.parse_finite_number(row[name]) for name in coordinate_names]
            )
            if (coordinates[2:4] <= coordinates[:2]).any():
                raise table.make_line_error(
                    f"x2, y2 must exceed x1, y1, got the box {coordinates[:4].tolist()}"
                )
            eye_centers = coordinates[4:].reshape(2, 2)
            if ((eye_centers < coordinates[:2]) | (eye_centers > coordinates[2:4])).any():
                raise table.make_line_error(
                    f"the eye centers {eye_centers.tolist()} must be inside the face's box"
                    f" {coordinates[:4].tolist()}"
                )
            name = row["path"].replace("\\", "/")
            for key in {os.path.abspath(resolve_listed_path(path.parent, name)), name}:
                faces[key].append(Face(coordinates[:4], eye_centers))
    return dict(faces)
