"""Train a segmenter model on synthetic eyes and, optionally, a user's images and masks."""

from functools import partial
from pathlib import Path

import torch

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.datasets.directories import list_files
from osiriskit.datasets.masks import find_masks, validate_iris_class
from osiriskit.errors import InvalidInputError, error_context, reject_unused_options
from osiriskit.io.images import codecs
from osiriskit.io.masks import IrisClass, read_iris_mask
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.learn.segmenter.examples import (
    SegmenterExample,
    make_example_from_mask,
    render_example,
)
from osiriskit.learn.segmenter.training import train_network
from osiriskit.segmentation.network import BUNDLED_MODEL_PATH, CompiledSegmenterNetwork

_DEFAULT_STEP_COUNT = 70_000
_FINE_TUNING_STEP_COUNT = 2_000
_EYES_PER_STEP = 0.6
_MAX_EYE_COUNT = 24_000


def train_segmenter(
    output_path: Path,
    workers: Workers,
    *,
    images: Path | None = None,
    masks: Path | None = None,
    iris_class: IrisClass | None = None,
    start: Path | None = None,
    steps: int | None = None,
    eyes: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> None:
    """Write an ONNX model to `output_path`. The defaults reproduce the bundled model's training.

    The directories `images` and `masks` fine-tune the model `start`, by default the bundled one.
    `steps` is the step count, and `eyes` is the number of synthetic eyes.
    """
    if bool(images) != bool(masks):
        raise InvalidInputError(
            f"fine-tuning needs both `images` and `masks`, got only {images or masks}"
        )
    if not masks:
        reject_unused_options("without `masks`", iris_class=iris_class)
    input_paths = (
        path
        for directory in (images, masks)
        if directory
        for path in list_files(directory)
        if path.suffix.lower() in codecs.IMAGE_SUFFIXES
    )
    outputs = OutputWriter(
        "segmenter train", InputFiles([start or BUNDLED_MODEL_PATH], input_paths), force=force
    )
    outputs.reserve_path(output_path)
    user_examples = _load_user_examples(images, masks, iris_class) if images and masks else []
    initial_network = CompiledSegmenterNetwork(start) if start or user_examples else None
    steps = steps or (_FINE_TUNING_STEP_COUNT if initial_network else _DEFAULT_STEP_COUNT)
    eyes = eyes or min(int(_EYES_PER_STEP * steps) + 1, _MAX_EYE_COUNT)
    synthetic_examples = list(
        track_progress(
            workers.executor.map_batched(partial(render_example, seed), range(eyes)),
            eyes,
            "Rendering",
        )
    )
    torch.set_num_threads(workers.cores)
    model_bytes = train_network(
        synthetic_examples,
        steps,
        user_examples=user_examples,
        initial_network=initial_network,
        seed=seed,
    )
    outputs.write_file(output_path, model_bytes, private=bool(user_examples))


def _load_user_examples(
    image_directory: Path, mask_directory: Path, iris_class: IrisClass | None
) -> list[SegmenterExample]:
    examples, mask_paths = [], find_masks(image_directory, mask_directory)
    validate_iris_class(iris_class, mask_paths.values())
    for path, mask_path in track_progress(mask_paths.items(), len(mask_paths), "Reading"):
        with error_context(path):
            image = codecs.read_image(path)
            mask = read_iris_mask(mask_path, image.shape, iris_class)
            if not mask.any():
                raise InvalidInputError(f"its mask {mask_path} has no iris pixels")
        examples.append(make_example_from_mask(image, mask))
    return examples
