import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

import click

from osiriskit.cli import options, output
from osiriskit.errors import reject_unused_options
lazy from osiriskit.datasets import Dataset
lazy from osiriskit.deep import load_model
lazy from osiriskit.evaluation import evaluate
lazy from osiriskit.evaluation.report.directory import reserve_report
lazy from osiriskit.evaluation.result import write_report
lazy from osiriskit.evaluation.runs.pipeline_run import build_run_pipelines

_NAMED_FILE_METAVAR = "[NAME=]FILE"
_CONDITION_METAVAR = "COLUMN=VALUE"


def _parse_run_values[Value](
    convert: Callable[[str], Value], _: object, __: object, texts: Sequence[str]
) -> Value | dict[str, Value] | None:
    """Parse `texts`: one VALUE for all runs, or NAME=VALUE for each run."""
    values = {name: convert(value) for name, _, value in (text.rpartition("=") for text in texts)}
    if len(values) < len(texts) or ("" in values and len(values) > 1):
        raise click.BadParameter(
            f"expected one value for all runs, or NAME=VALUE once for each, got {' '.join(texts)}"
        )
    return values.get("", values or None)


@click.command("evaluate", cls=options.Command)
@click.argument("dataset", type=options.PATH, required=False)
@options.make_output_option("The output directory for the report, the figures and the tables.")
@options.make_protocol_options()
@click.option("--pairs", type=options.PATH, multiple=True, help="Score the pairs in this list.")
@click.option(
    "--references", metavar=_CONDITION_METAVAR, multiple=True, help="Enroll the samples that match."
)
@click.option(
    "--probes",
    metavar=_CONDITION_METAVAR,
    multiple=True,
    help="Search with the samples that match.",
)
@click.option(
    "--by",
    metavar="COLUMN",
    multiple=True,
    help="Also compute metrics by a column, a quality measure or dilation_difference;"
    " `quality` selects all measures.",
)
@click.option("--save-scores", is_flag=True, help="Write every score to scores.csv.")
@click.option(
    "--scores",
    metavar=_NAMED_FILE_METAVAR,
    multiple=True,
    help="Add a run from an osiriskit or OSIRIS score file for DATASET. Can be repeated.",
)
@click.option(
    "--genuine", metavar=_NAMED_FILE_METAVAR, multiple=True, help="A file of genuine scores."
)
@click.option(
    "--impostor", metavar=_NAMED_FILE_METAVAR, multiple=True, help="The same run's impostor scores."
)
@click.option(
    "--score-column",
    metavar="[NAME=]COLUMN",
    multiple=True,
    callback=partial(_parse_run_values, str),
    help="The heading or 1-based index of the score column, in all files or in the named run.",
)
@click.option("--similarity", is_flag=True, help="In all score files, higher scores match better.")
@click.option(
    "--similarity-run",
    metavar="NAME",
    multiple=True,
    help="In this run, higher scores match better.",
)
@click.option(
    "--model",
    "models",
    type=options.PATH,
    multiple=True,
    help="Also run this ONNX or safetensors model.",
)
@click.option(
    "--other-people",
    is_flag=True,
    help="The dataset's subject ids are unrelated to those that a --model was trained on.",
)
@options.make_encoding_options(multiple=True)
@click.option(
    "--threshold",
    metavar="[NAME=]SCORE",
    multiple=True,
    callback=partial(_parse_run_values, click.FLOAT),
    help="The decision threshold, for all runs or for the named run.",
)
@options.combine_options(
    options.fmr, options.force, options.workers, options.as_json, options.quiet
)
def run_evaluate_command(
    dataset: Path | None,
    output_path: Path,
    pattern: str | None,
    protocol: Literal["all", "boyd"] | None,
    seed: int | None,
    skip_failures: bool,
    no_images: bool,
    pairs: tuple[Path, ...],
    references: tuple[str, ...],
    probes: tuple[str, ...],
    by: tuple[str, ...],
    save_scores: bool,
    scores: tuple[str, ...],
    genuine: tuple[str, ...],
    impostor: tuple[str, ...],
    score_column: str | dict[str, str] | None,
    similarity: bool,
    similarity_run: tuple[str, ...],
    models: tuple[Path, ...],
    other_people: bool,
    profile: tuple[str, ...],
    kernels: tuple[str, ...],
    threshold: float | dict[str, float] | None,
    fmr: float | None,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **scheme_options: Unpack[options.SchemeOptions],
) -> int:
    """Measure error rates, audit the labels, and write a report, figures and tables."""
    score_paths = _parse_named_paths(scores, "--scores", "scores" if len(scores) == 1 else None)
    default_name = "bare scores" if score_paths else "scores"
    genuine_paths = _parse_named_paths(genuine, "--genuine", default_name)
    impostor_paths = _parse_named_paths(impostor, "--impostor", default_name)
    pipelines = {}
    if profile or kernels or models or not (scores or genuine or impostor):
        pipelines = build_run_pipelines(
            profile, kernels, [(path, load_model(path)) for path in models], scheme_options
        )
    else:
        reject_unused_options("on precomputed scores", scheduler=scheduler, **scheme_options)
    if not dataset:
        reject_unused_options(
            "without a DATASET",
            profile=profile or None,
            kernels=kernels or None,
            model=models or None,
            scores=score_paths or None,
        )
        if not (genuine or impostor):
            raise click.UsageError("missing DATASET, or --genuine and --impostor")
    loaded_dataset = Dataset.load(dataset, pattern) if dataset else None
    input_paths = [
        *score_paths.values(),
        *genuine_paths.values(),
        *impostor_paths.values(),
        *pairs,
        *models,
    ]
    outputs = reserve_report(output_path, loaded_dataset, pipelines, input_paths, force=force)
    with options.create_workers(jobs, scheduler, fork=not models) as workers:
        result = evaluate(
            loaded_dataset,
            pipelines or None,
            scores=score_paths,
            genuine=genuine_paths,
            impostor=impostor_paths,
            score_column=score_column,
            similarity=similarity,
            similarity_run=similarity_run or None,
            pattern=None if loaded_dataset else pattern,
            protocol=protocol,
            pairs=pairs or None,
            references=references,
            probes=probes,
            seed=seed,
            by=by,
            threshold=threshold,
            fmr=fmr,
            skip_failures=skip_failures,
            other_people=other_people,
            save_scores=output_path / "scores.csv" if save_scores else None,
            force=force and save_scores,
            workers=workers,
        )
    write_report(result, output_path, outputs, images=not no_images)
    return output.print_report(result, output_path, as_json)


def _parse_named_paths(
    texts: Sequence[str], flag: str, default_name: str | None
) -> dict[str, Path]:
    """Return the paths by run name for `texts` of the form [NAME=]FILE.

    NAME and FILE may both contain `=`. A FILE without a NAME is named `default_name`, or else by
    its path.
    """
    score_paths = {}
    for text in texts:
        separator_indices = [index for index in range(1, len(text) - 1) if text[index] == "="]
        separator_indices = [
            index for index in separator_indices if os.path.exists(text[index + 1 :])
        ] or separator_indices
        name, path = default_name or text, text
        if separator_indices and not os.path.exists(text):
            name = text[: separator_indices[0]]
            path = os.path.expanduser(text[separator_indices[0] + 1 :])
        if name in score_paths:
            raise click.UsageError(f"duplicate run name '{name}'; name each as {flag} NAME=FILE")
        score_paths[name] = Path(path)
    return score_paths
