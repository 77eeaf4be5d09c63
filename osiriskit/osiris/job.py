"""Run a configuration over its list of images."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import PairList
from osiriskit.decision.guard import Guard
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.decision.policy import MATCH, decide_pairs
from osiriskit.decision.reasons import REASON_MESSAGES, REASONS_BY_ORDINAL, Reason
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.points import Points
from osiriskit.encoding.template import Template
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    NoEyeError,
    call_catching_errors,
    error_context,
    format_count,
    reject_unused_options,
)
from osiriskit.io.files import is_stream, normalize_path_key, write_atomic
from osiriskit.io.images.codecs import read_image
from osiriskit.io.outputs.manifest import OutputManifest
from osiriskit.io.outputs.reservation import InputFiles, reserve_output
from osiriskit.io.text.columns import format_numbers, join_columns
from osiriskit.matching.hamming_parameters import OSIRIS_HAMMING_PARAMETERS
from osiriskit.matching.matcher import Scorer
from osiriskit.matching.pairs import score_pairs
from osiriskit.matching.scores import Scores
from osiriskit.normalization.strip import OSIRIS_ID
from osiriskit.osiris.config import JobConfig, find_config_key, read_name_list
from osiriskit.osiris.stages import ImageStages
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.segmentation import NetworkSegmenter, Segmenter

_log = logging.getLogger(__name__)
_EMPTY_MASK_MESSAGE = "the mask is empty: the iris is occluded, severely blurred, flat or patterned"
_OUTPUT_KINDS_BY_STAGE = {"segmentation": "contours", "normalization": "strip", "encoding": "code"}


@dataclass(frozen=True)
class JobResult:
    image_count: int
    pair_count: int
    failures: Sequence[IrisError]


def run_job(
    config: JobConfig, workers: Workers, *, force: bool = False, segmenter: Path | None = None
) -> JobResult:
    """Process each listed image once, then score the pairs in order. A failed pair scores 1."""
    if not config.is_enabled("segmentation"):
        reject_unused_options("unless 'Process segmentation' is on", segmenter=segmenter)
    network_segmenter = NetworkSegmenter(segmenter)
    listed_names = read_name_list(config.files["list"])
    is_matching = config.is_enabled("matching")
    if is_matching and len(listed_names) % 2:
        _log.warning("The list holds an odd number of names, so %s has no pair.", listed_names[-1])
    names = list(dict.fromkeys(listed_names))
    encoder = _create_encoder(config, names)
    scores_path = config.files.get("scores") if is_matching else None
    output = _JobOutputs()
    output.reserve_paths(
        config,
        names,
        scores_path,
        InputFiles([segmenter], config.iterate_input_paths(names)),
        force,
    )

    def process_image(name: str) -> tuple[dict[str, bytes], Template | IrisError | None]:
        stages = ImageStages(name, config, encoder, network_segmenter)
        with error_context(name):
            for stage, kind in _OUTPUT_KINDS_BY_STAGE.items():
                if config.is_enabled(stage) and not is_matching:
                    # run the stage even if it saves nothing, to report its failures
                    getattr(stages, kind)
            if stages.has_empty_mask:
                return stages.serialize_outputs(), NoEyeError(_EMPTY_MASK_MESSAGE, name)
            return stages.serialize_outputs(), stages.build_template() if is_matching else None

    templates, failures = [], []
    results = workers.executor.map_batched(
        lambda name: call_catching_errors(process_image, name), names
    )
    for result in track_progress(results, len(names), "Processing"):
        files, template = ({}, result) if isinstance(result, IrisError) else result
        for path, data in files.items():
            output.write_file(path, data)
        if isinstance(template, IrisError):
            failures.append(template)
        templates.append(template if isinstance(template, Template) else None)

    paired_names = listed_names[: len(listed_names) // 2 * 2] if is_matching else []
    if scores_path:
        pair_list = PairList.of(paired_names)
        matcher = HammingMatcher(OSIRIS_HAMMING_PARAMETERS, guard=_load_guard())
        scorer = matcher.create_scorer(encoder.scheme(OSIRIS_ID), templates)
        scores = score_pairs(scorer, pair_list.pairs, workers)
        distances = np.minimum(scores.distance, 1)
        if config.starts_from_images:
            reasons = find_withheld_pairs(
                scorer,
                pair_list.pairs,
                scores,
                [config.build_image_path(name) for name in names],
                network_segmenter,
                workers,
            )
            is_encoded = np.array([template is not None for template in templates])
            is_disjoint = is_encoded[pair_list.pairs].all(axis=1) & np.isinf(scores.distance)
            reasons |= dict.fromkeys(np.flatnonzero(is_disjoint), Reason.INSUFFICIENT_OVERLAP)
            for index, reason in sorted(reasons.items()):
                distances[index] = 1
                failures.append(
                    _make_pair_error(paired_names[2 * index], paired_names[2 * index + 1], reason)
                )
        output.write_file(scores_path, _format_scores(pair_list, distances))
    return JobResult(len(names), len(paired_names) // 2, failures)


def _load_guard() -> Guard | None:
    return cast(HammingMatcher, Profile.load("osiris").matcher).guard


def _make_pair_error(probe_name: str, reference_name: str, reason: Reason | None) -> IrisError:
    return InvalidInputError(
        f"not compared with {reference_name}: {REASON_MESSAGES[reason]}",
        probe_name,
        reason_code=reason,
    )


def _create_encoder(config: JobConfig, names: Sequence[str]) -> Encoder:
    shape = config.strip_shape
    points = (
        Points.load(config.files["points"], shape, lenient=True)
        if config.is_enabled("matching")
        else Points.grid([0], [0], shape)
    )
    if config.is_enabled("encoding") and "code" not in config.input_prefixes:
        return Encoder(
            KernelBank.load(config.files["kernels"], zero_mean=False, lenient=True),
            points,
            column_padding="osiris",
        )
    # Saved codes are matched without their bank; their height gives the kernel count.
    paths = (
        config.build_path(config.input_prefixes["code"], name, "code")
        for name in names
        if config.is_available("code")
    )
    codes = (call_catching_errors(read_image, path) for path in paths)
    height = next((len(code) for code in codes if not isinstance(code, IrisError)), 0)
    return Encoder(KernelBank([np.ones((1, 1))] * max(1, height // shape[0])), points)


def _format_scores(pair_list: PairList, distances: Array) -> bytes:
    names = np.array([f"{name} " for name in pair_list.names], object)
    text = join_columns([*names[pair_list.pairs.T], format_numbers(distances, "{:.6g}\n".format)])
    return text.encode(errors="surrogateescape")


class _JobOutputs:
    """Writes files into any number of directories, each with its own output manifest."""

    def __init__(self) -> None:
        self._get_manifest = cache(lambda directory: OutputManifest(Path(directory)))

    def write_file(self, path: str, data: bytes) -> None:
        directory, name = os.path.split(path)
        if is_stream(path):
            write_atomic(path, data)
        else:
            self._get_manifest(directory).write_file(name, data)

    def reserve_paths(
        self,
        config: JobConfig,
        names: Iterable[str],
        scores_path: str | None,
        inputs: InputFiles,
        force: bool,
    ) -> None:
        """Raise if the job would write one file twice, or replace a file that it may not."""
        planned_outputs = [
            (config.build_path(prefix, name, kind), name, kind)
            for name in names
            for kind, prefix in config.output_prefixes.items()
        ]
        planned_outputs += [(scores_path, "the scores", "scores")] if scores_path else []
        owners: dict[str, tuple[str, str]] = {}
        for path, name, kind in planned_outputs:
            inputs.reject_input_as_output(path)
            owner = os.path.normpath(name.replace("\\", "/")), kind
            if (first_owner := owners.setdefault(normalize_path_key(path), owner)) != owner:
                raise InvalidInputError(
                    f"both {first_owner[0]} and {name} would be saved as this file", path
                )
        conflicts = {
            path: kind
            for path, _, kind in planned_outputs
            if not (force or self._is_replaceable(path))
        }
        if conflicts:
            load_keys = [
                repr(key)
                for kind in dict.fromkeys(conflicts.values())
                if (key := find_config_key("input_prefixes", kind))
            ]
            load_hint = f"load them with {', '.join(load_keys)}, " if load_keys else ""
            raise InvalidInputError(
                f"this run would overwrite {format_count(len(conflicts), 'file')} that no earlier"
                f" run wrote; {load_hint}save to another directory, or pass `force`",
                next(iter(conflicts)),
            )

    def _is_replaceable(self, path: str) -> bool:
        directory, name = os.path.split(path)
        manifest = self._get_manifest(directory)
        try:
            reserve_output(Path(path), "osiris", manifest, name=name, allow_unattributed=True)
        except InvalidInputError:
            # `encode_files` writes the same OSIRIS files, and only its entries have settings.
            return is_stream(path) or any(
                entry.settings_digest for entry in manifest.get_current_entries(name)
            )
        return True


def find_withheld_pairs(
    scorer: Scorer,
    pairs: Array,
    scores: Scores,
    image_paths: Sequence[str],
    segmenter: Segmenter,
    workers: Workers,
) -> dict[int, Reason | None]:
    """Return the guard's reason for each withheld pair, by its index in `pairs`.

    A scores file has no `undecided`, so each withheld genuine pair raises the job's EER. The guard
    of the `osiris` profile withholds some genuine pairs, so `standard` may confirm them.
    """
    pipeline = Pipeline("osiris")
    ordinals = decide_pairs(
        scorer, pairs, pipeline.threshold, pipeline.profile.calibration, scores
    ).reason_ordinals
    if ordinals is None:
        return {}
    indices = np.flatnonzero(ordinals)
    is_confirmed = _confirm_matches(pairs[indices], image_paths, segmenter, workers)
    return {index: REASONS_BY_ORDINAL[ordinals[index]] for index in indices[~is_confirmed].tolist()}


def _confirm_matches(
    pairs: Array, image_paths: Sequence[str], segmenter: Segmenter, workers: Workers
) -> Array:
    """Return whether each pair is within the `standard` threshold, with no sign of an artifact.

    `LOW_TEXTURE` names no artifact, so it does not prevent a confirmation.
    """
    pipeline = Pipeline("standard", segmenter=segmenter)
    image_indices, pairs = np.unique(pairs, return_inverse=True)
    results = pipeline.encode_all([image_paths[index] for index in image_indices], workers)
    templates = [
        result if isinstance(result, Template) else None
        for result in track_progress(results, len(image_indices), "Confirming")
    ]
    profile = pipeline.profile
    scorer = profile.matcher.create_scorer(profile.scheme, templates)
    scores = decide_pairs(scorer, pairs, pipeline.threshold, profile.calibration)
    # A pair has a LOW_TEXTURE reason only if it is within the threshold.
    is_low_texture = scores.reason_ordinals == Reason.LOW_TEXTURE.ordinal
    return np.asarray((scores.decisions == MATCH) | is_low_texture)
