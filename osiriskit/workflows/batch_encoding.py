"""Encode many files into a directory, continuing after failures and resuming an earlier run."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.datasets import Sample
from osiriskit.datasets.inputs import apply_directory_labels, collect_samples, deduplicate_samples
from osiriskit.datasets.manifests import (
    MANIFEST_FILE_NAME,
    TEMPLATE_MANIFEST_FILE_NAME,
)
from osiriskit.errors import InvalidInputError, IrisError, TwoEyesError
from osiriskit.io.files import defer_file_syncs, make_output_directory, normalize_path_key
from osiriskit.io.osiris_files import strip_kind_suffix
from osiriskit.io.outputs.manifest import OutputManifest
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter, reserve_output
from osiriskit.io.records.iso_19794 import group_images_by_eye
from osiriskit.io.text.tables import format_csv_row, format_csv_table, normalize_heading
from osiriskit.pipeline import Pipeline
from osiriskit.quality.measures import Quality
from osiriskit.sources.loading import load_record_images, read_source_scheme
from osiriskit.sources.types import RecordImageReference
from osiriskit.workflows.encoding_tasks import OutputEncoder, TaskPlanner, run_encoding_task
from osiriskit.workflows.template_manifest import update_template_manifest

_QUALITY_COLUMNS = "path", *Quality._fields, "failure"


@dataclass
class EncodingSummary:
    encoded_count: int = 0
    unchanged_count: int = 0
    failures: list[IrisError] = field(default_factory=list)


class _EncodedOutput(NamedTuple):
    name: str
    side: str
    quality_measures: Sequence[object]


@defer_file_syncs()
def encode_files(
    pipeline: Pipeline,
    paths: Sequence[Path],
    output_directory: Path,
    workers: Workers,
    *,
    as_osiris: bool = False,
    quality_path: Path | None = None,
    force: bool = False,
) -> EncodingSummary:
    """Encode the images, directories and manifests in `paths` to `output_directory`.

    Each output is `<relative name>.iris`, or the OSIRIS files if `as_osiris`. Without `force`, a
    file that came from another input or another program is never replaced.
    """
    samples_by_path = {
        path: apply_directory_labels(collect_samples([path]), path) for path in paths
    }
    samples = deduplicate_samples(chain.from_iterable(samples_by_path.values()))
    sample_paths = [sample.path for sample in samples]
    pipeline.source_settings.require_images(sample_paths)
    profile = pipeline.profile_for(
        sample_paths if all(map(read_source_scheme, sample_paths)) else []
    )
    encoder = OutputEncoder(pipeline, profile, as_osiris, bool(quality_path))
    name_groups = encoder.build_output_names(samples)
    labeled_samples = {
        path: group
        for path, group in samples_by_path.items()
        if any(sample.subject for sample in group)
    }
    inputs = InputFiles(
        paths,
        (path / MANIFEST_FILE_NAME for path in paths),
        pipeline.source_settings.iter_input_files(sample_paths),
    )
    writer = OutputWriter("encode", inputs, force=force)
    manifest_names = [TEMPLATE_MANIFEST_FILE_NAME] if labeled_samples else []
    _reserve_paths(writer, output_directory, [*name_groups, manifest_names], quality_path)
    manifest = OutputManifest(output_directory)
    if labeled_samples and not force:
        reserve_output(
            output_directory / TEMPLATE_MANIFEST_FILE_NAME,
            "encode",
            manifest,
            allow_unattributed=True,
        )

    planner, summary = TaskPlanner(encoder, manifest, force), EncodingSummary()
    quality_rows: list[list[object]] = []
    outputs_by_path: dict[str, list[_EncodedOutput]] = defaultdict(list)
    # A second pass encodes each eye of the files that turn out to contain two.
    while samples:
        tasks = map(
            planner.create_task, (sample.source for sample in samples), name_groups, strict=True
        )
        results = workers.executor.map_batched(
            run_encoding_task, tasks, workers.executor.broadcast_value(encoder)
        )
        split_samples: list[tuple[Sample, list[str]]] = []
        for sample, names, result in zip(
            samples, name_groups, track_progress(results, len(samples), "Encoding"), strict=True
        ):
            error = planner.write_outputs(result, names).error
            if isinstance(error, TwoEyesError) and not sample.eye and sample.content is None:
                split_samples += _split_by_eye(sample, names)
            elif error:
                error.path = error.path or str(sample.path)
                summary.failures.append(error)
                quality_rows.append([sample.name, *[None] * len(Quality._fields), error.reason])
            else:
                summary.encoded_count += bool(result.contents)
                summary.unchanged_count += not result.contents
                measures = result.entry.metadata if quality_path else ()
                if quality_path:
                    quality_rows.append([sample.name, *measures, None])
                if labeled_samples:
                    outputs_by_path[os.path.abspath(sample.path)].append(
                        _EncodedOutput(names[-1], sample.eye, measures)
                    )
        samples = [sample for sample, _ in split_samples]
        name_groups = [names for _, names in split_samples]
        _reserve_paths(writer, output_directory, name_groups, quality_path)
    if quality_path:
        writer.write_file(quality_path, format_csv_table(_QUALITY_COLUMNS, quality_rows))
    if labeled_samples:
        update_template_manifest(
            {
                path: list(_iter_template_samples(group, outputs_by_path, output_directory))
                for path, group in labeled_samples.items()
            },
            manifest,
        )
    return summary


def _split_by_eye(sample: Sample, names: list[str]) -> Iterator[tuple[Sample, list[str]]]:
    """Yield a sample and output names for each eye of `sample`, whose file contains several.

    Each of `names` gets `_L` or `_R` after its stem, or the number of an unlabeled record image.
    """
    record_eyes = sorted(group_images_by_eye(load_record_images(sample.path)))
    stem_length = len(strip_kind_suffix(names[-1]))
    for side, (index, *_) in record_eyes if len(record_eyes) > 1 else [("L", [0]), ("R", [0])]:
        numbered_sample = sample._replace(
            name=f"{sample.name}#{index + 1}", content=RecordImageReference(sample.path, index)
        )
        yield (
            sample.one_eye(side) if side else numbered_sample,
            [f"{name[:stem_length]}_{side or index + 1}{name[stem_length:]}" for name in names],
        )


def _reserve_paths(
    writer: OutputWriter, directory: Path, name_groups: list[list[str]], quality_path: Path | None
) -> None:
    """Create `directory`, and raise if an output name or `quality_path` has a conflict."""
    names = list(chain.from_iterable(name_groups))
    if directory.is_dir():
        for name in names:
            writer.inputs.reject_input_as_output(os.path.join(directory, name))
    if quality_path:
        if normalize_path_key(os.path.relpath(quality_path, directory)) in map(
            normalize_path_key, names
        ):
            raise InvalidInputError("is also another output of this run", quality_path)
        writer.reserve_path(quality_path, signature=format_csv_row(_QUALITY_COLUMNS))
    make_output_directory(directory)


def _iter_template_samples(
    samples: Sequence[Sample], outputs_by_path: dict[str, list[_EncodedOutput]], directory: Path
) -> Iterator[Sample]:
    """Yield the templates of the labeled `samples`, with the quality measures as extra columns."""
    for sample in samples:
        headings = {normalize_heading(heading) for heading, _ in sample.columns}
        for output in outputs_by_path[os.path.abspath(sample.path)] if sample.subject else []:
            quality_columns = (
                (heading, str(value))
                for heading, value in zip(Quality._fields, output.quality_measures, strict=False)
                if normalize_heading(heading) not in headings
            )
            yield sample._replace(
                path=directory / output.name,
                name=output.name,
                eye=sample.eye or output.side or _read_record_side(sample.path),
                columns=(*sample.columns, *quality_columns),
            )


def _read_record_side(path: Path) -> str:
    """Return the side label of `path` if it is an ISO record of one eye, and otherwise ""."""
    record_eyes = group_images_by_eye(load_record_images(path))
    return record_eyes[0][0] if len(record_eyes) == 1 else ""
