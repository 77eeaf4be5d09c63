"""Assign the relative names under which the outputs of samples are written."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from osiriskit.datasets.samples import Sample
from osiriskit.errors import InvalidInputError
from osiriskit.io import osiris_files
from osiriskit.io.files import normalize_path_key


def assign_output_stems(samples: Sequence[Sample]) -> list[str]:
    """Return a unique relative name without a suffix for each of `samples`.

    Colliding names are extended by their parent directories, and then by their suffixes.
    """
    stems = [osiris_files.strip_kind_suffix(sample.name) for sample in samples]
    for transform_name in (osiris_files.strip_kind_suffix, str):
        counts = Counter(map(normalize_path_key, stems))
        colliding_indices = [
            index for index, stem in enumerate(stems) if counts[normalize_path_key(stem)] > 1
        ]
        for index, name in zip(
            colliding_indices,
            _to_relative_names([samples[index].path for index in colliding_indices]),
            strict=True,
        ):
            stems[index] = transform_name(max(name, samples[index].name, key=len))
    validate_unique_stems(samples, stems, "rename one")
    return stems


def validate_unique_stems(samples: Sequence[Sample], stems: Sequence[str], remedy: str) -> None:
    """Raise if two of `samples` have equivalent `stems`. The message ends with `remedy`."""
    samples_by_stem: dict[str, Sample] = {}
    for sample, stem in zip(samples, stems, strict=True):
        if (existing := samples_by_stem.setdefault(normalize_path_key(stem), sample)) is not sample:
            raise InvalidInputError(
                f"its output name {stem} collides with that of {existing.path}; {remedy}",
                sample.path,
            )


def assign_relative_names(samples: list[Sample], directory: Path) -> list[Sample]:
    """Return `samples` with names that cannot escape an output directory."""
    names = _to_relative_names([sample.path for sample in samples], directory)
    return [sample._replace(name=name) for sample, name in zip(samples, names, strict=True)]


def _to_relative_names(paths: Sequence[Path], preferred_base: Path | None = None) -> list[str]:
    """Return `paths` relative to their common ancestor, or to `preferred_base` if it is above."""
    if not (absolute_paths := [os.path.abspath(path) for path in paths]):
        return []
    base_directory = os.path.commonpath([os.path.dirname(path) for path in absolute_paths])
    if preferred_base and Path(base_directory).is_relative_to(os.path.abspath(preferred_base)):
        base_directory = os.path.abspath(preferred_base)
    return [
        path[len(base_directory) :].lstrip(os.sep).replace(os.sep, "/") for path in absolute_paths
    ]
