from dataclasses import asdict
from pathlib import Path

import click

from osiriskit.cli import options, output
lazy from osiriskit.workflows.demo import run_demo


@click.command("demo", cls=options.Command)
@click.argument(
    "output_directory", metavar="[DIRECTORY]", type=options.PATH, default="osiriskit-demo"
)
@options.combine_options(options.force, options.jobs, options.as_json, options.quiet)
def run_demo_command(output_directory: Path, force: bool, jobs: int | None, as_json: bool) -> None:
    """Render a few synthetic eyes, match them, and save an image and a report."""
    with options.create_workers(jobs) as workers:
        matches = run_demo(output_directory, workers, force=force)
    rows = (
        (Path(m.probe).stem, Path(m.reference).stem, m.distance, m.rotation_deg, m.bits, m.decision)
        for m in matches
    )
    if as_json:
        output.print_json([asdict(match) for match in matches])
    else:
        output.print_table(["probe", "reference", "distance", "degrees", "bits", "decision"], rows)
    output.logger.info(
        "See %s and %s", output_directory / "picture.png", output_directory / "report.html"
    )
