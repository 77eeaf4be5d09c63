"""The result of `evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

lazy from matplotlib.figure import Figure

from osiriskit.datasets import Dataset
from osiriskit.errors import IrisError, collect_distinct_errors
from osiriskit.evaluation.metrics.bootstrap import Metrics
from osiriskit.evaluation.metrics.label_audit import Suspect
from osiriskit.evaluation.report.directory import (
    CURVE_COLUMNS,
    FIGURE_FORMATS,
    replace_report_files,
    reserve_report_files,
)
from osiriskit.evaluation.report.latex import render_latex
from osiriskit.evaluation.report.tables import (
    build_result_tables,
    get_notes,
    get_warnings,
    iterate_curve_rows,
)
from osiriskit.evaluation.runs.run import Run, collect_suspects, compute_differences
from osiriskit.io.files import FilePath
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.io.text.tables import format_csv_table
lazy from osiriskit.evaluation.report.html_rendering import (
    render_template,
    render_worst_pair_images,
)
lazy from osiriskit.evaluation.report.plots import create_figures
lazy from osiriskit.plotting.figures import serialize_figure


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`. In a notebook it shows its tables.

    Attributes
    ----------
    runs : sequence of Run
        One for each pipeline, then one for each set of precomputed scores. `eer`, `d_prime` and
        `auc` are those of the first.
    protocol : str
        A description of the scored pairs.
    dataset : Dataset or None
        None for scores without image names.
    settings : dict
        The arguments of `evaluate`.
    merged_ids : list of list of str
        The groups of subject ids that the label audit attributes to one person.

    Examples
    --------
    >>> from osiriskit import evaluate
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> samples = [
    ...     (render_eye(Identity.from_seed(n), Conditions(seed=seed)).image, f"person {n}", "L")
    ...     for n in (1, 2) for seed in (1, 2)
    ... ]
    >>> result = evaluate(samples)
    >>> result.eer, result.metrics()["impostor_pairs"]
    (0.0, 4)
    """

    runs: Sequence[Run]
    protocol: str
    dataset: Dataset | None = None
    settings: Metrics = field(default_factory=dict)
    merged_ids: Sequence[Sequence[str]] = ()
    inputs: InputFiles = field(default_factory=InputFiles)

    def __repr__(self) -> str:
        return f"<Evaluation of {self.protocol}: {', '.join(map(repr, self.runs))}>"

    def _repr_html_(self) -> str:
        notes = [*get_notes(self.settings, self.dataset), *get_warnings(self.runs, self.dataset)]
        return render_template("tables.html", tables=build_result_tables(self.runs), notes=notes)

    @property
    def eer(self) -> float:
        """The equal error rate, as a fraction."""
        return self.runs[0].curves["both"].eer

    @property
    def d_prime(self) -> float | None:
        """The decidability index d', over the pairs that were compared."""
        return self.runs[0].curves["both"].d_prime

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return self.runs[0].curves["both"].auc

    @property
    def failures(self) -> list[IrisError]:
        """The encoding errors of all runs."""
        return collect_distinct_errors(error for run in self.runs for error in run.failures)

    @property
    def suspects(self) -> list[Suspect]:
        """The labels that the scores of any run contradict."""
        return collect_suspects(self.runs)

    def metrics(self) -> Metrics:
        """Return the content of metrics.json. Rates are fractions."""
        metrics = {**self.runs[0].get_metrics(), "images": None, "protocol": self.protocol}
        if self.dataset:
            metrics |= {
                "images": len(self.dataset),
                "subjects": int(self.dataset.subjects.max()) + 1,
                "eyes": int(self.dataset.eyes.max()) + 1,
            }
        return metrics | {
            "merged_ids": self.merged_ids or [],
            "runs": {run.name: run.get_metrics() for run in self.runs},
            "differences": compute_differences(self.runs),
            "version": version("osiriskit"),
            "settings": self.settings,
        }

    def figures(self) -> dict[str, Figure]:
        """Return the Matplotlib figures that `save` writes, by name."""
        return create_figures(self.runs)

    def save(self, folder: FilePath, *, images: bool = True, force: bool = False) -> None:
        """Write the report, the metrics, the figures, the tables and the measured profiles.

        Parameters
        ----------
        folder : path
            The output directory.
        images : bool
            Include the images of the worst pairs in the report.
        force : bool
            Also replace files that no earlier evaluation wrote. An input is never replaced.
        """
        write_report(
            self, Path(folder), OutputWriter("evaluate", self.inputs, force=force), images=images
        )


def write_report(
    result: Evaluation, directory: Path, outputs: OutputWriter, *, images: bool = True
) -> None:
    """Write the report files of `result` to `directory` through `outputs`."""
    runs, metrics = result.runs, result.metrics()
    has_profile = any(run.profile for run in runs)
    profile_paths = reserve_report_files(
        directory, outputs, [run.name for run in runs if has_profile and run.audited_curve]
    )
    notes, warnings = get_notes(result.settings, result.dataset), get_warnings(runs, result.dataset)
    figures = result.figures()
    files: dict[str, str | bytes] = {
        "metrics.json": json.dumps(metrics, indent=1) + "\n",
        "suspects.csv": format_csv_table(Suspect._fields, result.suspects),
        "curves.csv": format_csv_table(CURVE_COLUMNS, iterate_curve_rows(runs)),
        "table.tex": render_latex(build_result_tables(runs, brief=True), [*notes, *warnings]),
        **{
            profile_paths[run.name].name: run.profile.to_json()
            for run in runs
            if run.profile and run.profile.is_storable
        },
        **{
            f"figures/{name}.{file_format}": serialize_figure(figure, file_format)
            for name, figure in figures.items()
            for file_format in FIGURE_FORMATS
        },
    }
    files["report.html"] = render_template(
        "report.html",
        result=result,
        version=metrics["version"],
        tables=build_result_tables(runs),
        notes=notes,
        warnings=warnings,
        plots={name: files[f"figures/{name}.svg"] for name in figures},
        thumbnails=render_worst_pair_images(runs) if images else {},
    )
    replace_report_files(directory, files, outputs, result.inputs)
