"""Match a list of pairs of files, reading and encoding each file once."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import PairList
from osiriskit.decision.results import SCORES_CSV_HEADER, SCORES_CSV_SIGNATURE, MatchTable
from osiriskit.decision.source_pairs import TemplatesBySide, match_eyes
from osiriskit.encoding.template import TEMPLATE_MAGIC, Template
from osiriskit.errors import IrisError, error_context
from osiriskit.io.files import has_signature
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.matching.pairs import score_pairs
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.sources.loading import get_scheme_priority, read_source_scheme
from osiriskit.sources.types import SourceScheme


def match_pair_list(
    pipeline: Pipeline,
    list_path: Path,
    workers: Workers,
    outputs: OutputWriter,
    *,
    root: Path | None = None,
    eye: str | None = None,
    output_path: Path | None = None,
) -> MatchTable:
    """Return `pipeline.match` of each pair in `list_path`, or `not compared` if it would raise.

    File names are relative to `root`. `eye` selects a side in images that show two eyes. The
    scores are also written to the CSV file `output_path`, if it is given.
    """
    pair_list = PairList.read(list_path, root)
    with error_context(list_path):
        paths = pair_list.find_files()
    pipeline.source_settings.require_images(paths)
    if output_path:
        outputs.inputs.add_paths(pipeline.source_settings.iter_input_files(paths))
        outputs.reserve_path(output_path, signature=SCORES_CSV_SIGNATURE)
    matches = _match_files(pipeline, pair_list, paths, workers, eye)
    if output_path:
        with outputs.open_file(output_path) as file:
            chunks = chain([SCORES_CSV_HEADER], matches.format_csv_rows())
            file.writelines(chunk.encode(errors="surrogateescape") for chunk in chunks)
    return matches


def _match_files(
    pipeline: Pipeline,
    pair_list: PairList,
    paths: Sequence[Path],
    workers: Workers,
    eye: str | None,
) -> MatchTable:
    """Match the pairs of `pair_list`, where `paths[i]` is the file of `pair_list.names[i]`."""
    index_by_path: dict[str, int] = {}
    file_indices = [
        index_by_path.setdefault(os.path.normpath(path), len(index_by_path)) for path in paths
    ]
    unique_paths = list(map(Path, index_by_path))
    file_pairs = np.array(file_indices, np.int32)[pair_list.pairs]
    sources = list(map(_preload_template, unique_paths))
    selected_sources = pipeline.source_settings.select_eye(unique_paths, eye)
    profiles, profile_indices = _resolve_profiles(pipeline, sources, file_pairs)
    tables, table_rows = [], []
    for profile_index in np.flatnonzero(np.bincount(profile_indices)).tolist():
        profile = profiles[profile_index]
        rows = np.flatnonzero(profile_indices == profile_index)
        selection = rows if len(rows) < len(file_pairs) else slice(None)  # a slice avoids a copy
        used_indices = np.flatnonzero(np.bincount(file_pairs[selection].ravel())).tolist()
        templates: dict[int, TemplatesBySide] = {
            index: {"": source}
            for index in used_indices
            if isinstance(source := sources[index], Template)
            and source.scheme.latest == profile.scheme.latest
        }
        pending_sources = {
            index: selected_sources[index] for index in used_indices if index not in templates
        }
        results = pipeline.encode_all_eyes(pending_sources.values(), workers, profile)
        templates.update(
            zip(
                pending_sources,
                track_progress(results, len(pending_sources), "Encoding"),
                strict=True,
            )
        )
        named_templates = [
            (name, templates.get(index, {}))
            for name, index in zip(pair_list.names, file_indices, strict=True)
        ]
        tables.append(
            match_eyes(
                profile,
                pipeline.policy,
                named_templates,
                pair_list.pairs[selection],
                partial(score_pairs, workers=workers),
            )
        )
        table_rows.append(rows)
    return MatchTable.from_parts(tables, np.concatenate(table_rows))


def _preload_template(path: Path) -> Template | Path:
    """Return the template at `path`, or `path` itself if it is not a valid template.

    Templates are small, and their scheme determines how the other image of a pair is encoded.
    """
    with suppress(IrisError):
        if has_signature(path, TEMPLATE_MAGIC):
            return Template.load(path)
    return path


def _resolve_profiles(
    pipeline: Pipeline, sources: Sequence[Template | Path], pairs: Array
) -> tuple[list[Profile], Array]:
    """Return the distinct profiles that `sources` need, and the profile index of each pair."""
    index_by_scheme: dict[SourceScheme, int] = {}
    indexed_profiles: dict[object, tuple[int, Profile]] = {}
    profile_indices, priorities = np.zeros((2, len(sources)), np.int32)
    for index, source in enumerate(sources):
        if (scheme := read_source_scheme(source)) not in index_by_scheme:
            profile = pipeline.profile_for([source])
            index_by_scheme[scheme] = indexed_profiles.setdefault(
                (profile.scheme, profile.known_encoder is None), (len(indexed_profiles), profile)
            )[0]
        profile_indices[index], priorities[index] = (
            index_by_scheme[scheme],
            get_scheme_priority(scheme),
        )
    probes, references = pairs.T
    scheme_sources = np.where(priorities[probes] > priorities[references], probes, references)
    return [profile for _, profile in indexed_profiles.values()], profile_indices[scheme_sources]
