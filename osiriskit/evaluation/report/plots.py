"""Plot an evaluation's figures, sized for a paper's column and legible in grayscale."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import NormalDist
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from osiriskit.arrays import Array
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.report.tables import SEARCH_LABELS, format_percent
from osiriskit.evaluation.runs.run import Run
from osiriskit.plotting.figures import escape_label

# The Okabe-Ito palette, ordered so that adjacent colors differ in lightness.
_COLORS = "#000000", "#E69F00", "#0072B2", "#CC79A7", "#009E73", "#56B4E9", "#D55E00"
_DASH_PATTERNS = (), (4, 1.5), (1, 1), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1)
_MARKERS = "osD^vP<X>h*"
_COLUMN_WIDTH_INCHES = 3.5
_LEFT_MARGIN_INCHES = 0.62
_BOTTOM_MARGIN_INCHES = 0.45
_TOP_MARGIN_INCHES = 0.24
_LEGEND_ROW_INCHES = 0.165
_DECADE_RATES = [10.0**power for power in range(-9, 0)]
_EXTRA_TICK_RATES = [0.5, 0.9, 0.99, 0.999, 0.2, 0.05, 0.02, 0.005, 0.002, 0.3, 0.4, 0.7, 0.8]
_MAX_NAME_LENGTH = 44
_MAX_CURVE_POINT_COUNT = 1200
_SUPERSCRIPTS = str.maketrans("-123456789", "⁻¹²³⁴⁵⁶⁷⁸⁹")
_RC_PARAMETERS: dict[Any, Any] = {
    "font.size": 8,
    "text.usetex": False,
    "axes.titlesize": 8,
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
}
_compute_probit = np.vectorize(NormalDist().inv_cdf, otypes=[float])


class _LineStyle(NamedTuple):
    """One run's line style. The dashes and the marker distinguish runs without color."""

    color: str
    dashes: tuple[float, ...]
    marker: str

    def plot_line(
        self, axes: Axes, x: Array, y: Array, label: str, marker_indices: list[int]
    ) -> None:
        axes.plot(
            x,
            y,
            color=self.color,
            linestyle=(0, self.dashes) if self.dashes else "-",
            marker=self.marker,
            markevery=marker_indices,
            label=label,
        )


def create_figures(runs: Sequence[Run]) -> dict[str, Figure]:
    """Return the figures that `runs` have data for, by file stem."""
    with matplotlib.rc_context(_RC_PARAMETERS):
        figures = {
            "det": _plot_det(runs),
            "roc": _plot_roc(runs),
            "histograms": _plot_histograms(runs),
        }
        if search_types := [
            search_type
            for search_type in SEARCH_LABELS
            if any(search_type in run.identifications for run in runs)
        ]:
            figures |= {
                "cmc": _plot_cmc(runs, search_types),
                "fnir": _plot_fnir(runs, search_types),
            }
        if any(run.discard_metrics and run.discard_metrics["curves"] for run in runs):
            figures["discard"] = _plot_discard(runs)
    return figures


def _plot_det(runs: Sequence[Run]) -> Figure:
    figure, (axes,) = _create_panels(1, len(runs))
    _draw_tradeoff_curves(
        axes,
        [
            (run.curves["both"], style, _format_name_with_eer(run))
            for run, style in _assign_styles(runs)
        ],
        mark_eer=True,
    )
    axes.set(xlabel="False match rate (%)", ylabel="False non-match rate (%)")
    return _add_legend(figure)


