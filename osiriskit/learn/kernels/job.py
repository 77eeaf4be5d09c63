"""Learn a kernel bank from a dataset, and write it with its loss curves and profiles."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset
from osiriskit.datasets.splits import get_training_mask, split_by_subject, validate_split_sizes
from osiriskit.encoding.bank import KernelBank
from osiriskit.evaluation import Evaluation, evaluate
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import FilePath
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.learn.checkpoints import Checkpoint
from osiriskit.learn.kernels.strip_dataset import StripDataset
from osiriskit.learn.kernels.training import (
    PAPER_KERNEL_SHAPES,
    RECIPES,
    KernelInitialization,
    initialize_kernels,
    train_kernels,
)
from osiriskit.pipeline import Pipeline
from osiriskit.plotting.banks import plot_losses
from osiriskit.plotting.figures import serialize_figure
from osiriskit.sources.loading import map_usable_sources

_log = logging.getLogger(__name__)
_MIN_TRAINING_EYE_COUNT = 4
_PROFILE_SUFFIXES = "profile.json", "osiris.profile.json"


def learn_kernels(
    dataset: FilePath | Dataset,
    output_path: Path,
    workers: Workers,
    *,
    recipe: str = "tails",
    initialization: KernelInitialization | None = None,
    shapes: Sequence[tuple[int, int]] = PAPER_KERNEL_SHAPES,
    step_count: int | None = None,
    seed: int = 0,
    pattern: str | None = None,
    profile: Literal["standard", "osiris"] = "standard",
    points: FilePath | None = None,
    strip_shape: tuple[int, int] | None = None,
    segmenter: FilePath | None = None,
    contours: FilePath | None = None,
    force: bool = False,
) -> Evaluation:
    """Write the bank to `output_path`, with sibling files for the split, loss curves and profiles.

    Images are normalized as `profile` specifies. Return the evaluation of the learned and the stock
    bank on the validation subjects, under the standard and the OSIRIS matching rule.
    """

    def create_pipeline(name: str, bank: KernelBank | None) -> Pipeline:
        return Pipeline(
            name,
            kernels=bank,
            points=points,
            strip_shape=strip_shape,
            segmenter=segmenter,
            contours=contours,
        )

    def get_sibling_path(suffix: str) -> Path:
        return output_path.with_name(f"{output_path.stem}.{suffix}")

    initialization = initialization or RECIPES[recipe].initialization
    kernels = KernelBank(initialize_kernels(shapes, initialization, seed)).kernels
    dataset = split_by_subject(Dataset.load(dataset, pattern), 0.8, seed, "validation")
    strip_pipeline = create_pipeline(profile, None)
    strip_pipeline.source_settings.require_images(dataset.sources)
    outputs = OutputWriter(
        "kernels learn",
        InputFiles(
            [dataset.file], strip_pipeline.source_settings.iter_input_files(dataset.sources)
        ),
        force=force,
    )
    _log.info("%s", dataset.describe())
    # Exclude a manifest's test subjects, unless they are the only ones available for validation.
    non_test_indices = [
        index for index, sample in enumerate(dataset.samples) if not sample.split.startswith("test")
    ]
    selected_dataset = (
        dataset
        if get_training_mask(dataset.select(non_test_indices)).all()
        else dataset.select(non_test_indices)
    )
    validate_split_sizes(selected_dataset, _MIN_TRAINING_EYE_COUNT)

    for path in output_path, *map(get_sibling_path, ("split.csv", "loss.png", *_PROFILE_SUFFIXES)):
        outputs.reserve_path(path)

    resolved_profile = strip_pipeline.profile_for(selected_dataset.sources)
    strips, failures = map_usable_sources(
        partial(strip_pipeline.unroll, profile=resolved_profile),
        selected_dataset.sources,
        workers,
        "Unrolling",
        contours,
    )
    usable_dataset = selected_dataset.select(strips)
    validate_split_sizes(usable_dataset, _MIN_TRAINING_EYE_COUNT)
    config = replace(RECIPES[recipe], step_count=step_count or RECIPES[recipe].step_count)
    eye_ids = selected_dataset.eyes[list(strips)]
    training_strips, validation_strips = (
        StripDataset.from_strips(
            list(compress(strips.values(), split_mask)),
            eye_ids[split_mask],
            aligns_by_texture=config.has_unit_norm,
        )
        for split_mask in (get_training_mask(usable_dataset), ~get_training_mask(usable_dataset))
    )
    del strips
    outputs.write_file(get_sibling_path("split.csv"), dataset.manifest(output_path.parent))

    sampling_points = resolved_profile.scheme.points
    data_key = (
        compute_short_digest(training_strips.images.data),
        training_strips.image_counts.tolist(),
        sampling_points.to_dict(),
    )
    checkpoint = Checkpoint(
        output_path, (recipe, config.step_count, initialization, tuple(shapes), seed, data_key)
    )
    torch.set_num_threads(workers.cores)
    bank, losses = train_kernels(
        config, kernels, sampling_points, training_strips, validation_strips, seed, checkpoint
    )
    outputs.write_file(output_path, bank.to_text())
    outputs.write_file(get_sibling_path("loss.png"), serialize_figure(plot_losses(losses)))

    labels_by_profile = {"standard": "", "osiris": ", OSIRIS's rule"}
    pipelines = {
        name + label: create_pipeline(profile_name, candidate_bank)
        for profile_name, label in labels_by_profile.items()
        for name, candidate_bank in {"learned": bank, "stock": None}.items()
    }
    result = evaluate(
        selected_dataset.select(np.flatnonzero(~get_training_mask(selected_dataset))),
        pipelines,
        workers=workers,
    )
    for run, suffix in zip(result.runs[::2], _PROFILE_SUFFIXES, strict=True):
        outputs.write_file(
            get_sibling_path(suffix), (run.profile or pipelines[run.name].profile).to_json()
        )
    checkpoint.delete_file()
    return replace(result, runs=[replace(run, failures=failures) for run in result.runs])
