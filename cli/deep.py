import logging
import os
import re
from pathlib import Path
from typing import Any, Unpack

import click

from osiriskit.cli import options, output
lazy from osiriskit.datasets import Dataset
lazy from osiriskit.deep.demo import run_demo
lazy from osiriskit.deep.embedding import embed_files, load_model
lazy from osiriskit.deep.evaluation import evaluate_models
lazy from osiriskit.deep.face_detection.eye_crops import crop_eyes
lazy from osiriskit.deep.models.export import export_model
lazy from osiriskit.deep.train.job import train_model
lazy from osiriskit.deep.train.presets import TrainingOverrides
lazy from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
lazy from osiriskit.pipeline import Pipeline


def _parse_radius_range(_: object, __: object, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    if not (
        range_match := re.fullmatch(r"(\d{1,4}(?:\.\d+)?)(?:-(\d{1,4}(?:\.\d+)?))?", text.strip())
    ):
        raise click.BadParameter(
            f"expected a radius or a range in pixels, such as 10 or 7-24, got '{text}'"
        )
    return float(range_match[1]), float(range_match[2] or range_match[1])


_radius_option = click.option(
    "--radius",
    "radius_range_px",
    metavar="PIXELS[-PIXELS]",
    callback=_parse_radius_range,
    help="Downscale each image to this iris radius before segmentation.",
)
_training_options = options.combine_options(
    click.argument("dataset", type=options.PATH),
    options.make_output_option("The model to write, as .safetensors."),
    click.option("--preset", type=click.Choice(["small", "paper"]), help="[default: small]"),
    click.option(
        "--start",
        "--start-from",
        "initial_model_path",
        type=options.PATH,
        help="Initialize from this model's weights and split. Under torchrun, use --start-from.",
    ),
    _radius_option,
    click.option(
        "--resolution",
        type=options.COUNT,
        help="Downsample strips to this size; the paper uses 28.",
    ),
    click.option(
        "--synthetic",
        "synthetic_eye_count",
        type=click.IntRange(0, 10**6),
        help="Number of synthetic eyes to add to the training set.",
    ),
    click.option("--depth", type=int, help="Backbone depth: 10, 18, 34 or 50."),
    click.option("--width", type=int, help="Channel count of the first stage."),
    click.option("--embedding", "embedding_size", type=int, help="Embedding size."),
    click.option("--margin", type=click.FloatRange(0, 1.5), help="ArcFace angular margin m."),
    click.option("--scale", type=click.FloatRange(1, 1000), help="ArcFace logit scale s."),
    click.option("--augmentation", type=click.Choice(["rand", "iris", "none"])),
    click.option(
        "--rate",
        "learning_rate",
        type=click.FloatRange(0, 10, min_open=True),
        help="Learning rate.",
    ),
    click.option(
        "--batch",
        "batch_size",
        type=click.IntRange(min=2),
        help="Batch size, summed over all processes.",
    ),
    click.option("--epochs", "epoch_count", type=options.COUNT, help="Number of epochs."),
    click.option(
        "--steps", "step_count", type=options.COUNT, help="Number of steps, instead of --epochs."
    ),
    options.pattern,
    options.segmenter,
    options.seed,
    options.force,
    options.jobs,
    options.print_options,
)


@click.group("deep", cls=options.Group)
def run_deep_command() -> None:
    """Low-resolution recognition with ArcFace models (training needs torch)."""


@run_deep_command.command("eyes")
@click.argument("faces_path", metavar="FACES", type=options.PATH)
@options.make_output_option("The directory for the crops and their manifest.")
@click.option(
    "--weights",
    "weights_directory",
    type=options.PATH,
    help="The directory of MTCNN's pnet.pt, rnet.pt and onet.pt.",
)
@click.option(
    "--landmarks",
    "landmarks_path",
    type=options.PATH,
    help="A CSV file of face boxes and eye centers, instead of --weights.",
)
@options.combine_options(
    options.pattern, options.segmenter, options.force, options.jobs, options.print_options
)
def run_eyes_command(
    faces_path: Path, output_path: Path, jobs: int | None, as_json: bool, **crop_options: Any
) -> int:
    """Crop both eyes from a directory or manifest of face photographs."""
    with options.create_workers(jobs) as workers:
        dataset, failures = crop_eyes(faces_path, output_path, workers, **crop_options)
    return output.print_batch_summary({"eyes": len(dataset)}, failures, as_json)


def _run_training(
    dataset: Path,
    output_path: Path,
    preset: str | None,
    initial_model_path: Path | None,
    resolution: int | None,
    radius_range_px: tuple[float, float] | None,
    pattern: str | None,
    segmenter: Path | None,
    seed: int,
    force: bool,
    jobs: int | None,
    as_json: bool,
    teacher_path: Path | None = None,
    **overrides: Unpack[TrainingOverrides],
) -> int:
    if int(os.environ.get("RANK", 0)):  # under torchrun, only the first process reports
        output.logger.setLevel(logging.WARNING)
    outputs = OutputWriter("deep distill" if teacher_path else "deep train", force=force)
    with options.create_workers(jobs) as workers:
        result = train_model(
            dataset,
            output_path,
            workers,
            preset=preset,
            resolution=resolution,
            radius_range_px=radius_range_px,
            teacher_path=teacher_path,
            initial_model_path=initial_model_path,
            pattern=pattern,
            segmenter=segmenter,
            seed=seed,
            overrides=overrides,
            outputs=outputs,
        )
    return output.print_evaluation(result, as_json) if result else 0


@run_deep_command.command("train")
@_training_options
def run_train_command(**training_options: Any) -> int:
    """Train a model with the ArcFace loss only. Run it again to resume. Supports torchrun."""
    return _run_training(**training_options)


@run_deep_command.command("distill")
@_training_options
@click.option(
    "--teacher", "teacher_path", type=options.PATH, required=True, help="A full-resolution model."
)
def run_distill_command(**training_options: Any) -> int:
    """Train a student to reproduce its teacher's embeddings from low-resolution images.

    The default is --radius 7-24, or --resolution 28 under the paper preset.
    """
    return _run_training(**training_options)


@run_deep_command.command("embed")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--model", "model_path", type=options.PATH, required=True, help="A safetensors or ONNX model."
)
@options.make_output_option("The .npz or .csv file to write.")
@options.combine_options(
    options.segmenter, options.contours, options.force, options.jobs, options.print_options
)
def run_embed_command(
    paths: tuple[Path, ...],
    model_path: Path,
    output_path: Path,
    force: bool,
    jobs: int | None,
    as_json: bool,
    **segmentation_options: Unpack[options.SegmentationOptions],
) -> int:
    """Embed images, directories or manifests."""
    pipeline = Pipeline(load_model(model_path), **segmentation_options)
    outputs = OutputWriter("deep embed", InputFiles([model_path]), force=force)
    with options.create_workers(jobs, fork=False) as workers:
        failures = embed_files(pipeline, paths, output_path, workers, outputs)
    return (
        output.print_batch_summary({}, failures, True)
        if as_json
        else output.print_failures(failures)
    )


