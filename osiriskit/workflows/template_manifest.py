"""Maintain templates.csv, which labels a directory of templates so that it is a dataset."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

lazy from filelock import FileLock

from osiriskit.datasets import Dataset, Sample
from osiriskit.datasets.manifests import (
    TEMPLATE_MANIFEST_FILE_NAME,
    read_manifest,
)
from osiriskit.errors import IrisError, error_context
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.outputs.manifest import OUTPUT_MANIFEST_FILE_NAME, ManifestEntry, OutputManifest

# The entries under this key list the templates of each input. No file can have this name.
_TEMPLATE_LISTS_KEY = "/labels"


def update_template_manifest(
    templates_by_input: Mapping[Path, Sequence[Sample]], manifest: OutputManifest
) -> None:
    """Write the labeled templates of each input manifest to templates.csv.

    A template that an input no longer lists is removed from it, unless another input lists it.
    """
    path = manifest.directory / TEMPLATE_MANIFEST_FILE_NAME
    # Concurrent runs may share the directory.
    with error_context(path), FileLock(manifest.directory / f"{OUTPUT_MANIFEST_FILE_NAME}.lock"):
        manifest.read_new_entries()
        entries = manifest.get_entries(_TEMPLATE_LISTS_KEY)
        names_by_input = {entry.source_id: entry.metadata for entry in entries}
        previous_names = {name for entry in entries for name in entry.metadata}
        for input_path, samples in templates_by_input.items():
            input_id = compute_short_digest(os.fsencode(input_path.resolve()))
            names = tuple(sample.name for sample in samples)
            if names_by_input.get(input_id) != names:
                manifest.append_entry(
                    _TEMPLATE_LISTS_KEY, ManifestEntry("", input_id, metadata=names)
                )
            names_by_input[input_id] = names
        removed_names = previous_names.difference(*names_by_input.values())
        retained_samples = []
        if manifest.get_current_entries(TEMPLATE_MANIFEST_FILE_NAME):
            with suppress(IrisError):
                retained_samples = [
                    sample for sample in read_manifest(path) if sample.name not in removed_names
                ]
        samples_by_name = {
            sample.name: sample for sample in chain(retained_samples, *templates_by_input.values())
        }
        if samples_by_name or removed_names:
            text = Dataset(list(samples_by_name.values())).manifest(manifest.directory)
            manifest.write_file(TEMPLATE_MANIFEST_FILE_NAME, text.encode(errors="surrogateescape"))
