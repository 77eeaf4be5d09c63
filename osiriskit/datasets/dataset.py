"""The `Dataset` class: labeled samples from a manifest, a directory or tuples."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import naming_conventions
from osiriskit.datasets.directories import find_inputs, is_single_sample
from osiriskit.datasets.manifests import (
    MANIFEST_COLUMNS,
    MANIFEST_FILE_NAME,
    TEMPLATE_MANIFEST_FILE_NAME,
    read_manifest,
)
from osiriskit.datasets.pairs import PairList
from osiriskit.datasets.samples import Sample, SampleTuple, parse_sample_tuples
from osiriskit.errors import InvalidInputError, error_context, format_count, reject_unused_options
from osiriskit.io import osiris_files
from osiriskit.io.files import FilePath, has_signature
from osiriskit.io.records import iso_19794
from osiriskit.io.text.tables import format_csv_table
from osiriskit.sources.loading import load_record_images
from osiriskit.sources.types import Source


@dataclass(frozen=True, eq=False)
class Dataset:
    """A set of samples, each labeled with its subject and side. Use `load` to read one.

    Attributes
    ----------
    samples : sequence of Sample
    layout : str
        A description of the source of the labels.
    file : Path or None
        The manifest that it was read from.
    folder : Path or None
        The directory whose file names gave the labels, if there is no manifest.

    Examples
    --------
    >>> Dataset.load([("a.png", "Ann", "left"), ("b.png", "Ann", "right")]).describe()
    '1 subject, 2 eyes, 2 images (1 left, 1 right), from a list.'
    """

    samples: Sequence[Sample] = field(repr=False)
    layout: str = "a manifest"
    file: Path | None = None
    folder: Path | None = None

    def __len__(self) -> int:
        return len(self.samples)

    @classmethod
    def load(
        cls,
        source: FilePath | Dataset | Iterable[SampleTuple],
        pattern: str | None = None,
        *,
        videos: bool = False,
    ) -> Dataset:
        """Read a dataset's labels. No image is decoded.

        Parameters
        ----------
        source : path or iterable of (source, subject, eye)
            A manifest, a directory that contains one, or a directory with a known naming
            convention. A tuple may end in a dict of other columns.
        pattern : str, optional
            Path pattern that extracts the labels from file names, such as `{subject}/{eye}_*`.
        videos : bool
            Include a directory's videos as samples.

        Returns
        -------
        Dataset
        """
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            return cls._from_directory(Path(source), pattern, videos)._expand_iso_records()
        if isinstance(source, str | os.PathLike):
            _reject_non_manifest(Path(source))
            dataset = cls(read_manifest(Path(source)), file=Path(source))._expand_iso_records()
        elif isinstance(source, Dataset):
            dataset = source
        else:
            dataset = cls(parse_sample_tuples(source), "a list")._expand_iso_records()
        reject_unused_options("unless the dataset is a directory", pattern=pattern)
        return dataset

    def _expand_iso_records(self) -> Self:
        """Replace each ISO record that is listed without a side by one sample per eye in it."""
        samples = []
        for sample in self.samples:
            eye_groups = iso_19794.group_images_by_eye(
                [] if sample.eye else load_record_images(sample.source)
            )
            if len(eye_groups) > 1 and all(side for side, _ in eye_groups):
                samples += [sample.one_eye(side) for side, _ in sorted(eye_groups)]
            else:
                samples.append(
                    sample._replace(eye=eye_groups[0][0]) if len(eye_groups) == 1 else sample
                )
        return replace(self, samples=samples)

    @classmethod
    def _from_directory(cls, directory: Path, pattern: str | None, videos: bool) -> Self:
        for name in () if pattern else (MANIFEST_FILE_NAME, TEMPLATE_MANIFEST_FILE_NAME):
            if (directory / name).is_file():
                return cls(read_manifest(directory / name), name, directory / name)
        paths = find_inputs(directory, videos=videos)
        names = [file.relative_to(directory).as_posix() for file in paths]
        with error_context(directory):
            layout, labels = naming_conventions.infer_labels(
                list(map(osiris_files.strip_kind_suffix, names)), pattern
            )
        return cls(
            [Sample(paths[i], names[i], *label) for i, label in labels.items()],
            layout,
            folder=directory,
        )

    def manifest(self, folder: Path) -> str:
        """Return the CSV text of a manifest that is to be saved in the directory `folder`."""
        folder = folder.resolve()
        # Resolve symlinks so that `..` is interpreted correctly; once per parent, for speed.
        resolved_parents = {
            parent: parent.resolve() for parent in {s.path.parent for s in self.samples}
        }
        column_count = 4 if any(sample.split for sample in self.samples) else 3
        rows = (
            (
                _format_manifest_path(resolved_parents[s.path.parent] / s.path.name, folder),
                *(s.subject, s.eye, s.split)[: column_count - 1],
                *map(dict(s.columns).get, self.other_columns),
            )
            for s in self.samples
        )
        return format_csv_table([*list(MANIFEST_COLUMNS)[:column_count], *self.other_columns], rows)

    def select(self, indices: Iterable[int]) -> Self:
        """Return a dataset with only the samples at `indices`."""
        return replace(self, samples=[self.samples[index] for index in indices])

    def numbers_of(self, listing: PairList) -> Array:
        """Return the sample index of each name in `listing`, or -1 if no sample matches."""
        sample_indices = []
        for name, path in zip(listing.names, listing.paths, strict=True):
            if len(matches := self.named(name, path)) > 1:
                raise InvalidInputError(f"the name {name} matches several files of the dataset")
            sample_indices.append(min(matches, default=-1))
        return np.array(sample_indices, np.int32)

    def named(self, name: str, path: Path) -> set[int]:
        """Return the indices of the samples that match `name`, which resolves to `path`."""
        keys = _get_lookup_keys(path, name.replace("\\", "/"))
        indices = next(filter(None, map(self._indices_by_key.get, keys)), set())
        if len(indices) > 1 and (parent_names := Path(name.replace("\\", "/")).parent.parts):
            # Base names can repeat in each subject's directory, so compare the parents too.
            return {
                index
                for index in indices
                if _has_matching_parents(parent_names, self.samples[index].name)
            }
        return indices

    @cached_property
    def _indices_by_key(self) -> dict[str, set[int]]:
        indices_by_key: dict[str, set[int]] = defaultdict(set)
        for index, sample in enumerate(self.samples):
            for key in _get_lookup_keys(sample.path, sample.name):
                indices_by_key[key].add(index)
        return indices_by_key

    @cached_property
    def other_columns(self) -> list[str]:
        """The manifest's headings other than path, subject, eye and split."""
        return list(dict.fromkeys(name for sample in self.samples for name, _ in sample.columns))

    @property
    def sources(self) -> list[Source]:
        """Each sample's `source`, which a `Pipeline` accepts."""
        return [sample.source for sample in self.samples]

    @property
    def paths(self) -> list[Path]:
        """Each sample's file path."""
        return [sample.path for sample in self.samples]

    @cached_property
    def subjects(self) -> Array:
        """For each sample, an integer that is equal for samples of one subject."""
        return _encode_labels(sample.subject for sample in self.samples)

    @cached_property
    def eyes(self) -> Array:
        """For each sample, an integer that is equal for samples of one eye."""
        return _encode_labels((sample.subject, sample.eye) for sample in self.samples)

    @cached_property
    def sides(self) -> Array:
        """For each sample, 0 for left, 1 for right or 2 for unknown."""
        return np.array([("L", "R", "").index(sample.eye) for sample in self.samples], np.int64)

    def describe(self) -> str:
        """Return a sentence with the subject, eye and image counts."""
        left_count, right_count, unsided_count = np.bincount(self.sides, minlength=3)
        counts = self.subjects.max() + 1, self.eyes.max() + 1, len(self)
        count_text = ", ".join(map(format_count, counts, ("subject", "eye", "image"), strict=True))
        text = f"{count_text} ({left_count:,} left, {right_count:,} right), from {self.layout}."
        if unsided_count:
            text += (
                f" No side is named for {unsided_count:,}:"
                " assuming that each such subject is one eye."
            )
        return text


