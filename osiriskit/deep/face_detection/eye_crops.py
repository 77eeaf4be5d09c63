"""Crop face photographs into a dataset of left and right eyes."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

import cv2

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset, Sample
from osiriskit.datasets.inputs import collect_samples
from osiriskit.datasets.manifests import MANIFEST_FILE_NAME
from osiriskit.datasets.output_names import assign_output_stems
from osiriskit.deep.face_detection.landmarks import WEIGHTS_INSTALL_HINT, Face, read_faces
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    NoEyeError,
    call_catching_errors,
    error_context,
)
from osiriskit.io import limits
from osiriskit.io.files import make_output_directory, read_bytes
from osiriskit.io.images import codecs
from osiriskit.io.images.pixels import to_uint8
from osiriskit.io.outputs.manifest import ManifestEntry, OutputManifest
from osiriskit.io.outputs.reservation import InputFiles
from osiriskit.io.sides import SIDE_NAMES
from osiriskit.pipeline import Pipeline
lazy from osiriskit.deep.face_detection.detector import detect_faces
lazy from osiriskit.deep.face_detection.mtcnn import load_stages

_log = logging.getLogger(__name__)
_MANIFEST_ENTRY = ManifestEntry("", "deep eyes")
FaceLocator = Callable[[Sample, Array], list[Face]]


def crop_eyes(
    input_path: Path,
    output_directory: Path,
    workers: Workers,
    *,
    weights_directory: Path | None = None,
    landmarks_path: Path | None = None,
    pattern: str | None = None,
    segmenter: Path | None = None,
    force: bool = False,
) -> tuple[Dataset, list[IrisError]]:
    """Write the eye crops of `input_path` and their manifest, and return them with the failures.

    Faces are detected with the MTCNN files in `weights_directory`, or read from the CSV file
    `landmarks_path`.
    """
    locate_faces, photographs = (
        _create_face_locator(weights_directory, landmarks_path),
        _collect_photographs(input_path, pattern),
    )
    stems = assign_output_stems(photographs)
    make_output_directory(output_directory)
    output_manifest = OutputManifest(output_directory)
    output_names = [MANIFEST_FILE_NAME, *(f"{stem}_{side}.png" for stem in stems for side in "LR")]
    inputs = InputFiles(
        [input_path, input_path / MANIFEST_FILE_NAME, landmarks_path, segmenter],
        (p.path for p in photographs),
    )
    for name in output_names:
        inputs.reject_input_as_output(output_directory / name)
    if not force:
        _reject_conflicting_outputs(output_manifest, output_names)
    pipeline = Pipeline(segmenter=segmenter)
    crop_results = workers.executor.map(
        lambda sample: call_catching_errors(_crop_both_eyes, locate_faces, pipeline, sample),
        photographs,
    )
    samples, failures = [], []
    for photograph, stem, crops in zip(
        photographs, stems, track_progress(crop_results, len(photographs), "Cropping"), strict=True
    ):
        for side, crop in [("", crops)] if isinstance(crops, IrisError) else crops.items():
            if isinstance(crop, IrisError):
                failures.append(crop)
            else:
                output_manifest.write_file(name := f"{stem}_{side}.png", crop, _MANIFEST_ENTRY)
                samples.append(
                    photograph._replace(path=output_directory / name, name=name, eye=side)
                )
    dataset = Dataset(samples, MANIFEST_FILE_NAME)
    if samples:
        output_manifest.write_file(
            MANIFEST_FILE_NAME,
            dataset.manifest(output_directory).encode(errors="surrogateescape"),
            _MANIFEST_ENTRY,
        )
    return dataset, failures


def _reject_conflicting_outputs(output_manifest: OutputManifest, output_names: list[str]) -> None:
    """Raise if `output_names` would overwrite an unmanaged file or another dataset's manifest."""
    conflicting_name = next(filter(output_manifest.is_unmanaged, output_names), None)
    if not conflicting_name and (output_manifest.directory / MANIFEST_FILE_NAME).exists():
        existing_names = {
            sample.name
            for sample in Dataset.load(output_manifest.directory / MANIFEST_FILE_NAME).samples
        }
        conflicting_name = None if existing_names <= set(output_names) else MANIFEST_FILE_NAME
    if conflicting_name:
        raise InvalidInputError(
            "exists and is not an output for these photographs; choose another output"
            " directory, or overwrite it with `force`",
            output_manifest.directory / conflicting_name,
        )


def _create_face_locator(
    weights_directory: Path | None, landmarks_path: Path | None
) -> FaceLocator:
    if landmarks_path and not weights_directory:
        faces_by_path = read_faces(landmarks_path)
        return lambda sample, _: (
            faces_by_path.get(os.path.abspath(sample.path)) or faces_by_path.get(sample.name, [])
        )
    if landmarks_path or not weights_directory:
        raise InvalidInputError(
            "exactly one of `landmarks_path` and `weights_directory` is required."
            f" {WEIGHTS_INSTALL_HINT}"
        )
    stages = load_stages(weights_directory)
    return lambda _, rgb_image: detect_faces(stages, rgb_image)


def _collect_photographs(input_path: Path, pattern: str | None) -> list[Sample]:
    """Return the labeled photographs in `input_path`.

    Without a manifest or `pattern`, a subdirectory is one subject, since a face has both eyes.
    """
    if pattern or (input_path / MANIFEST_FILE_NAME).is_file():
        return list(Dataset.load(input_path, pattern).samples)
    samples = collect_samples([input_path])
    if all(sample.subject for sample in samples):
        return samples
    depths = {sample.name.count("/") for sample in samples}
    if depths not in ({0}, {1}):
        raise InvalidInputError(
            "cannot infer the subjects from nested directories; set `pattern`, for example to"
            " '{subject}/*/*'",
            input_path,
        )
    _log.info("Treating each %s as one subject.", "photograph" if 0 in depths else "directory")
    return [
        sample._replace(subject=sample.name.partition("/")[0] if 1 in depths else sample.path.stem)
        for sample in samples
    ]


def _crop_both_eyes(
    locate_faces: FaceLocator, pipeline: Pipeline, sample: Sample
) -> dict[str, bytes | IrisError]:
    with error_context(sample.path):
        pixels = to_uint8(codecs.decode_pixels(read_bytes(sample.path, limits.MAX_IMAGE_BYTES)))
        faces = locate_faces(
            sample, pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        )
        if len(faces) != 1:
            raise NoEyeError(
                f"{len(faces)} faces detected, expected 1" if faces else "no face detected"
            )
    return {
        side: call_catching_errors(_encode_eye_crop, faces[0], pixels, side, pipeline, sample.path)
        for side in "LR"
    }


def _encode_eye_crop(face: Face, pixels: Array, side: str, pipeline: Pipeline, path: Path) -> bytes:
    with error_context(f"{path} ({SIDE_NAMES[side]})"):
        crop = face.crop_eye(pixels, side)
        try:
            pipeline.segment(crop)
        except IrisError as error:
            raise NoEyeError(
                "the iris is occluded or too small to segment in its"
                f" {crop.shape[1]}x{crop.shape[0]} crop"
            ) from error
        return codecs.encode_image(crop, ".png")
