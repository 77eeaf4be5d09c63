import sys
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import exit_codes, options, output
from osiriskit.errors import format_count, reject_unused_options
lazy from osiriskit.decision.results import SCORES_CSV_HEADER, MatchTable
lazy from osiriskit.deep import load_model
lazy from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
lazy from osiriskit.pipeline import Pipeline
lazy from osiriskit.workflows.match_pairs import match_pair_list


@click.command("match", cls=options.Command)
@click.argument("files", nargs=-1, metavar="[PROBE REFERENCE]")
@click.option("--pairs", type=options.PATH, help="A file with two file names on each line.")
@click.option(
    "--root",
    type=options.PATH,
    help="The base directory of those names.  [default: the directory of --pairs]",
)
@options.make_output_option(
    "The CSV file for the pairs' scores.  [default: stdout]", required=False
)
@click.option(
    "--model", type=options.PATH, help="Compare embeddings of this ONNX or safetensors model."
)
@options.combine_options(
    options.eye,
    options.make_encoding_options(),
    options.verification_options,
    options.force,
    options.jobs,
    options.as_json,
    options.quiet,
)
def run_match_command(
    files: tuple[str, ...],
    pairs: Path | None,
    root: Path | None,
    output_path: Path | None,
    model: Path | None,
    eye: str | None,
    threshold: float | None,
    fmr: float | None,
    force: bool,
    jobs: int | None,
    as_json: bool,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Compare two images or templates, or a list of pairs.

    For two files the exit code is 0 for a match, 1 for no match, and 3 for no decision.
    """
    if len(files) != (0 if pairs else 2) or (not pairs and (output_path or root)):
        raise click.UsageError(
            "expected two files, or --pairs FILE; -o and --root require --pairs. Got"
            f" {format_count(len(files), 'file')}"
        )
    if not output_path:
        reject_unused_options("without `output`", force=force)
    if model:
        reject_unused_options("with `model`, which makes no iris code", profile=settings["profile"])
        settings["profile"] = load_model(model)
    pipeline = Pipeline(threshold=threshold, fmr=fmr, **settings)
    if pairs:
        outputs = OutputWriter("match", InputFiles([pairs, model]), force=force)
        with options.create_workers(jobs, fork=not model) as workers:
            matches = match_pair_list(
                pipeline, pairs, workers, outputs, root=root, eye=eye, output_path=output_path
            )
        return _print_matches(matches, as_json=as_json, is_saved=bool(output_path))
    pipeline.source_settings.require_images(files)
    match = pipeline.match(*pipeline.source_settings.select_eye(files, eye))
    output.print_match(match, as_json)
    return exit_codes.get_decision_exit_code(match.decision)


def _print_matches(matches: MatchTable, *, as_json: bool, is_saved: bool) -> int:
    """Print `matches` and their failures, and return the exit code."""
    if as_json:
        output.print_json([asdict(match) for match in matches])
    elif not is_saved:
        sys.stdout.writelines(chain([SCORES_CSV_HEADER], matches.format_csv_rows()))
    counts = matches.count_decisions()
    output.logger.info(
        "%s", ", ".join(f"{count:,} {decision}" for decision, count in counts.items())
    )
    return output.print_failures(matches.failures) or (
        exit_codes.INCOMPLETE if "not compared" in counts else exit_codes.SUCCESS
    )
