"""Expand any mix of image, directory and manifest paths into samples."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from osiriskit.datasets.dataset import Dataset
from osiriskit.datasets.directories import find_inputs, is_single_sample
from osiriskit.datasets.manifests import MANIFEST_FILE_NAME, read_manifest
from osiriskit.datasets.output_names import assign_relative_names
from osiriskit.datasets.samples import Sample
from osiriskit.datasets.subject_names import normalize_subject_name
from osiriskit.encoding import template
from osiriskit.errors import InvalidInputError, IrisError, reject_unused_options
from osiriskit.io import osiris_files
from osiriskit.io.files import has_signature
from osiriskit.io.sides import parse_side

_log = logging.getLogger(__name__)
_TABLE_SUFFIXES = ".csv", ".tsv", ".txt"


def collect_samples(paths: Iterable[Path], *, videos: bool = False) -> list[Sample]:
    """Return one sample per file in `paths`, named relative to its directory or manifest.

    Only a manifest supplies labels. With `videos`, a directory's videos are included.
    """
    samples: list[Sample] = []
    for path in paths:
        if path.is_dir():
            samples += [
                Sample(file, file.relative_to(path).as_posix(), "")
                for file in find_inputs(path, videos=videos)
            ]
        elif _is_manifest(path):
            samples += assign_relative_names(
                read_manifest(path, require_subject=False), path.parent
            )
        else:
            samples.append(Sample(path, path.name, ""))
    return deduplicate_samples(samples)


def apply_directory_labels(samples: list[Sample], directory: Path) -> list[Sample]:
    """Return `samples` with the labels of the manifest in `directory`, if there is one."""
    if not (directory / MANIFEST_FILE_NAME).is_file():
        return samples
    try:
        manifest_samples = read_manifest(directory / MANIFEST_FILE_NAME, require_subject=False)
    except IrisError as error:
        _log.warning("The manifest's labels are ignored: %s", error)
        return samples
    samples_by_path = {os.path.abspath(row.path): row for row in manifest_samples}
    return [
        samples_by_path.get(os.path.abspath(sample.path), sample)._replace(
            path=sample.path, name=sample.name
        )
        for sample in samples
    ]


def deduplicate_samples(samples: Iterable[Sample]) -> list[Sample]:
    """Return the first of `samples` for each file."""
    samples_by_path: dict[str, Sample] = {}
    for sample in samples:
        samples_by_path.setdefault(os.path.abspath(sample.path), sample)
    return list(samples_by_path.values())


def _is_manifest(path: Path) -> bool:
    is_table = path.suffix.lower() in _TABLE_SUFFIXES and not osiris_files.get_file_kind(path)
    return is_table and not path.is_dir() and not has_signature(path, template.TEMPLATE_MAGIC)


def load_labeled_samples(
    paths: Sequence[Path], subject: str | None, eye: str, pattern: str | None, videos: bool = False
) -> list[Sample]:
    """Load `paths` as datasets or, if `subject` is given, as files of that subject.

    With `videos`, a directory's videos are included.
    """
    if subject is not None:
        reject_unused_options("when `subject` is given", pattern=pattern)
        return _assign_subject(
            collect_samples(paths, videos=videos), normalize_subject_name(subject), parse_side(eye)
        )
    for path in filter(is_single_sample, paths):
        raise InvalidInputError(
            "the file has no subject; pass `subject`, or a manifest or directory", path
        )
    reject_unused_options("without `subject`", eye=eye or None)
    return [s for path in paths for s in Dataset.load(path, pattern, videos=videos).samples]


def _assign_subject(samples: Sequence[Sample], subject: str, eye: str) -> list[Sample]:
    """Return `samples` labeled with `subject` and `eye`.

    Raise if their manifest has several subjects, or a side other than `eye`.
    """
    subjects = list(dict.fromkeys(sample.subject for sample in samples if sample.subject))
    if len(subjects) > 1:
        raise InvalidInputError(
            f"`subject` {subject} would store subjects {subjects[0]} and {subjects[1]}"
            " as one person"
        )
    for sample in samples:
        if eye and sample.eye not in ("", eye):
            raise InvalidInputError(
                f"`eye` {eye} contradicts its manifest's side {sample.eye}", sample.path
            )
    return [sample._replace(subject=subject, eye=eye or sample.eye) for sample in samples]


def validate_pair_subjects(samples: Sequence[Sample]) -> None:
    """Raise if a consecutive pair of `samples`, searched as one person, has two subjects."""
    for sample, partner in zip(samples[::2], samples[1::2], strict=False):
        if sample.subject and partner.subject and sample.subject != partner.subject:
            raise InvalidInputError(
                f"{sample.path} and {partner.path} would be searched as one person, but are of"
                f" subjects {sample.subject} and {partner.subject};"
                " list each person's eyes together"
            )