def _plot_roc(runs: Sequence[Run]) -> Figure:
    figure, (axes,) = _create_panels(1, len(runs))
    min_axis_fmr = min(0.1, 1 / max(run.curves["both"].impostor_counts.sum() for run in runs))
    for run, style in _assign_styles(runs):
        fmr, fnmr, eer_index = _get_curve_points(run.curves["both"])
        min_fmr = 1 / run.curves["both"].impostor_counts.sum()
        style.plot_line(
            axes, 100 * fmr.clip(min_fmr), 100 * (1 - fnmr), _format_name_with_eer(run), [eer_index]
        )
    min_percent = min(100 * (1 - run.curves["both"].get_fnmr_at_fmr(min_axis_fmr)) for run in runs)
    axes.set(
        xscale="log",
        xlim=(70 * min_axis_fmr, 100),
        ylim=_get_percent_limits(min_percent),
        xlabel="False match rate (%)",
        ylabel="True match rate (%)",
    )
    ticks = [100 * rate for rate in (*_DECADE_RATES, 1) if rate >= 0.7 * min_axis_fmr]
    _set_log_ticks(axes.xaxis, ticks[:: -1 - len(ticks) // 8])
    return _add_legend(figure)


def _plot_histograms(runs: Sequence[Run]) -> Figure:
    figure, panels = _create_panels(len(runs), 2, height=1.6)
    for axes, run in zip(panels, runs, strict=True):
        curve = run.curves["both"].exclude_failures()
        scores = -curve.distances if run.similarity else curve.distances
        low, high = np.histogram_bin_edges(scores, 1)
        edges = np.unique(np.linspace(low, high, 71))
        for label, counts, is_filled in (
            ("genuine", curve.genuine_counts, True),
            ("impostor", curve.impostor_counts, False),
        ):
            if counts.any():
                axes.stairs(
                    np.histogram(scores, edges, weights=100 * counts / counts.sum())[0],
                    edges,
                    fill=is_filled,
                    color=_COLORS[5 if is_filled else 0],
                    label=label,
                    zorder=2 - is_filled,
                )
        if (threshold := run.metrics_by_side["both"]["eer_threshold"]) is not None:
            axes.axvline(threshold, label="threshold at the EER", color=_COLORS[6], ls="--", lw=0.9)
        min_percent = 50 / max(curve.genuine_counts.sum(), curve.impostor_counts.sum(), 10)
        axes.set(
            yscale="log",
            ylim=(min_percent, 100),
            title=_format_name_with_eer(run),
            xlabel="Similarity" if run.similarity else "Distance",
            ylabel="Share of pairs (%)",
        )
        _set_log_ticks(
            axes.yaxis, [100 * rate for rate in (*_DECADE_RATES, 1) if 100 * rate >= min_percent]
        )
    return _add_legend(figure, column_count=2)


def _plot_cmc(runs: Sequence[Run], search_types: Sequence[str]) -> Figure:
    figure, panels = _create_panels(len(search_types), len(runs), height=2)
    for axes, search_type in zip(panels, search_types, strict=True):
        styled_runs = [
            (run, style)
            for run, style in _assign_styles(runs)
            if search_type in run.identifications
        ]
        curves = [
            100 * np.array(run.identifications[search_type].metrics["cmc"])
            for run, _ in styled_runs
        ]
        max_rank = max(2, *map(len, curves))
        ticks = [rank for rank in (1, 2, 5, 10, 20, 50, 100) if rank <= max_rank]
        for (run, style), hit_rates in zip(styled_runs, curves, strict=True):
            style.plot_line(
                axes,
                np.arange(len(hit_rates)) + 1,
                hit_rates,
                _format_run_name(run),
                [rank - 1 for rank in ticks if rank <= len(hit_rates)],
            )
        axes.set(
            xscale="log",
            xlim=(0.92, 1.08 * max_rank),
            ylim=_get_percent_limits(min(curve[0] for curve in curves)),
            title=SEARCH_LABELS[search_type].capitalize(),
            xlabel="Rank",
            ylabel="Identification rate (%)",
        )
        _set_log_ticks(axes.xaxis, ticks)
    return _add_legend(figure)


def _plot_fnir(runs: Sequence[Run], search_types: Sequence[str]) -> Figure:
    figure, panels = _create_panels(len(search_types), len(runs), height=2)
    for axes, search_type in zip(panels, search_types, strict=True):
        _draw_tradeoff_curves(
            axes,
            [
                (run.identifications[search_type].curve, style, _format_run_name(run))
                for run, style in _assign_styles(runs)
                if search_type in run.identifications
            ],
        )
        axes.set(
            title=SEARCH_LABELS[search_type].capitalize(), xlabel="FPIR (%)", ylabel="FNIR (%)"
        )
    return _add_legend(figure)


def _plot_discard(runs: Sequence[Run]) -> Figure:
    styled_runs = [
        (run, run.discard_metrics, style)
        for run, style in _assign_styles(runs)
        if run.discard_metrics
    ]
    measures = list(styled_runs[0][1]["curves"])
    figure, panels = _create_panels(
        len(measures), len(styled_runs), height=1.15, max_column_count=3
    )
    for axes, measure in zip(panels, measures, strict=True):
        for run, discard_metrics, style in styled_runs:
            x, y = (
                100 * np.array(discard_metrics["curves"][measure][key])
                for key in ("discarded", "fnmr")
            )
            operating_point = (
                f"FMR {100 * discard_metrics['fmr']:g}%"
                if discard_metrics["fmr"]
                else "its threshold"
            )
            # The FNMR is constant once the remaining pairs have equal quality.
            style.plot_line(
                axes,
                np.append(x, 50),
                np.append(y, y[-1]),
                f"{_format_run_name(run)}, at {operating_point}",
                [0],
            )
        max_percent = (
            max(
                100 * max(discard_metrics["curves"][measure]["fnmr"])
                for _, discard_metrics, _ in styled_runs
            )
            or 1
        )
        axes.set(
            title=escape_label(measure),
            xlim=(-2, 50),
            ylim=(-0.04 * max_percent, 1.08 * max_percent),
            xlabel="Pairs discarded (%)",
            ylabel="FNMR (%)",
        )
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return _add_legend(figure)


def _draw_tradeoff_curves(
    axes: Axes, curves: Sequence[tuple[ErrorCurve, _LineStyle, str]], *, mark_eer: bool = False
) -> None:
    """Draw `curves` on probit axes. A rate of 0 has no probit, so it gets a separate tick."""
    min_rates = [
        1 / max(counts.sum() for counts in class_counts)
        for class_counts in (
            [c.impostor_counts for c, *_ in curves],
            [c.genuine_counts for c, *_ in curves],
        )
    ]
    zero_positions = [min(0.005, 0.4 * rate) for rate in min_rates]
    max_eer = max(curve.eer for curve, *_ in curves)
    max_fnmr = max(curve.get_fnmr_at_fmr(0) for curve, *_ in curves)
    max_fmr = max(max_eer, min(10 * max_eer, 0.4), 0.16)
    upper_limits = _get_axis_limit(max_fmr), _get_axis_limit(max(max_fnmr, 10 * zero_positions[1]))
    for curve, style, label in curves:
        fmr, fnmr, eer_index = _get_curve_points(curve)
        x, y = (
            _compute_probit(r.clip(zero_position, 0.9999))
            for r, zero_position in zip((fmr, fnmr), zero_positions, strict=True)
        )
        marker_indices = (
            [eer_index]
            if mark_eer
            else [int((fmr <= 0.01).sum()) - 1] * curve.can_measure_fmr(0.01)
        )
        if not curve.can_measure_fmr(2 * min_rates[0]):
            # The axis shows rates that this curve cannot measure, so its line skips them.
            gap_index = int((fmr == 0).sum())
            x, y = np.insert(x, gap_index, np.nan), np.insert(y, gap_index, np.nan)
            marker_indices = [index + (index >= gap_index) for index in marker_indices]
        style.plot_line(axes, x, y, label, marker_indices)
    # The FNMR axis starts at the lowest value that is visible in the plot.
    min_fnmr = min(curve.get_fnmr_at_fmr(upper_limits[0]) for curve, *_ in curves)
    axis_limits = (
        (zero_positions[0], upper_limits[0]),
        (max(zero_positions[1], 0.7 * min_fnmr), upper_limits[1]),
    )
    for axis, (low, high), zero_position, min_rate in zip(
        (axes.xaxis, axes.yaxis), axis_limits, zero_positions, min_rates, strict=True
    ):
        start, stop = _compute_probit([low, high])
        ticks, tick_spacing = {start: "0"} if low == zero_position else {}, (stop - start) / 11
        for rate in *_DECADE_RATES[::-1], *_EXTRA_TICK_RATES:
            position, label = float(_compute_probit(rate)), _format_tick(100 * rate)
            width = max(1, len(label) / 4) if axis is axes.xaxis else 0.9
            is_separated = all(
                abs(position - other_position) > tick_spacing * width for other_position in ticks
            )
            if is_separated and max(low, min_rate) <= rate <= high:
                ticks[position] = label
        axis.set_ticks(list(ticks), list(ticks.values()))
        (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(
            start - tick_spacing / 3, stop + tick_spacing / 5
        )
    if mark_eer:
        axes.plot(
            *[_compute_probit([max(zero_positions), 0.999])] * 2,
            color="#999999",
            linewidth=0.5,
            zorder=1.8,
        )


def _get_axis_limit(rate: float) -> float:
    """Return the upper limit of an axis that must show `rate`."""
    return min(1.3 * rate, (1 + rate) / 2, 0.999)


def _get_curve_points(curve: ErrorCurve) -> tuple[Array, Array, int]:
    """Return the FMR and FNMR along `curve`, including the EER point, and that point's index."""
    indices = np.concatenate([[0], curve.get_downsampled_indices(_MAX_CURVE_POINT_COUNT)])
    fmr, fnmr = curve.fmr[indices], curve.fnmr[indices]
    start_index = int((fmr == 0).sum()) - 1  # earlier points only have a higher FNMR
    fmr, fnmr = fmr[start_index:], fnmr[start_index:]
    eer_index = int((fmr < fnmr).sum())
    return np.insert(fmr, eer_index, curve.eer), np.insert(fnmr, eer_index, curve.eer), eer_index


def _create_panels(
    panel_count: int, legend_row_count: int, *, height: float = 2.6, max_column_count: int = 2
) -> tuple[Figure, list[Axes]]:
    """Return a figure one or two paper columns wide, with space for a legend, and its axes.

    Sizes are in inches. Matplotlib's layout engines would take longer than all the drawing.
    """
    column_count = min(panel_count, max_column_count)
    width = _COLUMN_WIDTH_INCHES * min(panel_count, 2)
    row_height = height + _BOTTOM_MARGIN_INCHES + _TOP_MARGIN_INCHES
    legend_height = _LEGEND_ROW_INCHES * legend_row_count + 0.1
    figure_height = math.ceil(panel_count / column_count) * row_height + legend_height
    figure, panels = Figure((width, figure_height)), []
    for row, column in (divmod(panel_index, column_count) for panel_index in range(panel_count)):
        left = column * width / column_count + _LEFT_MARGIN_INCHES
        bottom = figure_height - (row + 1) * row_height + _BOTTOM_MARGIN_INCHES
        box = (
            left / width,
            bottom / figure_height,
            1 / column_count - (_LEFT_MARGIN_INCHES + 0.12) / width,
            height / figure_height,
        )
        panels.append(axes := figure.add_axes(box, axisbelow=True))
        axes.grid()
        axes.tick_params(
            labelsize=7, width=0.6, length=2.5, grid_color="#e2e2e2", grid_linewidth=0.5
        )
    return figure, panels


def _add_legend(figure: Figure, column_count: int = 1) -> Figure:
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="lower center",
        ncols=column_count,
        handlelength=3.5,
    )
    return figure


def _assign_styles(runs: Sequence[Run]) -> Iterator[tuple[Run, _LineStyle]]:
    return zip(
        runs, map(_LineStyle, cycle(_COLORS), cycle(_DASH_PATTERNS), cycle(_MARKERS)), strict=False
    )


def _format_run_name(run: Run, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Return the name of `run`, cut to `max_length` in the middle: paths differ at the ends."""
    half_length, name = max_length // 2, run.name
    return escape_label(
        name if len(name) <= max_length else f"{name[: half_length - 1]}…{name[-half_length:]}"
    )


def _format_name_with_eer(run: Run) -> str:
    eer_text = format_percent(run.curves["both"].eer)
    return f"{_format_run_name(run, _MAX_NAME_LENGTH - 12)} (EER {eer_text})"


def _get_percent_limits(min_percent: float) -> tuple[float, float]:
    span = max(100 - min_percent, 0.1) if min_percent < 100 else 10
    return 100 - 1.08 * span, 100 + 0.05 * span


def _set_log_ticks(axis: Axis, ticks: Sequence[float]) -> None:
    axis.set_ticks(ticks, [_format_tick(tick) for tick in ticks])
    axis.minorticks_off()


def _format_tick(value: float) -> str:
    """Return the label of `value`. A small one is a power of ten, which is narrower."""
    if value > 0.005:
        return f"{value:g}"
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)
