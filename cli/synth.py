from pathlib import Path

import click

from osiriskit.cli import options, output
lazy from osiriskit.workflows.synthetic_set import SyntheticSet


@click.command("synth", cls=options.Command)
@options.make_output_option("The directory for the images, manifest.csv and truth/.")
@click.option("--subjects", type=options.COUNT, default=10, show_default=True)
@click.option("--samples", type=options.COUNT, default=4, show_default=True, help="Per eye.")
@click.option("--eyes", type=click.Choice(["LR", "L", "R"]), default="LR", show_default=True)
@click.option(
    "--size",
    "shape",
    metavar="ROWSxCOLUMNS",
    default="280x320",
    show_default=True,
    callback=options.parse_shape,
)
@click.option("--hard", is_flag=True, help="More blur, noise, dilation, lids and spectacles.")
@click.option("--colour", is_flag=True, help="Brown irises in visible light.")
@options.combine_options(options.seed, options.force, options.jobs, options.as_json, options.quiet)
def run_synth_command(
    output_path: Path,
    subjects: int,
    samples: int,
    eyes: str,
    shape: tuple[int, int],
    hard: bool,
    colour: bool,
    seed: int,
    force: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Render labelled synthetic eyes, with their true contours and masks."""
    synthetic_set = SyntheticSet(subjects, samples, seed, eyes, shape, hard, colour)
    with options.create_workers(jobs) as workers:
        dataset = synthetic_set.write_dataset(output_path, workers, force=force)
    output.print_batch_summary({"images": len(dataset)}, [], as_json)
