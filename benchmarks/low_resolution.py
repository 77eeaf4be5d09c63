"""Measure knowledge transfer on small irises, and compare the methods at each radius."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import (
    concatenate_datasets,
    format_markdown_table,
    format_percent,
    load_sets,
    make_argument_parser,
    shrink_dataset,
)
from osiriskit import IrisError, Pipeline, Template, Workers, evaluate
from osiriskit.datasets import Dataset
from osiriskit.datasets.splits import get_training_mask
from osiriskit.deep.downscaling import RadiusRange, make_multiscale_strips
from osiriskit.deep.models.backbone import Backbone
from osiriskit.deep.models.embedding_model import EmbeddingModel, get_split_path
from osiriskit.deep.preparation import INPUT_SIZE_PX, LOW_RESOLUTION_SIZE_PX, resize_to_input
from osiriskit.deep.train.job import STUDENT_RADIUS_RANGE_PX, train_model
from osiriskit.deep.train.loop import BatchSampler, train_backbone
from osiriskit.deep.train.presets import PRESETS
from osiriskit.learn.checkpoints import Checkpoint
from osiriskit.sources.loading import map_sources, map_usable_sources

SEEDS = range(3)
IRIS_RADII_PX = None, 16, 10, 7
COMPARISON_RADIUS_PX = 10
DEEP_FUSION_WEIGHT = 0.25


def main():
    parser = make_argument_parser(__doc__)
    parser.add_argument(
        "--folder",
        dest="model_directory",
        type=Path,
        required=True,
        help="directory of the models; a rerun resumes from it",
    )
    parser.add_argument(
        "--steps", type=int, default=1000, help="number of steps for each low-resolution model"
    )
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    datasets, teacher_path = load_sets(options.sets), options.model_directory / "high.safetensors"
    with Workers(options.jobs) as workers:
        if not teacher_path.exists():
            train_model(concatenate_datasets(datasets), teacher_path, workers)
        torch.set_num_threads(workers.cores)
        teacher, split_dataset = (
            EmbeddingModel.from_file(teacher_path),
            Dataset.load(get_split_path(teacher_path)),
        )
        training_set = split_dataset.select(np.flatnonzero(get_training_mask(split_dataset)))
        models = train_students(
            teacher, training_set, options.model_directory, options.steps, workers
        )
        held_out_samples = [sample for sample in split_dataset.samples if sample.split != "train"]
        eers = {
            (name, radius): compute_eers(
                Dataset(
                    [
                        sample
                        for sample in held_out_samples
                        if sample.subject.rpartition(" ")[0] == name
                    ]
                ),
                radius,
                models | {"teacher": teacher},
                workers,
            )
            for name in datasets
            for radius in IRIS_RADII_PX
        }

    def make_table_row(title, radius, names):
        return [
            title,
            *(
                format_percent(
                    np.mean([eers[set_name, radius][method_name] for method_name in names])
                )
                for set_name in datasets
            ),
        ]

    kinds = "plain", "transfer"
    rows = [
        make_table_row(kind, COMPARISON_RADIUS_PX, [f"{kind}-{seed}" for seed in SEEDS])
        for kind in kinds
    ]
    rows += [
        make_table_row(name, COMPARISON_RADIUS_PX, [name])
        for name in eers[next(iter(datasets)), COMPARISON_RADIUS_PX]
    ]
    print(format_markdown_table([f"at {COMPARISON_RADIUS_PX} pixels", *datasets], rows))
    paper_model_names = "teacher", "plain-28", "transfer-28"
    print(
        format_markdown_table(
            ["the paper's comparison", *datasets],
            [make_table_row(name, None, [name]) for name in paper_model_names],
        )
    )
    rows = [
        [radius or "full", *make_table_row(name, radius, [name])]
        for radius in IRIS_RADII_PX
        for name in ("dense", "transfer-0", "fused")
    ]
    print(format_markdown_table(["radius", "method", *datasets], rows))


def train_students(teacher, dataset, directory, step_count, workers):
    """Train plain and transfer models: from `teacher` for small irises, from scratch for 28x28."""
    make_strips = partial(
        make_multiscale_strips,
        Pipeline(),
        teacher.preprocessing,
        RadiusRange(*STUDENT_RADIUS_RANGE_PX),
    )
    strips_by_index, _ = map_usable_sources(make_strips, dataset.sources, workers, "Unrolling")
    strips, labels = np.stack(list(strips_by_index.values())), dataset.select(strips_by_index).eyes
    config, models = replace(PRESETS["small"], step_count=step_count), {}
    for label, seed, resolution in [
        *((seed, seed, INPUT_SIZE_PX) for seed in SEEDS),
        (LOW_RESOLUTION_SIZE_PX, 0, LOW_RESOLUTION_SIZE_PX),
    ]:
        for kind, student_teacher in ("plain", None), ("transfer", teacher):
            path, is_pretrained = (
                directory / f"{kind}-{label}.safetensors",
                resolution == INPUT_SIZE_PX,
            )
            if not path.exists():
                torch.manual_seed(seed)
                backbone = (
                    copy.deepcopy(teacher.backbone)
                    if is_pretrained
                    else Backbone(teacher.architecture)
                )
                preprocessing = replace(teacher.preprocessing, resolution=resolution)
                model = replace(
                    teacher, backbone=backbone, preprocessing=preprocessing, calibration=None
                )
                sampler = BatchSampler(
                    strips if is_pretrained else strips[:, :1], labels, config, seed
                )
                train_backbone(
                    model,
                    sampler,
                    checkpoint := Checkpoint(path, step_count),
                    student_teacher,
                    is_pretrained=is_pretrained,
                )
                path.write_bytes(model.to_bytes())
                checkpoint.delete_file()
            models[path.stem] = EmbeddingModel.from_file(path)
    return models


def compute_eers(dataset, radius, models, workers):
    """Return each method's EER over all same-side pairs. A failed image counts as a non-match."""
    dataset, pipeline = shrink_dataset(dataset, radius) if radius else dataset, Pipeline("dense")
    strips = list(map_sources(pipeline.unroll, dataset.sources, workers))
    is_failed = np.array([isinstance(strip, IrisError) for strip in strips])
    inputs = np.zeros((len(strips), INPUT_SIZE_PX, INPUT_SIZE_PX), np.uint8)
    templates: list[Template | None] = [None] * len(strips)
    for index in np.flatnonzero(~is_failed):
        inputs[index], templates[index] = (
            resize_to_input(strips[index], blanks_masked_pixels=True),
            pipeline.encode(strips[index]),
        )
    indices, profile = np.arange(len(strips)), pipeline.profile
    scores = {
        "dense": profile.matcher.create_scorer(profile.scheme, templates)
        .compute_score_matrix(indices, indices)
        .distance
    }
    model_names = {None: ("teacher", "plain-28", "transfer-28"), COMPARISON_RADIUS_PX: models}.get(
        radius, ()
    )
    for name in {"transfer-0", *model_names}:
        batches = np.array_split(inputs, len(inputs) // 256 + 1)
        embeddings = np.concatenate(
            [models[name].prepare_for_inference().embed_strips(batch) for batch in batches]
        )
        scores[name] = (1 - embeddings @ embeddings.T) / 2
        scores[name][is_failed] = scores[name][:, is_failed] = np.nan
    scores["dense"][np.isinf(scores["dense"])] = np.nan
    scores["fused"] = (
        DEEP_FUSION_WEIGHT * scores["transfer-0"] + (1 - DEEP_FUSION_WEIGHT) * scores["dense"]
    )
    runs = evaluate(dataset, scores=scores, protocol="all", workers=workers).runs
    return {run.name: run.metrics_by_side["both"]["eer"] for run in runs}


if __name__ == "__main__":
    main()
