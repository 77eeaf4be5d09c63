"""Read a manifest: a table of paths and their labels."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from osiriskit.datasets import subject_names
from osiriskit.datasets.pairs import resolve_listed_path
from osiriskit.datasets.samples import Sample
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.io import sides
from osiriskit.io.text.tables import Table, open_table
from osiriskit.sources.loading import is_iso_record

_log = logging.getLogger(__name__)

MANIFEST_FILE_NAME = "manifest.csv"
TEMPLATE_MANIFEST_FILE_NAME = "templates.csv"
MANIFEST_COLUMNS = {
    "path": ["path", "filepath", "imagepath", "file", "filename", "image"],
    "subject": ["subject", "subjectid", "person", "personid"],
    "eye": ["eye", "side"],
    "split": ["split"],
}


def read_manifest(path: Path, *, require_subject: bool = True) -> list[Sample]:
    """Return one sample per file in the manifest at `path`.

    A row may omit its subject unless `require_subject`.
    """
    samples: dict[str, Sample] = {}
    with open_table(path) as table:
        required_columns = ["path", "subject"] if require_subject else ["path"]
        standard_columns = table.read_header(MANIFEST_COLUMNS, required_columns)
        custom_columns = _find_custom_columns(table, standard_columns)
        for row in table.iterate_records(standard_columns | custom_columns):
            for column in required_columns:
                if not row[column]:
                    raise table.make_line_error(f"the {column} is empty")
            if row["path"].lower() in MANIFEST_COLUMNS["path"]:
                continue  # a repeated header in concatenated manifests
            try:
                eye, subject = sides.parse_side(row.get("eye")), row.get("subject", "")
                subject = subject and subject_names.normalize_subject_name(subject)
            except IrisError as error:
                raise table.make_line_error(error.reason) from None
            name, split = row["path"].replace("\\", "/"), row.get("split", "").lower()
            columns = tuple((heading, row[heading]) for heading in custom_columns)
            sample = Sample(
                resolve_listed_path(path.parent, name), name, subject, eye, split, None, columns
            )
            existing = samples.setdefault(key := os.path.normpath(sample.path), sample)
            if existing.eye != eye and is_iso_record(sample.path):  # listed once per eye
                existing = samples[key] = existing._replace(eye="")
                sample = sample._replace(eye="")
            if existing[2:5] != sample[2:5]:
                raise table.make_line_error(f"{name} is already listed with other labels")
            if existing.columns != columns:
                _log.warning("%s: %s is listed twice; its first row is used.", path, name)
        if not samples:
            raise InvalidInputError("the manifest lists no files")
    return list(samples.values())


def _find_custom_columns(table: Table, standard_columns: Mapping[str, int]) -> dict[str, int]:
    """Return the index of each non-standard heading. A repeated one gets its column number."""
    custom_columns: dict[str, int] = {}
    for index, heading in enumerate(table.headings):
        if heading and index not in standard_columns.values():
            custom_columns[f"{heading} {index + 1}" if heading in custom_columns else heading] = (
                index
            )
    return custom_columns
