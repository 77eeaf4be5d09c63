from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import exit_codes, options, output
lazy from osiriskit._compute.progress import track_progress
lazy from osiriskit.capture import best_frames, check
lazy from osiriskit.pipeline import Pipeline

_RESULT_KEYS = "path", "frame", "eye", "score", "usable", "advice"


@click.command("check", cls=options.Command)
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@click.option("--best", type=options.COUNT, metavar="N", help="Show only each eye's N best frames.")
@options.combine_options(
    options.make_encoding_options(), options.workers, options.as_json, options.quiet
)
def run_check_command(
    paths: tuple[Path, ...],
    best: int | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Score images, directories, multi-page TIFFs or videos, and advise on defects.

    A score runs from 0 to 100, and predicts how well the image will match.
    """
    pipeline, rows, failures = Pipeline(**settings), [], []
    inputs = track_progress(paths, len(paths), "Checking") if len(paths) > 1 else paths
    with options.create_workers(jobs, scheduler) as workers:
        if best:
            results = iter(best_frames(inputs, best, pipeline, workers=workers))
        else:
            results = check(inputs, pipeline, workers=workers)
        for result in results:
            rows.append({key: getattr(result, key) for key in _RESULT_KEYS})
            rows[-1]["advice"] = output.replace_parameters_with_flags(result.advice)
            failures += [result.error] if result.error and result.unread else []
    if failures and len(rows) == 1 and rows[0]["path"] == str(paths[0]):
        raise failures[0]  # a single file fails with an error, not a batch summary
    if as_json:
        output.print_json(rows)
    else:
        columns = [
            key
            for key in _RESULT_KEYS
            if key not in ("frame", "eye") or any(row[key] for row in rows)
        ]
        table_rows = (row | {"usable": "yes" if row["usable"] else "no"} for row in rows)
        output.print_table(columns, ([row[key] for key in columns] for row in table_rows))
    return exit_codes.SUCCESS if all(row["usable"] for row in rows) else exit_codes.INCOMPLETE
