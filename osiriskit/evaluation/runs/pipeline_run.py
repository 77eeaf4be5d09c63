"""Runs whose scores are computed by encoding and matching a dataset."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.decision.policy import MATCH, ThresholdPolicy, decide_pairs
from osiriskit.decision.results import SCORES_CSV_HEADER, MatchTable
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, collect_distinct_errors
from osiriskit.evaluation.metrics.bootstrap import Metrics
from osiriskit.evaluation.metrics.label_audit import audit_labels
from osiriskit.evaluation.metrics.score_bins import BinnedScores, get_unit_bins, to_unit_bin_indices
from osiriskit.evaluation.protocols.pair_selection import make_all_pairs
from osiriskit.evaluation.runs.accumulator import EvaluationConfig, MetricsAccumulator
from osiriskit.evaluation.runs.arguments import to_list
from osiriskit.evaluation.runs.encoding import ResolvedPipeline
from osiriskit.evaluation.runs.run import Run
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import FilePath
from osiriskit.matching.matcher import GuardedScorer, Scorer, TemplateOrError
from osiriskit.matching.scores import Scores
from osiriskit.normalization.strip import Strip
from osiriskit.pipeline import Pipeline
from osiriskit.plotting.overlays import draw_overlay
from osiriskit.profile import Profile
from osiriskit.profiles.serialization import RULE_SCHEMA
from osiriskit.segmentation import NetworkSegmenter
from osiriskit.sources.loading import get_source_name, load_source
from osiriskit.sources.types import Source

_log = logging.getLogger(__name__)
_PIPELINE_TYPES = Pipeline | Profile | str | os.PathLike  # type: ignore[type-arg]
PipelineSpec = Pipeline | Profile | FilePath
RunSpec = PipelineSpec | tuple[PipelineSpec, PipelineSpec]
"""The pipelines of a run: one, or one for the probes and one for the references."""


def resolve_run_pipelines(
    specs: PipelineSpec | Sequence[PipelineSpec] | Mapping[str, RunSpec] | None,
    sources: Sequence[Source],
) -> dict[str, tuple[ResolvedPipeline, ResolvedPipeline]]:
    """Return the probe pipeline and the reference pipeline of each run of `specs`, by run name."""
    named_specs: Iterable[tuple[str, RunSpec]] = (
        specs.items()
        if isinstance(specs, Mapping)
        else [
            ("" if isinstance(spec, Pipeline | Profile) else get_source_name(spec), spec)
            for spec in to_list(Pipeline() if specs is None else specs, _PIPELINE_TYPES, "pipeline")
        ]
    )
    runs = {}
    for name, run_spec in named_specs:
        pipelines = [
            _resolve_pipeline(spec, sources)
            for spec in to_list(run_spec, _PIPELINE_TYPES, "pipeline")
        ]
        if len(pipelines) not in (1, 2):
            raise InvalidInputError(f"run {name!r} needs 1 or 2 pipelines, got {len(pipelines)}")
        if (name := name or pipelines[0].profile.name) in runs:
            raise InvalidInputError(
                f"duplicate run name '{name}'; pass `pipeline` as a dict with unique keys"
            )
        runs[name] = pipelines[0], pipelines[-1]
    if not runs:
        raise InvalidInputError(f"`pipeline` must not be empty, got {specs!r:.40}")
    return runs


def _resolve_pipeline(spec: PipelineSpec, sources: Sequence[Source]) -> ResolvedPipeline:
    pipeline = spec if isinstance(spec, Pipeline) else Pipeline(spec)
    pipeline.source_settings.require_images(sources)
    return ResolvedPipeline(pipeline, pipeline.profile_for(sources))


@dataclass(frozen=True, eq=False)
class PipelineRun:
    """One run's samples, encoded as probes and as references, and its decision threshold."""

    name: str
    resolved_pipeline: ResolvedPipeline
    policy: ThresholdPolicy
    threshold: float | None
    probes: Sequence[TemplateOrError]
    references: Sequence[TemplateOrError]
    workers: Workers

    def compute_run(self, config: EvaluationConfig, file: BinaryIO | None) -> Run:
        """Return the metrics, label audit and calibration. Write the scores to `file`, if any."""
        profile, scorer = self.resolved_pipeline.profile, self._create_scorer()
        run, accumulator = self._accumulate_metrics(config, scorer, file)
        # The impostor distribution of an embedding has too long a tail for its thresholds to detect
        # label errors, so no pair is excluded.
        is_binary_code, curve = bool(profile.scheme.layout), accumulator.build_curve()
        audit = audit_labels(
            accumulator.neighbors,
            curve,
            partial(_compute_audit_distances, scorer),
            profile.calibration if is_binary_code else None,
            [
                compute_short_digest(template.planes.tobytes())
                if isinstance(template, Template)
                else None
                for template in self.probes
            ],
        )
        audited_curve = (
            curve.exclude_impostors(audit.suspect_pair_distances) if is_binary_code else curve
        )
        is_compared = accumulator.neighbors.is_paired & ~accumulator.neighbors.has_only_failures
        subject_count = len(np.unique(config.dataset.subjects[is_compared]))
        if not (calibration := audited_curve.compute_calibration(subject_count)):
            _log.info("Too few impostor pairs to measure thresholds.")
        return replace(
            run,
            audit=audit,
            failures=collect_distinct_errors([*self.probes, *self.references]),
            audited_curve=audited_curve,
            profile=profile.with_calibration(calibration) if calibration else None,
            render_sample=partial(_render_sample, self.resolved_pipeline),
        )

    def compute_metrics(self, config: EvaluationConfig) -> Run:
        """Return the run's metrics, without the label audit or the calibration."""
        return self._accumulate_metrics(config, self._create_scorer(), None)[0]

    def _accumulate_metrics(
        self, config: EvaluationConfig, scorer: Scorer, file: BinaryIO | None
    ) -> tuple[Run, MetricsAccumulator]:
        threshold, calibration = self.threshold, self.resolved_pipeline.profile.calibration
        accumulator = MetricsAccumulator(config, get_unit_bins(), threshold, threshold is not None)
        names = [sample.name for sample in config.dataset.samples]
        if file:
            file.write(SCORES_CSV_HEADER.encode())
        for pairs, scores in config.protocol.score_chunks(scorer, self.workers):
            scores = decide_pairs(scorer, pairs, threshold, calibration, scores)
            accumulator.add_scores(
                BinnedScores(
                    pairs,
                    to_unit_bin_indices(scores.distance),
                    np.asarray(scores.decisions == MATCH),
                )
            )
            if file:
                rows = MatchTable.from_scores(
                    names, pairs, scores, threshold, self.probes
                ).format_csv_rows()
                file.writelines(text.encode(errors="surrogateescape") for text in rows)
        failure_mask = np.array(
            [
                not all(map(_is_usable_template, templates))
                for templates in zip(self.probes, self.references, strict=True)
            ]
        )
        return accumulator.build_run(self.name, self._get_settings(), failure_mask), accumulator

    def _get_settings(self) -> Metrics:
        pipeline, profile = self.resolved_pipeline
        segmenter, matcher = pipeline.segmenter, profile.matcher
        return {
            "profile": profile.name,
            "fingerprint": profile.scheme.fingerprint,
            "normalizer": profile.scheme.normalizer,
            "encoder": profile.scheme.encoder,
            "matcher": RULE_SCHEMA.serialize_value(matcher.rule)
            if isinstance(matcher, HammingMatcher)
            else type(matcher).__name__,
            "segmenter": compute_short_digest(segmenter.network.digest)
            if isinstance(segmenter, NetworkSegmenter)
            else "custom",
            "contours": pipeline.contours and os.fspath(pipeline.contours),
            "threshold": self.policy.threshold,
            "fmr": self.policy.fmr,
        }

    def _create_scorer(self) -> Scorer:
        profile = self.resolved_pipeline.profile
        if self.probes is self.references:
            return profile.matcher.create_scorer(profile.scheme, self.probes)
        reference_scheme = next(
            template.scheme for template in self.references if isinstance(template, Template)
        )
        # Embeddings of one shape are accepted: whether two models share an embedding space depends
        # on their training, which cannot be checked here.
        if profile.scheme.layout or reference_scheme.planes_shape != profile.scheme.planes_shape:
            profile.scheme.require(reference_scheme, "the probes")
        return _OffsetScorer(
            profile.matcher.create_scorer(profile.scheme, [*self.probes, *self.references]),
            len(self.probes),
        )


