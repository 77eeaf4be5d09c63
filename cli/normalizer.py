from pathlib import Path
from typing import TypedDict, Unpack

import click

from osiriskit.cli import options, output
lazy from osiriskit.learn.normalizer.job import train_normalizer


class _TrainingOptions(TypedDict):
    dataset_path: Path | None
    pattern: str | None
    segmenter: Path | None
    initial_model_path: Path | None
    step_count: int | None
    eye_count: int | None
    seed: int
    force: bool


@click.group("normalizer", cls=options.Group)
def run_normalizer_command() -> None:
    """Retrain or fine-tune the network that denoises strips (needs torch)."""


@run_normalizer_command.command("train")
@click.argument("dataset_path", metavar="[DATASET]", type=options.PATH, required=False)
@options.make_output_option("The model to write, as .npz.")
@click.option(
    "--start",
    "initial_model_path",
    type=options.PATH,
    help="The model to fine-tune.  [default: the bundled model]",
)
@click.option(
    "--steps",
    "step_count",
    type=options.COUNT,
    help="Number of steps.  [default: 28,000; 1,000 when fine-tuning]",
)
@click.option(
    "--eyes",
    "eye_count",
    type=click.IntRange(min=2),
    help="Number of eyes to render.  [default: up to 2,000]",
)
@options.combine_options(
    options.pattern,
    options.segmenter,
    options.seed,
    options.force,
    options.jobs,
    options.print_options,
)
def run_train_command(
    output_path: Path, jobs: int | None, as_json: bool, **training_options: Unpack[_TrainingOptions]
) -> int:
    """Train on synthetic eyes, as the bundled model was, or fine-tune on a labeled DATASET."""
    with options.create_workers(jobs) as workers:
        failures = train_normalizer(output_path, workers, **training_options)
    output.logger.info(
        "Measure its thresholds with: osiriskit evaluate --normalizer %s", output_path
    )
    return (
        output.print_batch_summary({}, failures, True)
        if as_json
        else output.print_failures(failures)
    )
