"""Train a teacher, a low-resolution baseline or a student on a dataset, and write its file."""

import copy
import logging
from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial, reduce
from itertools import chain
from operator import or_
from pathlib import Path

import numpy as np
import torch

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.datasets.splits import get_training_mask, split_by_subject, validate_split_sizes
from osiriskit.deep.downscaling import RadiusRange, downscale_dataset, make_multiscale_strips
from osiriskit.deep.models.backbone import Backbone
from osiriskit.deep.models.embedding_model import EmbeddingModel, get_split_path
from osiriskit.deep.models.subject_set import SubjectSet
from osiriskit.deep.preparation import INPUT_SIZE_PX, LOW_RESOLUTION_SIZE_PX, Preprocessing
from osiriskit.deep.train.loop import BatchSampler, ProcessGroup, train_backbone
from osiriskit.deep.train.presets import PRESETS, TrainingConfig, TrainingOverrides
from osiriskit.errors import InvalidInputError, call_catching_errors
from osiriskit.evaluation import Evaluation, evaluate
from osiriskit.io.digests import compute_file_digest, compute_short_digest
from osiriskit.io.files import FilePath
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.learn.checkpoints import Checkpoint
from osiriskit.pipeline import Pipeline
from osiriskit.sources.loading import map_usable_sources
from osiriskit.sources.types import EyeImage, LoadedSource
from osiriskit.synthetic.captures import render_captures

_log = logging.getLogger(__name__)
STUDENT_RADIUS_RANGE_PX = 7.0, 24.0
StripFunction = Callable[[LoadedSource], Array]
"""Maps a source to its strips `(size_count, 112, 112)`."""


def train_model(
    dataset: FilePath | Dataset,
    output_path: Path,
    workers: Workers,
    *,
    preset: str | None = None,
    resolution: int | None = None,
    radius_range_px: tuple[float, float] | None = None,
    teacher_path: Path | None = None,
    initial_model_path: Path | None = None,
    pattern: str | None = None,
    segmenter: Path | None = None,
    seed: int = 0,
    overrides: TrainingOverrides | None = None,
    outputs: OutputWriter | None = None,
) -> Evaluation | None:
    """Write `output_path` and `<stem>.split.csv`, and return the evaluation on held-out subjects.

    With `radius_range_px`, training and evaluation use images downscaled to those iris radii.
    That is the default for a student, unless it has the `paper` preset or a `resolution`.
    Under torchrun, only rank 0 writes files; the other ranks return None.
    """
    dataset = Dataset.load(dataset, pattern)
    pipeline = Pipeline(segmenter=segmenter)
    pipeline.source_settings.require_images(dataset.sources)
    outputs = outputs or OutputWriter("deep train")
    parent_paths = teacher_path, initial_model_path
    outputs.inputs.add_paths(
        [dataset.file, *parent_paths, *pipeline.source_settings.iter_input_files(dataset.sources)]
    )
    for path in output_path, get_split_path(output_path):
        outputs.reserve_path(path)
    _log.info("%s", dataset.describe())
    teacher, initial_model = (
        EmbeddingModel.from_file(path) if path else None for path in parent_paths
    )
    parents = [model for model in (teacher, initial_model) if model]
    config = _select_preset(preset, parents).apply_overrides(overrides := overrides or {})
    if initial_model and initial_model.architecture != config.architecture:
        raise InvalidInputError(
            f"`initial_model_path` has {initial_model.architecture}, expected"
            f" {config.architecture}",
            initial_model_path,
        )
    if teacher:
        _validate_teacher(teacher, teacher_path, config)
        if config.fine_tuning_fraction and config.architecture == teacher.architecture:
            initial_model = initial_model or teacher
        if not (radius_range_px or resolution):
            radius_range_px, resolution = (
                (STUDENT_RADIUS_RANGE_PX, None)
                if config.is_illumination_normalized
                else (None, LOW_RESOLUTION_SIZE_PX)
            )
    if (
        initial_model
        and config.fine_tuning_fraction
        and config.step_count
        and not overrides.get("step_count")
    ):
        config = replace(config, step_count=round(config.fine_tuning_fraction * config.step_count))
    radius_range = RadiusRange(*radius_range_px) if radius_range_px else None
    is_normalized = config.is_illumination_normalized
    preprocessing = Preprocessing(
        resolution or INPUT_SIZE_PX,
        is_normalized,
        # A model uses the same normalizer as the model that it learns from.
        is_denoised=is_normalized and (not parents or parents[0].preprocessing.is_denoised),
    )

    inherited_subjects = reduce(or_, (parent.training_subjects for parent in parents), SubjectSet())
    # A subject that one parent held out and another trained on belongs to the training set.
    is_training_by_subject = {
        subject: is_training
        for is_training in (False, True)
        for parent in parents
        for subject in (
            parent.training_subjects if is_training else parent.held_out_subjects
        ).find_subjects(dataset.samples, is_normalized)
    }
    dataset = split_by_subject(dataset, 0.5, seed, "test", is_training_by_subject)
    validate_split_sizes(dataset, min_training_eye_count=2)
    training_set, test_set = (
        dataset.select(np.flatnonzero(get_training_mask(dataset) == is_training))
        for is_training in (True, False)
    )
    make_strips = partial(make_multiscale_strips, pipeline, preprocessing, radius_range)
    strips_by_index, failures = map_usable_sources(
        make_strips, training_set.sources, workers, "Unrolling"
    )
    training_set = training_set.select(strips_by_index)
    validate_split_sizes(
        replace(dataset, samples=[*training_set.samples, *test_set.samples]),
        min_training_eye_count=2,
    )
    synthetic_strips = render_synthetic_strips(
        config.synthetic_eye_count, seed, make_strips, workers
    )
    strips = np.stack([*strips_by_index.values(), *chain.from_iterable(synthetic_strips)])
    synthetic_labels = np.repeat(
        np.arange(len(synthetic_strips)), list(map(len, synthetic_strips)) or 0
    )
    labels = np.concatenate([training_set.eyes, training_set.eyes.max() + 1 + synthetic_labels])
    del strips_by_index, synthetic_strips

    run_key = (
        config,
        astuple(preprocessing),
        seed,
        [compute_file_digest(path) if path else "" for path in parent_paths],
        compute_short_digest(strips.tobytes() + labels.tobytes()),
    )
    torch.manual_seed(seed)
    model = EmbeddingModel(
        copy.deepcopy(initial_model.backbone) if initial_model else Backbone(config.architecture),
        config.architecture,
        preprocessing,
        teacher.lineage if teacher else compute_short_digest(repr(run_key).encode()),
        inherited_subjects | SubjectSet.from_samples(training_set.samples, is_normalized),
        SubjectSet.from_samples(test_set.samples, is_normalized),
    )
    with ProcessGroup.from_environment() as process_group:
        if process_group.world_size == 1:
            torch.set_num_threads(workers.cores)
        if process_group.rank == 0:
            outputs.write_file(get_split_path(output_path), dataset.manifest(output_path.parent))
        checkpoint = Checkpoint(
            output_path, (run_key, process_group.world_size), is_writer=process_group.rank == 0
        )
        train_backbone(
            model,
            BatchSampler(strips, labels, config, seed, process_group),
            checkpoint,
            teacher,
            is_pretrained=bool(initial_model),
        )
    if process_group.rank:
        return None
    torch.set_num_threads(1)  # evaluation is parallel over images
    with Workers(workers.cores) as thread_workers:  # torch is not fork-safe
        result = evaluate(
            downscale_dataset(test_set, pipeline, radius_range, thread_workers)
            if radius_range
            else test_set,
            Pipeline(model.build_profile(output_path.stem), segmenter=segmenter),
            workers=thread_workers,
        )
    (run,) = result.runs
    if not (calibration := run.profile and run.profile.calibration):
        _log.warning("The held-out subjects have too few impostor pairs to calibrate a threshold.")
    outputs.write_file(
        output_path, replace(model, calibration=calibration or None).to_bytes(), private=True
    )
    checkpoint.delete_file()
    return replace(result, runs=[replace(run, failures=[*failures, *result.failures])])