@run_deep_command.command("evaluate")
@click.argument("dataset_path", metavar="DATASET", type=options.PATH)
@click.option(
    "--model",
    "model_paths",
    type=options.PATH,
    required=True,
    multiple=True,
    help="A safetensors model. Repeat it to compare several.",
)
@click.option(
    "--reference-model",
    "teacher_path",
    type=options.PATH,
    help="Also score students against this teacher.",
)
@click.option(
    "--other-people",
    is_flag=True,
    help="The dataset's subject ids are unrelated to the training set's.",
)
@options.make_output_option("The directory for metrics.json and report.html.")
@options.combine_options(
    options.make_protocol_options(),
    _radius_option,
    options.segmenter,
    options.force,
    options.jobs,
    options.print_options,
)
def run_evaluate_command(
    dataset_path: Path,
    model_paths: tuple[Path, ...],
    output_path: Path,
    pattern: str | None,
    no_images: bool,
    force: bool,
    jobs: int | None,
    as_json: bool,
    **evaluation_options: Any,
) -> int:
    """Evaluate models on the subjects that they were not trained on."""
    dataset = Dataset.load(dataset_path, pattern)
    with options.create_workers(jobs, fork=False) as workers:
        result = evaluate_models(
            dataset,
            model_paths,
            output_path,
            workers,
            OutputWriter("deep evaluate", force=force),
            includes_images=not no_images,
            **evaluation_options,
        )
    return output.print_report(result, output_path, as_json)


@run_deep_command.command("export")
@click.argument("model_path", metavar="MODEL", type=options.PATH)
@options.make_output_option("The ONNX file to write.")
@options.combine_options(options.force, options.print_options)
def run_export_command(model_path: Path, output_path: Path, force: bool, as_json: bool) -> None:
    """Write a model as ONNX, and verify it against torch."""
    max_difference = export_model(model_path, output_path, force=force)
    if as_json:
        output.print_json({"difference": max_difference})
    else:
        output.print_result(f"Checked: it differs from torch by at most {max_difference:.1e}")


@run_deep_command.command("demo")
@click.argument(
    "output_directory", metavar="[DIRECTORY]", type=options.PATH, default="osiriskit-deep-demo"
)
@click.option("--subjects", "subject_count", type=options.COUNT, default=40, show_default=True)
@click.option(
    "--steps",
    "step_count",
    type=options.COUNT,
    default=300,
    show_default=True,
    help="Number of steps for each model.",
)
@options.combine_options(options.seed, options.force, options.jobs, options.print_options)
def run_demo_command(
    output_directory: Path,
    subject_count: int,
    step_count: int,
    seed: int,
    force: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Render eyes, train the three models and print the paper's table."""
    with options.create_workers(jobs) as workers:
        result = run_demo(output_directory, workers, subject_count, step_count, seed, force)
    output.print_report(result, output_directory, as_json)
