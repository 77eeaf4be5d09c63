from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import options, output
from osiriskit.errors import reject_unused_options
lazy from osiriskit.evaluation.segmentation import evaluate_segmenter, reserve_report_files
lazy from osiriskit.learn.segmenter.job import train_segmenter
lazy from osiriskit.pipeline import Pipeline

_iris_class_option = click.option(
    "--iris-class",
    metavar="VALUE",
    help="In masks with several classes, the iris's gray level, or its color such as '#00ff00'.",
)


@click.group("segmenter", cls=options.Group)
def run_segmenter_command() -> None:
    """Evaluate, train or fine-tune the segmenter."""


@run_segmenter_command.command("train")
@options.make_output_option("The ONNX model to write.")
@click.option("--images", type=options.PATH, help="A directory of eye images to fine-tune on.")
@click.option("--masks", type=options.PATH, help="A directory of masks, white on visible iris.")
@_iris_class_option
@click.option("--start", type=options.PATH, help="The model to fine-tune.  [default: the bundled]")
@click.option("--steps", type=options.COUNT, help="[default: 70,000; 2,000 when fine-tuning]")
@click.option("--eyes", type=options.COUNT, help="Eyes to render.  [default: 0.6 for each step]")
@options.combine_options(options.seed, options.force, options.jobs, options.quiet)
def run_train_command(
    output_path: Path,
    images: Path | None,
    masks: Path | None,
    iris_class: str | None,
    start: Path | None,
    steps: int | None,
    eyes: int | None,
    seed: int,
    force: bool,
    jobs: int | None,
) -> None:
    """Train on synthetic eyes, as for the bundled model, or fine-tune on images (needs torch)."""
    with options.create_workers(jobs) as workers:
        train_segmenter(
            output_path,
            workers,
            images=images,
            masks=masks,
            iris_class=iris_class,
            start=start,
            steps=steps,
            eyes=eyes,
            seed=seed,
            force=force,
        )
    output.logger.info("Use it with --segmenter %s", output_path)


@run_segmenter_command.command("evaluate")
@click.option("--images", type=options.PATH, required=True, help="A directory of eye images.")
@click.option(
    "--masks", type=options.PATH, required=True, help="A directory of ground-truth masks."
)
@_iris_class_option
@options.make_output_option(
    "The output directory for metrics.json, images.csv and worst.png.", required=False
)
@options.combine_options(
    options.segmenter, options.contours, options.force, options.jobs, options.as_json, options.quiet
)
def run_evaluate_command(
    images: Path,
    masks: Path,
    iris_class: str | None,
    output_path: Path | None,
    force: bool,
    jobs: int | None,
    as_json: bool,
    **settings: Unpack[options.SegmentationOptions],
) -> int:
    """Compare predicted and ground-truth masks: IoU, NICE.I errors, and the worst cases."""
    pipeline = Pipeline(**settings)
    if output_path:
        reserve_report_files(output_path, force=force)
    else:
        reject_unused_options("without `output`", force=force)
    with options.create_workers(jobs) as workers:
        result = evaluate_segmenter(images, masks, pipeline, iris_class=iris_class, workers=workers)
    if output_path:
        result.save(output_path, force=force)
    metrics = result.metrics()
    if as_json:
        output.print_json(metrics)
    else:
        rows = [
            (f"mean of {metrics['images']:,} images", metrics),
            *(
                (f"{rank}. {score['path']}", score)
                for rank, score in enumerate(metrics["worst"], 1)
            ),
        ]
        output.print_table(
            ["all, then the worst", "IoU", "E1", "E2"],
            ([label, *(f"{row[key]:.4f}" for key in ("iou", "e1", "e2"))] for label, row in rows),
        )
    return output.print_failures(result.failures)
