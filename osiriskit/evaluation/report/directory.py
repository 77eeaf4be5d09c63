"""Reserve and replace the files of a report directory."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from osiriskit.datasets import Dataset
from osiriskit.errors import call_catching_errors
from osiriskit.evaluation.metrics.label_audit import Suspect
from osiriskit.evaluation.report.latex import LATEX_SIGNATURE
from osiriskit.io.files import has_signature, make_output_directory, normalize_path_key
from osiriskit.io.outputs.manifest import OutputManifest
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.io.text.tables import format_csv_row
from osiriskit.pipeline import Pipeline

CURVE_COLUMNS = "run", "threshold", "fmr", "fnmr"
FIGURE_FORMATS = "pdf", "svg"
_FIGURE_FILES = [
    f"figures/{name}.{file_format}"
    for name in ("det", "roc", "histograms", "cmc", "fnir", "discard")
    for file_format in FIGURE_FORMATS
]
_OPTIONAL_FILE_PATTERNS = "profile.json", "*.profile.json", "scores.csv", "*.scores.csv"
_PRIVATE_FILES = "suspects.csv", "report.html"
# The first bytes of each file, by which an earlier report's file is recognized after a move.
_SIGNATURES = {
    "metrics.json": '{\n "eer": ',
    "suspects.csv": format_csv_row(Suspect._fields),
    "report.html": "".join(
        Path(__file__).with_name("report.html").read_text("utf-8").partition("</title>")[:2]
    ),
    "curves.csv": format_csv_row(CURVE_COLUMNS),
    "table.tex": LATEX_SIGNATURE,
}


def reserve_report_files(
    directory: Path, outputs: OutputWriter, run_names: Sequence[str] = ()
) -> dict[str, Path]:
    """Reserve a report's files, and return the profile path of each of `run_names`."""
    make_output_directory(directory)
    for name in *_SIGNATURES, *_FIGURE_FILES:
        outputs.reserve_path(directory / name, signature=_SIGNATURES.get(name, ""))
    # All profile files have the same signature, so it counts only inside an earlier report.
    is_report = has_signature(directory / "metrics.json", _SIGNATURES["metrics.json"].encode())
    profile_paths = get_run_paths(directory / "profile.json", run_names)
    for path in profile_paths.values():
        outputs.reserve_path(path, signature='{\n "format": ' * is_report)
    return profile_paths


def replace_report_files(
    directory: Path, files: Mapping[str, str | bytes], outputs: OutputWriter, inputs: InputFiles
) -> None:
    """Write `files` by relative path, and delete the other files of an earlier report.

    A file is deleted only if the manifest shows that a report's command wrote it, it is unchanged,
    and it is not in `inputs` or `outputs.inputs`.
    """
    commands = {entry.source_id for entry in OutputManifest(directory).get_entries("metrics.json")}
    existing_paths = {
        path
        for pattern in (*_OPTIONAL_FILE_PATTERNS, *_FIGURE_FILES)
        for path in directory.glob(pattern)
    }
    for path in existing_paths - {directory / name for name in files}:
        if not (
            call_catching_errors(inputs.reject_input_as_output, path)
            or call_catching_errors(outputs.inputs.reject_input_as_output, path)
        ):
            for command in commands | {"evaluate"}:
                OutputWriter(command).delete_stale_file(path)
    for name, content in files.items():
        outputs.write_file(directory / name, content, private=name in _PRIVATE_FILES)


def get_run_paths(path: Path, run_names: Sequence[str]) -> dict[str, Path]:
    """Return a path for each run: `path`, prefixed with the run's name if there are several."""
    if len(run_names) == 1:
        return {run_names[0]: path}
    stems = {name: re.sub(r"[^\w.]+", "-", name).strip("-.") or "run" for name in run_names}
    if len(set(map(normalize_path_key, stems.values()))) < len(run_names):
        stems = {name: f"{index}-{stem}" for index, (name, stem) in enumerate(stems.items(), 1)}
    return {name: path.with_name(f"{stem}.{path.name}") for name, stem in stems.items()}


def reserve_report(
    directory: Path,
    dataset: Dataset | None,
    pipelines: Mapping[str, Pipeline],
    input_paths: Iterable[Path],
    *,
    force: bool,
) -> OutputWriter:
    """Reserve the report's files in `directory`, so that a conflict raises before any encoding."""
    outputs = OutputWriter("evaluate", InputFiles(input_paths), force=force)
    if dataset:
        add_dataset_inputs(outputs.inputs, dataset, pipelines.values())
    reserve_report_files(directory, outputs, list(pipelines))
    return outputs


def add_dataset_inputs(inputs: InputFiles, dataset: Dataset, pipelines: Iterable[Pipeline]) -> None:
    """Add the files of `dataset`, and those that `pipelines` read for it, to `inputs`."""
    inputs.add_paths([dataset.file, *dataset.paths])
    for pipeline in pipelines:
        inputs.add_paths(pipeline.source_settings.iter_input_files(dataset.sources))
