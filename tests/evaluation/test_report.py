"""The report's files, and the notebook representation."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from jinja2 import UndefinedError
from matplotlib.colors import to_rgb

from osiriskit import IrisError, evaluate
from osiriskit.evaluation.report.html_rendering import render_template
from osiriskit.evaluation.report.latex import escape_latex
from osiriskit.evaluation.report.tables import format_percent
from tests.evaluation import reference_metrics
from tests.helpers import read_csv_rows

RUN_NAMES = "=1+1 <b>&", "_$\\input{x}$ 50%", "[a] #^~ --\n*"


@pytest.fixture(scope="module")
def result():
    samples, _ = reference_metrics.make_random_scores(0)
    runs = {
        name: reference_metrics.make_random_scores(
            n, separation=0.1 + 0.17 * n, failure_fraction=0
        )[1]
        for n, name in enumerate(RUN_NAMES)
    }
    return evaluate(samples, scores=runs, references="session=1", by="site", threshold=0.3)


@pytest.fixture(scope="module")
def report_directory(result, tmp_path_factory):
    result.save(directory := tmp_path_factory.mktemp("report"))
    return directory


def test_save_writes_pdf_and_svg_with_names_as_text(report_directory):
    for name in "det", "roc", "histograms", "cmc", "fnir":
        pdf = (report_directory / f"figures/{name}.pdf").read_bytes()
        assert pdf[:4] == b"%PDF"
        assert b"/Type3" not in pdf
        text = "".join(
            ElementTree.parse(report_directory / f"figures/{name}.svg").getroot().itertext()
        )
        assert all(run.replace("\n", " ") in text for run in RUN_NAMES)


def test_det_plot_marks_each_eer_within_axes(result):
    figures = result.figures()
    (axes,) = figures["det"].axes
    lines = axes.lines[:3]
    for line in lines:
        x, y = line.get_xydata()[line.get_markevery()[0]]
        assert np.prod(np.subtract(axes.get_xlim(), x)) < 0
        assert np.prod(np.subtract(axes.get_ylim(), y)) < 0
    assert len(set(lines[0].get_xydata()[lines[0].get_markevery()[0]])) == 1
    luminances = sorted(np.dot(to_rgb(line.get_color()), [0.3, 0.59, 0.11]) for line in lines)
    assert np.diff(luminances).min() > 0.25
    assert len({line.get_marker() for line in lines}) == 3
    assert len(figures["histograms"].axes) == 3


def test_save_escapes_run_names(report_directory):
    html, latex = ((report_directory / name).read_text() for name in ("report.html", "table.tex"))
    assert "=1+1 &lt;b&gt;&amp;" in html
    assert "=1+1 <b>" not in html
    assert r"\_\$\textbackslash{}input\{x\}\$ 50\%" in latex
    assert escape_latex(RUN_NAMES[2]) == r"{[}a] \#\textasciicircum{}\textasciitilde{} -{}- {*}"
    assert read_csv_rows(report_directory / "curves.csv")[0]["run"] == "'" + RUN_NAMES[0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_table_compiles_without_packages(report_directory, tmp_path):
    shutil.copy(report_directory / "table.tex", tmp_path)
    document = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", document], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stdout


def test_save_reports_upper_bound_for_zero_errors(report_directory):
    metrics = json.loads(
        (report_directory / "metrics.json").read_text(), parse_constant=pytest.fail
    )
    error_free_metrics = metrics["runs"][RUN_NAMES[2]]
    assert error_free_metrics["intervals"]["eer"] == [0, pytest.approx(1 - 0.05 ** (1 / 48))]
    html = (report_directory / "report.html").read_text()
    assert "&lt; 6.05%" in html
    assert not re.search(r"0\.00%? to 0\.00\b", html)
    assert "ISO/IEC 19795-1, GFAR and GFRR" in html


def test_evaluation_repr_html_contains_tables(result):
    assert len(repr(result)) < 300
    for text in "<table>", "EER", "Identification":
        assert text in result._repr_html_()


@pytest.mark.slow
def test_save_deletes_stale_figures_but_not_edited_ones(report_directory, tmp_path):
    shutil.copytree(report_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "figures/cmc.svg").write_text("edited")
    unlabeled_result = evaluate(genuine=[0.1, np.nan], impostor=[0.2])
    with pytest.raises(IrisError, match=r"cmc\.svg"):
        unlabeled_result.save(tmp_path)
    unlabeled_result.save(tmp_path, force=True)
    assert [path.read_text() for path in tmp_path.glob("figures/cmc.*")] == ["edited"]


@pytest.mark.slow
def test_evaluate_command_prints_failures_to_acquire(cli, eyes, tmp_path):
    rows = (f"{eyes}/00{n}_L_0{k}.png,{n}\n" for n in (1, 2) for k in (1, 2, 9)[: n + 1])
    (tmp_path / "m.csv").write_text("path,subject\n" + "".join(rows))
    result = cli("evaluate", "m.csv", "-o", "out", "--no-images")
    headings, row, *_ = (re.split(r"  +", line) for line in result.out.splitlines())
    assert result.code == 3
    assert row[headings.index("failures to acquire")] == "1 (20.00%)"
    assert "leave-one-out rank 1" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("rate", "expected"), [(0, "0.00%"), (1.2e-6, "0.00012%"), (0.999996, "99.99960%")]
)
def test_format_percent_shows_two_significant_digits(rate, expected):
    assert format_percent(rate) == expected


def test_render_template_rejects_undefined_name():
    with pytest.raises(UndefinedError, match="tables"):
        render_template("tables.html")


@pytest.mark.slow
def test_save_renders_every_report_section(eyes, tmp_path):
    samples = [(tmp_path / "missing.png", "002", "L", {"session": 1})]
    for path in sorted(eyes.glob("*.png")):
        subject, side, session = path.stem.split("_")
        is_duplicate_id = (subject, session) == ("001", "03")
        samples.append(
            (path, "alias" if is_duplicate_id else subject, side, {"session": int(session)})
        )
    profiles = {"a": "standard", "b": "standard"}
    evaluate(samples, profiles, references="session=1", by="session").save(tmp_path)
    html = (tmp_path / "report.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Verification",
        "Figures",
        "Pairs and failures",
        "Thresholds, and the rates at the one in use",
        "Identification",
        "With each person&#39;s ids merged",
        "Differences between runs",
        "By session",
        *(
            f"{section}: {name}"
            for name in profiles
            for section in ("Measured profile", "Worst genuine pairs", "Worst impostor pairs")
        ),
        "Label audit: 2 suspects",
        "Failures to acquire: 1",
    ]
    assert "From 528 impostor pairs" in html
    assert "data:image/jpeg;base64," in html
    assert "These ids were merged: 001 and alias." in html
    assert "one person under two subject ids (2 matching pairs)" in html
    assert "missing.png: no such file or directory" in html