@dataclass(frozen=True)
class _OffsetScorer:
    """A scorer that adds `offset` to reference indices, for references stored after the probes."""

    scorer: Scorer
    offset: int

    def compute_score_matrix(self, probes: Array, references: Array) -> Scores:
        return self.scorer.compute_score_matrix(probes, references + self.offset)

    def compute_margins(self, pairs: Array, scores: Scores) -> tuple[Array, Array]:
        if not isinstance(self.scorer, GuardedScorer):
            return np.full(len(pairs), np.inf), np.zeros(len(pairs), np.uint8)
        return self.scorer.compute_margins(pairs + np.array([0, self.offset]), scores)

    def find_noisy_pairs(self, pairs: Array) -> Array:
        if not isinstance(self.scorer, GuardedScorer):
            return np.zeros(len(pairs), bool)
        return self.scorer.find_noisy_pairs(pairs + np.array([0, self.offset]))


def _is_usable_template(sample: TemplateOrError) -> bool:
    """Return whether `sample` is a template that is not fully masked."""
    return isinstance(sample, Template) and not (
        sample.scheme.layout and not sample.planes[-1].any()
    )


def _compute_audit_distances(
    scorer: Scorer, probes: Array, references: Array, threshold: float
) -> Array:
    """Return the matrix of distances between `probes` and `references`, for the label audit.

    A failed comparison is NaN. A distance within `threshold` whose match the guard withholds is
    infinite.
    """
    pairs = make_all_pairs(probes, references)
    scores = decide_pairs(
        scorer,
        pairs,
        threshold,
        None,
        scorer.compute_score_matrix(probes, references).flatten_pairs(),
    )
    distances = np.where(np.isfinite(scores.distance), scores.distance, np.nan)
    distances[(distances <= threshold) & (scores.decisions != MATCH)] = np.inf
    return distances.astype(float).round(6).reshape(len(probes), len(references))


