"""Group pairs by side, by a column or quality measure of the probe, or by dilation difference."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from osiriskit._compute.compiler.jit import jit
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.datasets.columns import find_column, get_column_names, get_column_values
from osiriskit.datasets.manifests import MANIFEST_COLUMNS
from osiriskit.errors import InvalidInputError
from osiriskit.io.text.tables import normalize_heading, parse_float
from osiriskit.quality.measures import Quality

_log = logging.getLogger(__name__)
DILATION_DIFFERENCE = "dilation_difference"
SIDE_GROUP_SLICES = {"both": slice(3), "left": slice(0, 1), "right": slice(1, 2)}
_ALL_MEASURES_NAME = "quality"
_MEASURES_BY_HEADING = {
    normalize_heading(name): name for name in (*Quality._fields, DILATION_DIFFERENCE)
}
_DILATION_EDGES_PERCENT = 5, 10, 15
_MAX_LABEL_COUNT = 20  # a fractional column with more distinct values is a quality measure
_UNKNOWN_LABEL = "unknown"


class Grouping(NamedTuple):
    """`get_group_indices` maps an `(n, 2)` array of sample indices to indices into `labels`."""

    labels: Sequence[str]
    get_group_indices: Callable[[Array], Array]


class GroupingSpec(NamedTuple):
    """The groupings that `by` requests.

    `categorical_columns` holds the columns whose values are the groups. `measure_names` maps each
    other requested name to its key in `quality_measures`, which holds a value or NaN for each
    sample.
    """

    requested_names: list[str]
    categorical_columns: dict[str, list[str]]
    measure_names: dict[str, str]
    quality_measures: dict[str, Array]

    @classmethod
    def from_dataset(cls, dataset: Dataset, names: Sequence[str]) -> Self:
        if _ALL_MEASURES_NAME in names and not find_column(dataset, _ALL_MEASURES_NAME):
            names = [name for name in names if name != _ALL_MEASURES_NAME] + [
                *_MEASURES_BY_HEADING.values()
            ]
        spec = cls(list(dict.fromkeys(names)), {}, {}, {})
        for name in spec.requested_names:
            column = find_column(dataset, name)
            measure = _MEASURES_BY_HEADING.get(normalize_heading(name))
            if column and (measure_values := _parse_measure_column(dataset, column)) is not None:
                spec.measure_names[name] = measure or column
                spec.quality_measures[measure or column] = measure_values
            elif column:
                spec.categorical_columns[name] = get_column_values(dataset, column)
            elif measure:
                spec.measure_names[name] = measure
            else:
                valid_names = ", ".join(
                    [*get_column_names(dataset), *_MEASURES_BY_HEADING.values(), _ALL_MEASURES_NAME]
                )
                raise InvalidInputError(f"`by` must be one of {valid_names}; got '{name}'")
        for measure in Quality._fields if spec.measure_names else ():
            column = None if measure in spec.quality_measures else find_column(dataset, measure)
            if column and (measure_values := _parse_measure_column(dataset, column)) is not None:
                spec.quality_measures[measure] = measure_values
        return spec

    @property
    def missing_measures(self) -> list[str]:
        """The requested measures that no manifest column provides."""
        required_measures = (
            "dilation" if name == DILATION_DIFFERENCE else name
            for name in self.measure_names.values()
        )
        return [measure for measure in required_measures if measure not in self.quality_measures]

    def add_quality_measures(self, quality: Array) -> Self:
        """Return a copy with the measures of `quality` that no manifest column provides.

        `quality` has a row for each sample and a column for each field of `Quality`.
        """
        return self._replace(
            quality_measures=dict(zip(Quality._fields, quality.T, strict=True))
            | self.quality_measures
        )

    def build_groupings(self, probe_mask: Array) -> dict[str, Grouping]:
        """Return the groupings by name. A measure is split at its quartiles over `probe_mask`."""
        groupings = {
            name: _group_by_label(values) for name, values in self.categorical_columns.items()
        }
        for name, measure in self.measure_names.items():
            groupings[name] = (
                _group_by_dilation_difference(self.quality_measures["dilation"])
                if measure == DILATION_DIFFERENCE
                else _group_by_quartile(self.quality_measures[measure], probe_mask)
            )
        return {name: groupings[name] for name in self.requested_names}


def group_by_side(dataset: Dataset) -> Grouping:
    return Grouping(
        ["left", "right", "other"], lambda pairs: _get_side_groups(pairs, dataset.sides)
    )


def compute_dilation_difference(dilation: Array, pairs: Array) -> Array:
    """Return the absolute difference in `dilation` for each of `pairs`, in percentage points.

    The result is rounded, so that 15.0 is not represented as 14.999...
    """
    return np.abs(dilation[pairs[:, 0]] - dilation[pairs[:, 1]]).round(6)


def _group_by_label(values: Sequence[str]) -> Grouping:
    values = [value or _UNKNOWN_LABEL for value in values]
    labels = {
        label: index for index, label in enumerate(sorted(set(values), key=_get_natural_sort_key))
    }
    return _group_by_probe(list(labels), np.array([labels[value] for value in values]))


def _group_by_quartile(values: Array, probe_mask: Array) -> Grouping:
    probe_values = values[probe_mask & ~np.isnan(values)]
    if not len(probe_values):
        return _group_by_label([""] * len(values))
    lower_bounds = np.unique(np.quantile(probe_values, [0, 0.25, 0.5, 0.75], method="higher"))
    group_indices = np.where(
        np.isnan(values), len(lower_bounds), np.searchsorted(lower_bounds[1:], values, "right")
    )
    grouped_values = (
        values[probe_mask & (group_indices == group)] for group in range(len(lower_bounds))
    )
    labels = [
        f"{group_values.min():.10g} to {group_values.max():.10g}" for group_values in grouped_values
    ]
    return _group_by_probe([*labels, _UNKNOWN_LABEL], group_indices)


def _group_by_probe(labels: Sequence[str], group_indices: Array) -> Grouping:
    group_indices = group_indices.astype(np.int32)
    return Grouping(labels, lambda pairs: group_indices[pairs[:, 0]])


def _group_by_dilation_difference(dilation: Array) -> Grouping:
    labels = [
        f"{lower_edge} to under {upper_edge}"
        for lower_edge, upper_edge in pairwise((0, *_DILATION_EDGES_PERCENT))
    ]

    def get_group_indices(pairs: Array) -> Array:
        difference = compute_dilation_difference(dilation, pairs)
        group_indices = np.full(len(pairs), len(_DILATION_EDGES_PERCENT) + 1, np.int32)
        for edge in *_DILATION_EDGES_PERCENT, np.inf:
            group_indices -= difference < edge
        return group_indices

    return Grouping(
        [*labels, f"{_DILATION_EDGES_PERCENT[-1]} or more", _UNKNOWN_LABEL], get_group_indices
    )


def _parse_measure_column(dataset: Dataset, column: str) -> Array | None:
    """Return `column` as floats, with NaN for non-numeric cells, or None if it is categorical."""
    values = get_column_values(dataset, column)
    measure_values = np.array([_parse_finite_float(value) for value in values])
    text_indices = [
        index for index in np.flatnonzero(np.isnan(measure_values)).tolist() if values[index]
    ]
    numeric_values = measure_values[~np.isnan(measure_values)]
    is_builtin_measure = _MEASURES_BY_HEADING.get(normalize_heading(column)) in Quality._fields
    has_fractions = len(np.unique(numeric_values)) > _MAX_LABEL_COUNT and (numeric_values % 1).any()
    if (
        column in MANIFEST_COLUMNS
        or len(text_indices) >= len(numeric_values)
        or not (is_builtin_measure or has_fractions)
    ):
        return None
    if text_indices:
        _log.warning(
            "Column %s is not numeric for %d samples, which are grouped as unknown,"
            " such as '%s' for %s.",
            column,
            len(text_indices),
            values[text_indices[0]],
            dataset.samples[text_indices[0]].name,
        )
    return measure_values


def _parse_finite_float(cell: str) -> float:
    try:
        value = parse_float(cell)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _get_natural_sort_key(label: str) -> tuple[str, str]:
    """Return a key that sorts the digits in `label` numerically, so that 2 precedes 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold()), label


@jit
def _get_side_groups(pairs: Array, sides: Array) -> Array:
    group_indices = np.empty(len(pairs), np.int32)
    for index in range(len(pairs)):
        side = sides[pairs[index, 0]]
        group_indices[index] = side if side == sides[pairs[index, 1]] else 2
    return group_indices
