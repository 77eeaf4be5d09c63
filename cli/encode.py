from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import options, output
lazy from osiriskit.pipeline import Pipeline
lazy from osiriskit.workflows.batch_encoding import encode_files


@click.command("encode", cls=options.Command)
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.make_output_option("The directory for the templates.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["iris", "osiris"]),
    default="iris",
    help="Templates (the default), or OSIRIS's contours, masks, strips and codes.",
)
@click.option("--quality", type=options.PATH, help="Write each image's quality to this CSV file.")
@options.combine_options(
    options.make_encoding_options(), options.force, options.workers, options.as_json, options.quiet
)
def run_encode_command(
    paths: tuple[Path, ...],
    output_path: Path,
    output_format: str,
    quality: Path | None,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Encode images, directories or manifests as .iris templates.

    A rerun skips the images whose templates are up to date.
    """
    as_osiris = output_format == "osiris"
    if as_osiris:
        settings["profile"] = settings["profile"] or "osiris"
    with options.create_workers(jobs, scheduler) as workers:
        summary = encode_files(
            Pipeline(**settings),
            paths,
            output_path,
            workers,
            as_osiris=as_osiris,
            quality_path=quality,
            force=force,
        )
    if summary.failures and len(paths) == 1 and summary.failures[0].path == str(paths[0]):
        # a single file fails with an error, not a batch summary
        raise summary.failures[0]
    counts = {"encoded": summary.encoded_count, "unchanged": summary.unchanged_count}
    return output.print_batch_summary(counts, summary.failures, as_json)