def _select_preset(preset: str | None, parents: list[EmbeddingModel]) -> TrainingConfig:
    """Return the config named `preset`; by default, that of the last of `parents`, or `small`."""
    if preset or not parents:
        return PRESETS[preset or "small"]
    architecture = parents[-1].architecture
    return replace(
        PRESETS["small" if architecture.is_polar else "paper"], architecture=architecture
    )


def _validate_teacher(teacher: EmbeddingModel, path: Path | None, config: TrainingConfig) -> None:
    """Raise unless `teacher` has full resolution, and the student's preset and embedding size."""
    if (resolution := teacher.preprocessing.resolution) != INPUT_SIZE_PX:
        raise InvalidInputError(
            f"`teacher_path` must have resolution {INPUT_SIZE_PX}, got {resolution}", path
        )
    if (teacher_size := teacher.architecture.embedding_size) != config.architecture.embedding_size:
        raise InvalidInputError(
            f"`embedding_size` must equal the teacher's embedding size {teacher_size}, got"
            f" {config.architecture.embedding_size}",
            path,
        )
    if teacher.preprocessing.is_illumination_normalized != config.is_illumination_normalized:
        expected_preset = "paper" if config.is_illumination_normalized else "small"
        raise InvalidInputError(f"`preset` must be the teacher's, {expected_preset!r}", path)


def render_synthetic_strips(
    eye_count: int, seed: int, make_strips: StripFunction, workers: Workers
) -> list[list[Array]]:
    """Return the strips of several captures of each of `eye_count` eyes."""
    strips_by_eye = workers.executor.map_batched(
        partial(_render_eye_strips, make_strips, seed), range(eye_count)
    )
    return (
        list(filter(None, track_progress(strips_by_eye, eye_count, "Rendering")))
        if eye_count
        else []
    )


def _render_eye_strips(make_strips: StripFunction, seed: int, eye_index: int) -> list[Array]:
    results = (
        call_catching_errors(make_strips, EyeImage(eye.image))
        for eye in render_captures(seed, eye_index)
    )
    return [result for result in results if isinstance(result, np.ndarray)]
