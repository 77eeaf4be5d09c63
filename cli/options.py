"""The options that commands share."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypedDict

import click

from osiriskit._compute.workers import Workers
from osiriskit.cli.output import invocation, logger
lazy from osiriskit.profile import Profile

PATH = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)
RATE = click.FloatRange(0, 1, min_open=True, max_open=True)


class SegmentationOptions(TypedDict):
    segmenter: Path | None
    contours: Path | None


class SchemeOptions(SegmentationOptions):
    normalizer: Path | None
    points: str | None
    strip_shape: tuple[int, int] | None
    row_padding: Literal["repeat", "wrap"] | None


class EncodingOptions(SchemeOptions):
    """The values of the `encoding` options, named as the arguments of `Pipeline` are."""

    # A TypedDict evaluates its annotations at once, which would import NumPy for `--help`.
    profile: "str | Profile | None"  # noqa: UP037
    kernels: str | None


class _UntruncatedHelpCommand(click.Command):
    """A command whose summary wraps in the list of commands, where click would truncate it."""

    def get_short_help_str(self, limit: int = 45) -> str:
        return super().get_short_help_str(200)


class Command(_UntruncatedHelpCommand):
    """A command that rejects a repeated option, of which click would use only the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        invocation.flags = _map_parameters_to_flags(self)
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            takes_one_value = isinstance(option, click.Option) and not (
                option.multiple or option.is_flag
            )
            if count > 1 and takes_one_value:
                raise click.UsageError(f"{max(option.opts, key=len)} can be given only once", ctx)
        return super().parse_args(ctx, args)


def _map_parameters_to_flags(command: click.Command) -> dict[str, str]:
    """Return each flag of `command` under its own name and under its parameter's name."""
    flags = {
        name.removeprefix("--").replace("-", "_"): max(option.opts, key=len)
        for option in command.params
        if isinstance(option, click.Option)
        for name in (option.name or "", *option.opts)
    }
    return flags | ({"pipeline": "--profile"} if "profile" in flags else {})


class Group(_UntruncatedHelpCommand, click.Group):
    command_class = Command


def create_workers(jobs: int | None, scheduler: str | None = None, *, fork: bool = True) -> Workers:
    """Create the workers. Pass `fork=False` with a torch model, which is not fork-safe."""
    return Workers(jobs, scheduler, fork=fork and scheduler is None)


def combine_options[Function: Callable[..., object]](
    *options: Callable[[Callable[..., object]], object],
) -> Callable[[Function], Function]:
    def add_options(command: Function) -> Function:
        for option in reversed(options):
            option(command)
        return command

    return add_options


def make_output_option[Function: Callable[..., object]](
    help_text: str, *, required: bool = True
) -> Callable[[Function], Function]:
    return click.option(
        "-o", "--output", "output_path", type=PATH, required=required, help=help_text
    )


def parse_shape(_: object, __: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (shape_match := re.fullmatch(r"(\d{1,6})x(\d{1,6})", text.strip().lower())):
        raise click.BadParameter(f"expected ROWSxCOLUMNS, such as 64x512, got '{text}'")
    return int(shape_match[1]), int(shape_match[2])


def _set_quiet(_: object, __: object, quiet: bool) -> None:
    if quiet:
        logger.setLevel(logging.WARNING)


quiet = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_set_quiet,
    help="Print only warnings and errors on stderr.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
jobs = click.option("-j", "--jobs", type=COUNT, help="Number of cores to use.  [default: all]")
seed = click.option("--seed", type=SEED, default=0, show_default=True)
force = click.option(
    "--force", is_flag=True, help="Overwrite files that this command did not write."
)
pattern = click.option(
    "--pattern", help="Path pattern that extracts the labels, such as '{subject}/{eye}_*'."
)
eye = click.option("--eye", metavar="left|right", help="The eye to use if an image shows two.")
workers = combine_options(
    jobs,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's cluster."),
)
segmenter = click.option("--segmenter", type=PATH, help="A model from `segmenter train`.")
contours = click.option(
    "--contours", type=PATH, help="A directory of _para.txt and _mask.bmp files to use instead."
)
threshold = click.option(
    "--threshold", type=click.FloatRange(0, 1), help="The largest distance that matches."
)
fmr = click.option("--fmr", type=RATE, help="Decide at this false match rate.  [default: 1e-5]")
verification_options = combine_options(threshold, fmr)
fpir = click.option(
    "--fpir", type=RATE, help="False positive identification rate of a search.  [default: 1e-4]"
)
search_options = combine_options(fpir, threshold)
enrolling = combine_options(
    click.option("--bulk", is_flag=True, help="Skip the search for duplicates, to be far faster."),
    click.option("--force", is_flag=True, help="Also store what the checks would refuse."),
)
print_options = combine_options(as_json, quiet)
gallery = click.argument("path", metavar="GALLERY", type=PATH)
points = click.option("--points", metavar="NAME|FILE", help="Replace the profile's points.")
strip = click.option(
    "--strip", "strip_shape", metavar="ROWSxCOLUMNS", callback=parse_shape, help="Strip size."
)


def make_encoding_options[Function: Callable[..., object]](
    *, multiple: bool = False
) -> Callable[[Function], Function]:
    repeat_help = " Repeat it to compare several." if multiple else ""
    return combine_options(
        click.option(
            "--profile",
            metavar="NAME|FILE",
            multiple=multiple,
            help=f"standard (the default), dense, learned, osiris or a profile file.{repeat_help}",
        ),
        click.option(
            "--kernels",
            metavar="NAME|FILE",
            multiple=multiple,
            help=f"Replace the profile's bank.{repeat_help}",
        ),
        points,
        strip,
        click.option(
            "--row-padding",
            type=click.Choice(["repeat", "wrap"]),
            help="Rows repeat as in OSIRIS (the default), or wrap as in Boyd et al.",
        ),
        segmenter,
        contours,
        click.option("--normalizer", type=PATH, help="A model from `normalizer train`."),
    )


def make_protocol_options[Function: Callable[..., object]]() -> Callable[[Function], Function]:
    """Return the options that select and report pairs in `evaluate` and `deep evaluate`."""
    return combine_options(
        pattern,
        click.option(
            "--protocol",
            type=click.Choice(["all", "boyd"]),
            help="All same-side pairs (the default), or Boyd et al.'s sample of impostors.",
        ),
        click.option("--seed", type=SEED, help="For --protocol boyd.  [default: 0]"),
        click.option("--skip-failures", is_flag=True, help="Exclude the pairs that failed."),
        click.option("--no-images", is_flag=True, help="Omit eye images from the report."),
    )