def _render_sample(resolved: ResolvedPipeline, source: Source) -> Array:
    loaded_source = load_source(source, resolved.pipeline.contours)
    if isinstance(loaded_source, Strip):
        return loaded_source.image * loaded_source.mask
    return draw_overlay(*resolved.pipeline.segment(loaded_source, resolved.profile))


def build_run_pipelines(
    profiles: tuple[str, ...],
    banks: tuple[str, ...],
    models: Sequence[tuple[Path, Profile]],
    settings: Mapping[str, Any],
) -> dict[str, Pipeline]:
    """Return a pipeline by run name for each pair of `profiles` and `banks`, and each of `models`.

    `settings` holds keywords of `Pipeline`. If there are both kinds of run, the strip and sampling
    settings do not apply to `models`.
    """
    pipelines = {}
    if profiles or banks or not models:
        pipelines = {
            " ".join(filter(None, (profile, bank))): Pipeline(profile, kernels=bank, **settings)
            for profile, bank in product(profiles or [None], banks or [None])
        }
        settings = {
            **settings,
            **dict.fromkeys(["normalizer", "points", "strip_shape", "row_padding"]),
        }
    for path, model in models:
        pipelines[str(path) if path.stem in pipelines else path.stem] = Pipeline(model, **settings)
    return pipelines
