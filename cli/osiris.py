from pathlib import Path

import click

from osiriskit.cli import options, output
lazy from osiriskit.osiris.config import read_config
lazy from osiriskit.osiris.job import run_job


@click.command("osiris", cls=options.Command)
@click.argument("path", type=options.PATH, default=".")
@options.combine_options(
    options.force, options.segmenter, options.jobs, options.as_json, options.quiet
)
def run_osiris_command(
    path: Path, force: bool, segmenter: Path | None, jobs: int | None, as_json: bool
) -> int:
    """Run an OSIRIS process.ini, given as a file or as its directory."""
    with options.create_workers(jobs) as workers:
        result = run_job(read_config(path), workers, force=force, segmenter=segmenter)
    return output.print_batch_summary(
        {"images": result.image_count, "pairs": result.pair_count}, result.failures, as_json
    )
