"""Encode a dataset with several pipelines, and execute their shared stages once."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, IrisError, call_catching_errors, make_batch_error
from osiriskit.evaluation.protocols.groups import GroupingSpec
from osiriskit.evaluation.protocols.pair_selection import EvaluationProtocol
from osiriskit.evaluation.runs.accumulator import EvaluationConfig
from osiriskit.geometry import Segmentation
from osiriskit.matching.matcher import TemplateOrError
from osiriskit.normalization.strip import Strip
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.quality.measures import Quality, measure_quality
from osiriskit.segmentation import NetworkSegmenter
from osiriskit.sources.loading import get_source_name, map_sources, read_source_scheme
from osiriskit.sources.types import EyeImage, LoadedSource, Source


class ResolvedPipeline(NamedTuple):
    """A pipeline, with the profile that it resolved for the dataset."""

    pipeline: Pipeline
    profile: Profile

    @property
    def segmentation_cache_key(self) -> object:
        """A key that is equal for pipelines that produce the same image and segmentation."""
        segmenter = self.pipeline.segmenter
        return (
            segmenter.network.digest if isinstance(segmenter, NetworkSegmenter) else id(segmenter),
            self.profile.follows_osiris,
        )

    @property
    def strip_cache_key(self) -> object:
        return self.segmentation_cache_key, self.profile.scheme.normalizer, self.profile.strip_shape


def _encode_with_pipelines(
    pipelines: Sequence[ResolvedPipeline],
    sources: Sequence[Source],
    workers: Workers,
    quality_pipeline: ResolvedPipeline | None,
) -> tuple[dict[ResolvedPipeline, Sequence[TemplateOrError]], Array]:
    """Return the templates or errors of `sources` for each of `pipelines`, and their quality.

    The quality array has a row for each source and a column for each field of `Quality`. It is
    measured on the segmentation of `quality_pipeline`, and is NaN where there is none.
    """
    # Contour files are loaded with the image, so each contour directory needs a separate pass.
    passes: dict[str | None, list[ResolvedPipeline]] = {}
    for resolved in dict.fromkeys(
        [*pipelines, quality_pipeline] if quality_pipeline else pipelines
    ):
        contours = resolved.pipeline.contours
        passes.setdefault(None if contours is None else os.fspath(contours), []).append(resolved)
    columns: dict[ResolvedPipeline, Sequence[TemplateOrError]] = {}
    quality = np.full((len(sources), len(Quality._fields)), np.nan)
    for contours, members in passes.items():
        group = [resolved for resolved in members if resolved in pipelines]
        encode_source = partial(
            _encode_source, group, quality_pipeline if quality_pipeline in members else None
        )
        results = track_progress(
            map_sources(encode_source, sources, workers, contours), len(sources), "Encoding"
        )
        rows = []
        for index, (source, result) in enumerate(zip(sources, results, strict=True)):
            row, measures = (
                ([result] * len(group), None) if isinstance(result, IrisError) else result
            )
            if measures:
                quality[index] = measures
            rows.append(row)
            for error in _select_errors(row):
                error.path = error.path or get_source_name(source) or f"sample {index + 1}"
        columns |= zip(group, zip(*rows, strict=True), strict=True)
    for column in columns.values():
        if len(errors := _select_errors(column)) == len(column):
            raise make_batch_error(errors)
    return columns, quality


def _select_errors(results: Sequence[TemplateOrError]) -> list[IrisError]:
    return [result for result in results if isinstance(result, IrisError)]


def _encode_source(
    pipelines: Sequence[ResolvedPipeline],
    quality_pipeline: ResolvedPipeline | None,
    source: LoadedSource,
) -> tuple[Sequence[TemplateOrError], Quality | None]:
    """Return the template or error of `source` for each of `pipelines`, and its quality."""
    segmentations: dict[object, tuple[Array, Segmentation] | IrisError] = {}
    strips: dict[object, Strip | IrisError] = {}

    def get_segmentation(resolved: ResolvedPipeline) -> tuple[Array, Segmentation] | IrisError:
        if (key := resolved.segmentation_cache_key) not in segmentations:
            segmentations[key] = call_catching_errors(
                resolved.pipeline.segment, source, resolved.profile
            )
        return segmentations[key]

    def get_strip(resolved: ResolvedPipeline) -> Strip | IrisError:
        if isinstance(segmentation := get_segmentation(resolved), IrisError):
            return segmentation
        if (key := resolved.strip_cache_key) not in strips:
            strips[key] = call_catching_errors(
                resolved.pipeline.unroll, EyeImage(*segmentation), resolved.profile
            )
        return strips[key]

    templates: list[TemplateOrError] = []
    for resolved in pipelines:
        encoder_input = get_strip(resolved) if isinstance(source, EyeImage) else source
        templates.append(
            encoder_input
            if isinstance(encoder_input, IrisError)
            else call_catching_errors(resolved.pipeline.encode, encoder_input, resolved.profile)
        )
    segmentation = get_segmentation(quality_pipeline) if quality_pipeline else None
    return templates, measure_quality(*segmentation) if isinstance(segmentation, tuple) else None


def encode_dataset(
    protocol: EvaluationProtocol,
    pipelines: Sequence[ResolvedPipeline],
    by: Sequence[str],
    skip_failures: bool,
    workers: Workers,
) -> tuple[dict[ResolvedPipeline, Sequence[TemplateOrError]], EvaluationConfig]:
    """Return the samples' templates for each of `pipelines`, and the configuration of all runs.

    The first of `pipelines` also measures the quality that `by` needs.
    """
    grouping_spec = GroupingSpec.from_dataset(protocol.dataset, by)
    quality_pipeline = None
    if missing_measures := grouping_spec.missing_measures:
        if all(map(read_source_scheme, protocol.dataset.sources)):
            raise InvalidInputError(
                f"`by` needs '{missing_measures[0]}', which can be measured only on images, but"
                " `dataset` has none; encode the images from a manifest with `quality`, which"
                " stores it as a column"
            )
        quality_pipeline = (
            pipelines[0] if pipelines else ResolvedPipeline(default := Pipeline(), default.profile)
        )
    templates, quality = _encode_with_pipelines(
        pipelines, protocol.dataset.sources, workers, quality_pipeline
    )
    if missing_measures:
        if np.isnan(quality).all():
            raise InvalidInputError(
                f"`by` needs '{missing_measures[0]}', but no image could be measured"
            )
        grouping_spec = grouping_spec.add_quality_measures(quality)
    return templates, EvaluationConfig(
        protocol,
        protocol.dataset,
        skip_failures,
        grouping_spec.build_groupings(protocol.probe_mask),
        grouping_spec.quality_measures,
    )
