"""Train a normalizer model on synthetic eyes and, optionally, a labeled dataset."""

import logging
from functools import partial
from pathlib import Path

import torch

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset
from osiriskit.errors import IrisError, reject_unused_options
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.learn.normalizer.examples import NormalizerExample, crop_example, render_eye_examples
from osiriskit.learn.normalizer.training import train_networks
from osiriskit.normalization.network import BUNDLED_MODEL_PATH, NormalizerModel
from osiriskit.pipeline import Pipeline
from osiriskit.sources.loading import map_usable_sources
from osiriskit.sources.types import LoadedSource

_log = logging.getLogger(__name__)
_DEFAULT_STEP_COUNT = 28_000
_FINE_TUNING_STEP_COUNT = 1_000
_MAX_EYE_COUNT = 2_000
_MIN_EYE_COUNT = 10


def train_normalizer(
    output_path: Path,
    workers: Workers,
    *,
    dataset_path: Path | None = None,
    pattern: str | None = None,
    segmenter: Path | None = None,
    initial_model_path: Path | None = None,
    step_count: int | None = None,
    eye_count: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> list[IrisError]:
    """Write a model to `output_path`, and return the errors of unusable images in `dataset_path`.

    The defaults reproduce the training of the bundled model. A dataset fine-tunes it instead.
    """
    if dataset_path is None:
        reject_unused_options("without a dataset", pattern=pattern, segmenter=segmenter)
    dataset, pipeline = (
        Dataset.load(dataset_path, pattern) if dataset_path else None,
        Pipeline(segmenter=segmenter),
    )
    outputs = OutputWriter(
        "normalizer train",
        InputFiles(
            [BUNDLED_MODEL_PATH, initial_model_path, segmenter],
            [dataset.file, *dataset.paths] if dataset else [],
        ),
        force=force,
    )
    outputs.reserve_path(output_path)
    initial_model = (
        NormalizerModel(initial_model_path or BUNDLED_MODEL_PATH)
        if initial_model_path or dataset
        else None
    )
    user_examples, failures = (
        _load_user_examples(dataset, pipeline, workers) if dataset else ([], [])
    )
    step_count = step_count or (_FINE_TUNING_STEP_COUNT if initial_model else _DEFAULT_STEP_COUNT)
    eye_count = eye_count or min(step_count // 4 + _MIN_EYE_COUNT, _MAX_EYE_COUNT)
    synthetic_examples = list(
        track_progress(
            workers.executor.map_batched(partial(render_eye_examples, seed), range(eye_count)),
            eye_count,
            "Rendering",
        )
    )
    torch.set_num_threads(workers.cores)
    model_bytes = train_networks(
        synthetic_examples,
        step_count,
        user_examples=user_examples,
        initial_model=initial_model,
        seed=seed,
    )
    outputs.write_file(output_path, model_bytes, private=bool(user_examples))
    return failures


def _load_user_examples(
    dataset: Dataset, pipeline: Pipeline, workers: Workers
) -> tuple[list[NormalizerExample], list[IrisError]]:
    _log.info("%s", dataset.describe())
    examples_by_index, failures = map_usable_sources(
        partial(_make_example, pipeline), dataset.sources, workers, "Segmenting"
    )
    return [
        example._replace(eye_id=int(dataset.eyes[index]))
        for index, example in examples_by_index.items()
    ], failures


def _make_example(pipeline: Pipeline, source: LoadedSource) -> NormalizerExample:
    return crop_example(NormalizerExample(*pipeline.segment(source), None))
