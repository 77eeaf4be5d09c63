"""Validate the arguments of `evaluate`, and resolve each run's name and decision options."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.errors import InvalidInputError, reject_unused_options
from osiriskit.evaluation.runs.precomputed_run import ScoreOptions, get_file_path
from osiriskit.evaluation.runs.score_columns import ScoreColumn


def validate_type(value: object, expected_type: type | UnionType, parameter: str) -> None:
    """Raise if `value`, the argument of `parameter`, is not an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        type_names = " or ".join(cls.__name__ for cls in get_args(expected_type | None)[:-1])
        raise InvalidInputError(f"`{parameter}` must be {type_names}, got {value!r:.40}")


def to_list(value: object, item_type: type | UnionType, parameter: str) -> list[Any]:
    """Return the items of `value`, which is None, one `item_type` or an iterable of them."""
    items = [] if value is None else [value]
    if isinstance(value, Iterable) and not isinstance(value, item_type):
        items = list(value)
    for item in items:
        validate_type(item, item_type, parameter)
    return items


def to_named_sources(sources: object, default_name: str) -> dict[str, object]:
    """Return `sources` by run name: `default_name` for one, or each listed file's path."""
    if sources is None or isinstance(sources, Mapping):
        return dict(sources or {})
    if isinstance(sources, list) and sources and all(map(get_file_path, sources)):
        validate_run_names(run_names := [Path(path).as_posix() for path in sources])
        return dict(zip(run_names, sources, strict=True))
    return {default_name: sources}


def pair_unlabeled_scores(
    genuine: object, impostor: object, default_name: str
) -> dict[str, tuple[object, object]]:
    """Return the pair of `genuine` and `impostor` sources of each run, by run name."""
    genuine_sources, impostor_sources = (
        to_named_sources(genuine, default_name),
        to_named_sources(impostor, default_name),
    )
    if unpaired_names := sorted(genuine_sources.keys() ^ impostor_sources.keys()):
        raise InvalidInputError(
            f"run '{unpaired_names[0]}' needs both `genuine` and `impostor` scores,"
            " got only one of them"
        )
    return {name: (scores, impostor_sources[name]) for name, scores in genuine_sources.items()}


def assign_score_columns(
    score_column: ScoreColumn | Mapping[str, ScoreColumn] | None,
    scores: Mapping[str, object],
    unlabeled_scores: Mapping[str, tuple[object, object]],
) -> dict[str, ScoreColumn]:
    """Return `score_column` by run name. It applies only to the runs that are read from files."""
    file_runs = [
        *(name for name, source in scores.items() if get_file_path(source)),
        *(name for name, pair in unlabeled_scores.items() if any(map(get_file_path, pair))),
    ]
    if not file_runs:
        reject_unused_options("without a score file", score_column=score_column)
    if score_column is None:
        return {}
    if not isinstance(score_column, Mapping):
        score_column = dict.fromkeys(file_runs, score_column)
    _validate_known_runs(score_column, file_runs, "score_column")
    for column in score_column.values():
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise InvalidInputError(
                f"`score_column` must be a heading or a 1-based column index, got {column!r:.40}"
            )
    return dict(score_column)


def validate_run_names(names: Sequence[str]) -> None:
    """Raise if any of `names` is blank, not a string, or a duplicate."""
    for name, count in Counter(names).items():
        if not (isinstance(name, str) and name.strip()):
            raise InvalidInputError(f"run name must be a non-blank string, got {name!r}")
        if count > 1:
            raise InvalidInputError(f"duplicate run name '{name}'; run names must be unique")


def resolve_decision_options(
    pipeline_names: Sequence[str],
    precomputed_names: Sequence[str],
    similarity: bool,
    similarity_run: str | Iterable[str] | None,
    threshold: float | Mapping[str, float] | None,
    fmr: float | None,
    score_columns: Mapping[str, ScoreColumn],
) -> tuple[dict[str, ThresholdPolicy], dict[str, ScoreOptions]]:
    """Return the policy of each of `pipeline_names`, and the options of each of
    `precomputed_names`.
    """
    validate_run_names(names := [*pipeline_names, *precomputed_names])
    if not precomputed_names:
        reject_unused_options(
            "without `scores`", similarity=similarity, similarity_run=similarity_run
        )
    if similarity:
        reject_unused_options("if `similarity` is set", similarity_run=similarity_run)
    similarity_names = (
        list(precomputed_names) if similarity else to_list(similarity_run, str, "similarity_run")
    )
    _validate_known_runs(similarity_names, precomputed_names, "similarity_run")
    if isinstance(threshold, Mapping):
        _validate_known_runs(threshold, names, "threshold")
    elif threshold is not None and 0 < len(set(similarity_names)) < len(names):
        raise InvalidInputError(
            "`threshold` must be set by run name if runs mix distances and"
            f" similarities, got {threshold!r}"
        )
    else:
        threshold = {} if threshold is None else dict.fromkeys(names, threshold)
    for value in threshold.values():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise InvalidInputError(f"`threshold` must be a finite number, got {value!r}")
    if len(threshold) == len(names):
        reject_unused_options("if every run has a `threshold`", fmr=fmr)
    default_policy = ThresholdPolicy(fmr=fmr)
    policies = {
        name: ThresholdPolicy(float(threshold[name])) if name in threshold else default_policy
        for name in pipeline_names
    }
    score_options = {
        name: ScoreOptions(
            name,
            name in similarity_names,
            float(threshold[name]) if name in threshold else None,
            None if name in threshold else fmr,
            "`similarity`"
            if similarity or len(precomputed_names) == 1
            else f"`similarity_run` {name}",
            score_columns.get(name),
        )
        for name in precomputed_names
    }
    return policies, score_options


def _validate_known_runs(names: Iterable[str], run_names: Sequence[str], parameter: str) -> None:
    for name in names:
        if name not in run_names:
            raise InvalidInputError(
                f"`{parameter}` must name one of the runs {', '.join(run_names)}, got '{name}'"
            )
