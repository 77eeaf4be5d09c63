"""Read a dataset's columns, and select samples by column value."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets.dataset import Dataset
from osiriskit.datasets.manifests import MANIFEST_COLUMNS
from osiriskit.errors import InvalidInputError
from osiriskit.io import sides
from osiriskit.io.text.tables import normalize_heading

Selection = str | Iterable[str] | Mapping[str, object]
"""A `COLUMN=VALUE` string, an iterable of them, or a mapping from column to value or values."""
_MAX_LISTED_VALUE_COUNT = 8


def get_column_names(dataset: Dataset) -> list[str]:
    """Return the names of the columns that have a value for any sample of `dataset`."""
    split = ["split"] * any(sample.split for sample in dataset.samples)
    return ["path", "subject", "eye", *split, *dataset.other_columns]


def find_column(dataset: Dataset, name: str) -> str | None:
    """Return the column of `dataset` that `name` or its synonym refers to, or None."""
    columns, key = get_column_names(dataset), normalize_heading(name)
    matches = [column for column in columns if normalize_heading(column) == key] or [
        column for column in columns if key in MANIFEST_COLUMNS.get(column, ())
    ]
    return name if name in columns else next(iter(matches), None)


def get_column_values(dataset: Dataset, name: str) -> list[str]:
    """Return each sample's value in the column `name`.

    Values that differ only in letter case are replaced by the first spelling.
    """
    if (column := find_column(dataset, name)) is None:
        raise InvalidInputError(
            f"the dataset has no column '{name}'; it has {', '.join(get_column_names(dataset))}"
        )
    if column in MANIFEST_COLUMNS:
        return [getattr(s, "name" if column == "path" else column) for s in dataset.samples]
    spellings_by_key: dict[str, str] = {}
    values = (dict(sample.columns).get(column, "") for sample in dataset.samples)
    return [spellings_by_key.setdefault(_normalize_case(value), value) for value in values]


def parse_conditions(selection: Selection) -> dict[str, list[str]]:
    """Return the accepted values of each column in `selection`."""
    conditions = defaultdict[str, list[str]](list)
    if isinstance(selection, Mapping):
        for column, values in selection.items():
            conditions[column] += map(
                str, values if isinstance(values, list | tuple | set) else [values]
            )
    else:
        for text in [selection] if isinstance(selection, str) else selection:
            column, separator, value = text.partition("=")
            if not (separator and column.strip()):
                raise InvalidInputError(f"expected COLUMN=VALUE, such as session=1, got '{text}'")
            conditions[column.strip()].append(value.strip())
    return dict(conditions)


def compute_selection_mask(dataset: Dataset, conditions: Mapping[str, Iterable[str]]) -> Array:
    """Return a mask of the samples that match one pattern in every column of `conditions`.

    Patterns may contain wildcards.
    """
    selection_mask = np.ones(len(dataset), bool)
    for name, patterns in conditions.items():
        values, column = get_column_values(dataset, name), find_column(dataset, name)
        distinct_values, selected_values = list(dict.fromkeys(values)), set()
        for pattern in map(sides.parse_side, patterns) if column == "eye" else patterns:
            if not (matches := _filter_matching_values(distinct_values, pattern)):
                listed_values = ", ".join(distinct_values[:_MAX_LISTED_VALUE_COUNT]) + ", ..." * (
                    len(distinct_values) > _MAX_LISTED_VALUE_COUNT
                )
                raise InvalidInputError(
                    f"no sample has {name}={pattern}; that column holds {listed_values}"
                )
            selected_values.update(matches)
        selection_mask &= [value in selected_values for value in values]
    return selection_mask


def _filter_matching_values(values: list[str], pattern: str) -> list[str]:
    """Return the value that equals `pattern`, or else all `values` that match it as a glob."""
    if pattern in values:
        return [pattern]
    return [v for v in values if fnmatchcase(_normalize_case(v), _normalize_case(pattern))]


def _normalize_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