def _reject_non_manifest(path: Path) -> None:
    """Raise if `path` is a sample or a gallery, which would otherwise fail as invalid text."""
    if is_single_sample(path):
        raise InvalidInputError(
            "is a single sample, but a dataset is a directory or a manifest", path
        )
    if has_signature(path, b"SQLite format"):
        raise InvalidInputError("is a gallery, not a dataset; export its templates first", path)


def _get_lookup_keys(path: Path, name: str) -> list[str]:
    """Return the lookup keys of a file, most specific first.

    A template or an OSIRIS code shares the suffix-free keys of its image.
    """
    name = os.path.normpath(name)
    variants = name, osiris_files.strip_kind_suffix(name)  # a suffix-free name may contain a dot
    return [
        f"path {os.path.abspath(path)}",
        *(f"name {variant}" for variant in variants),
        *(f"base {os.path.basename(variant)}" for variant in variants),
    ]


def _has_matching_parents(parent_names: Sequence[str], name: str) -> bool:
    """Return whether `parent_names` and the parent directories of `name` have the same ending."""
    return all(
        a == b for a, b in zip(parent_names[::-1], Path(name).parent.parts[::-1], strict=False)
    )


def _encode_labels(labels: Iterable[object]) -> Array:
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels], np.int64)


def _format_manifest_path(path: Path, directory: Path) -> str:
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()
