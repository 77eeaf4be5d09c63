import os
from pathlib import Path
from typing import Literal, Unpack

import click

from osiriskit.cli import options, output
lazy from osiriskit.encoding.bank import KernelBank
lazy from osiriskit.encoding.points import Points
lazy from osiriskit.io import bundled
lazy from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
lazy from osiriskit.learn.kernels.job import learn_kernels
lazy from osiriskit.plotting.banks import plot_banks
lazy from osiriskit.plotting.figures import get_figure_format, serialize_figure


@click.group("kernels", cls=options.Group)
def run_kernels_command() -> None:
    """List, plot, export and learn kernel banks."""


@run_kernels_command.command("list")
@options.combine_options(options.as_json, options.quiet)
def run_list_command(as_json: bool) -> None:
    """List the bundled banks."""
    sizes = {
        name: ["{}x{}".format(*kernel.shape) for kernel in KernelBank.load(name).kernels]
        for name in bundled.list_bundled_names("kernels")
    }
    if as_json:
        output.print_json([{"name": name, "sizes": shapes} for name, shapes in sizes.items()])
    else:
        output.print_table(
            ["bank", "kernels", "sizes"],
            ((name, len(shapes), " ".join(shapes)) for name, shapes in sizes.items()),
        )


@run_kernels_command.command("export")
@click.argument("bank")
@options.make_output_option("The filters file to write.")
@click.option(
    "--points", metavar="NAME|FILE", help="Also write these sampling points, as NAME.points.txt."
)
@click.option(
    "--profile",
    type=click.Choice(["standard", "dense", "osiris"]),
    help="With osiris, kernel means are not subtracted.",
)
@options.combine_options(options.force, options.quiet)
def run_export_command(
    bank: str, output_path: Path, points: str | None, profile: str | None, force: bool
) -> None:
    """Write a bundled bank or a bank file in OSIRIS's format, with zero-mean kernels."""
    is_osiris_profile = profile == "osiris"
    texts_by_path = {
        output_path: KernelBank.load(
            bank, zero_mean=not is_osiris_profile, lenient=is_osiris_profile
        ).to_text()
    }
    if points:
        texts_by_path[output_path.with_name(f"{output_path.stem}.points.txt")] = Points.load(
            points
        ).to_text()
    outputs = OutputWriter(
        "kernels export",
        InputFiles(bundled.locate_setting_files(kernels=bank, points=points)),
        force=force,
    )
    for path, text in texts_by_path.items():
        outputs.reserve_path(path, data=text.encode())
    for path, text in texts_by_path.items():
        outputs.write_file(path, text)


@run_kernels_command.command("plot")
@click.argument("banks", nargs=-1)
@options.make_output_option("The figure to write: .png, .svg or .pdf.")
@options.combine_options(options.force, options.quiet)
def run_plot_command(banks: tuple[str, ...], output_path: Path, force: bool) -> None:
    """Plot banks in 2-D, in 3-D and by frequency; by default the bundled banks."""
    names, figure_format = (
        banks or bundled.list_bundled_names("kernels"),
        get_figure_format(output_path),
    )
    get_label = os.path.basename if len({*map(os.path.basename, names)}) == len(names) else str
    OutputWriter("kernels plot", InputFiles(banks), force=force).write_file(
        output_path,
        serialize_figure(
            plot_banks({get_label(name): KernelBank.load(name) for name in names}), figure_format
        ),
    )


class _LearningOptions(options.SegmentationOptions):
    recipe: str
    initialization: Literal["random", "gabor", "diagonal"] | None
    shapes: list[tuple[int, int]]
    step_count: int | None
    profile: Literal["standard", "osiris"]
    points: str | None
    strip_shape: tuple[int, int] | None
    pattern: str | None
    seed: int
    force: bool


def _parse_shapes(context: object, option: object, text: str) -> list[tuple[int, int] | None]:
    return [options.parse_shape(context, option, part) for part in text.split(",")]


@run_kernels_command.command("learn")
@click.argument("dataset", type=options.PATH)
@options.make_output_option("The filters file to write.")
@click.option("--recipe", type=click.Choice(["tails", "paper"]), default="tails", show_default=True)
@click.option(
    "--start",
    "initialization",
    type=click.Choice(["diagonal", "gabor", "random"]),
    help="Initial kernels.  [default: diagonal; gabor for the paper's recipe]",
)
@click.option(
    "--sizes",
    "shapes",
    default="9x15,9x15,9x27,9x27,9x51,9x51",
    show_default=True,
    callback=_parse_shapes,
    help="The ROWSxCOLUMNS of each kernel.",
)
@click.option(
    "--steps", "step_count", type=options.COUNT, help="Number of steps.  [default: the recipe's]"
)
@click.option(
    "--profile",
    type=click.Choice(["standard", "osiris"]),
    default="standard",
    help="The profile that normalizes the images: osiris if the bank is for the C++ tool.",
)
@options.combine_options(options.points, options.strip, options.segmenter, options.contours)
@options.combine_options(
    options.pattern, options.seed, options.force, options.jobs, options.as_json, options.quiet
)
def run_learn_command(
    dataset: Path,
    output_path: Path,
    jobs: int | None,
    as_json: bool,
    **learning_options: Unpack[_LearningOptions],
) -> int:
    """Learn a bank from eye images, or from OSIRIS's strips and masks (needs torch).

    Run it again to resume after an interrupt.
    """
    with options.create_workers(jobs) as workers:
        result = learn_kernels(dataset, output_path, workers, **learning_options)
    output.logger.info(
        "Use it with --profile %s", output_path.with_name(f"{output_path.stem}.profile.json")
    )
    return output.print_evaluation(result, as_json)
