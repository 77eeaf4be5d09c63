"""`evaluate`: validate the arguments, turn them into a protocol and runs, and execute those."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset
from osiriskit.datasets.columns import Selection, parse_conditions
from osiriskit.datasets.samples import SampleTuple
from osiriskit.decision.results import SCORES_CSV_SIGNATURE
from osiriskit.errors import InvalidInputError, call_catching_errors, reject_unused_options
from osiriskit.evaluation.metrics.bootstrap import RESAMPLE_COUNT, Metrics
from osiriskit.evaluation.metrics.label_audit import group_duplicate_ids
from osiriskit.evaluation.protocols import pair_selection
from osiriskit.evaluation.protocols.training_subjects import find_unseen_samples
from osiriskit.evaluation.report.directory import add_dataset_inputs, get_run_paths
from osiriskit.evaluation.result import Evaluation
from osiriskit.evaluation.runs import arguments
from osiriskit.evaluation.runs.accumulator import EvaluationConfig
from osiriskit.evaluation.runs.encoding import encode_dataset
from osiriskit.evaluation.runs.pipeline_run import (
    PipelineRun,
    PipelineSpec,
    RunSpec,
    resolve_run_pipelines,
)
from osiriskit.evaluation.runs.precomputed_run import (
    PairScores,
    PrecomputedRun,
    UnlabeledScores,
    evaluate_unlabeled_runs,
    get_file_path,
)
from osiriskit.evaluation.runs.run import Run, describe_coverage_differences
from osiriskit.evaluation.runs.score_columns import ScoreColumn
from osiriskit.io.files import FilePath
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter

_log = logging.getLogger(__name__)


def evaluate(
    dataset: FilePath | Dataset | Iterable[SampleTuple] | None = None,
    pipeline: PipelineSpec | Sequence[PipelineSpec] | Mapping[str, RunSpec] | None = None,
    *,
    scores: PairScores | Sequence[FilePath] | Mapping[str, PairScores] | None = None,
    genuine: UnlabeledScores | Mapping[str, UnlabeledScores] | None = None,
    impostor: UnlabeledScores | Mapping[str, UnlabeledScores] | None = None,
    score_column: ScoreColumn | Mapping[str, ScoreColumn] | None = None,
    similarity: bool = False,
    similarity_run: str | Iterable[str] | None = None,
    pattern: str | None = None,
    protocol: pair_selection.ProtocolName | None = None,
    pairs: FilePath | Sequence[FilePath] | None = None,
    references: Selection | None = None,
    probes: Selection | None = None,
    seed: int | None = None,
    by: str | Iterable[str] | None = None,
    threshold: float | Mapping[str, float] | None = None,
    fmr: float | None = None,
    skip_failures: bool = False,
    other_people: bool = False,
    save_scores: FilePath | None = None,
    force: bool = False,
    workers: Workers | None = None,
) -> Evaluation:
    """Measure the error rates of pipelines and of precomputed scores, and audit the labels.

    Parameters
    ----------
    dataset : path or iterable of (source, subject, eye), optional
        A path names a manifest, or a directory in a known layout. A tuple may end in a dict of
        other columns. Only `genuine` and `impostor` scores need no dataset.
    pipeline : Pipeline or profile name, or a list or dict of them, optional
        One run for each; the keys of a dict name the runs. Stages that runs share execute once.
        In a dict, a pair of pipelines encodes the probes with the first and the references with
        the second, as for a low-resolution student and its teacher. The default is the standard
        pipeline, or none if there are precomputed scores.
    scores : path, matrix or (probes, references, scores), or a dict of them, optional
        One run for each: a score file from osiriskit or OSIRIS; a matrix with a row and a column
        for each sample, or a row for each probe and a column for each reference; or three
        columns, the first two of file names or sample indices. NaN marks a failed comparison.
    genuine, impostor : path or array of shape (n,), or a dict of them, optional
        The genuine and the impostor scores of a run that has no image names.
    score_column : str or int, or a dict of them, optional
        The heading or the 1-based index of the score column: in all files, or in the runs that a
        dict names. It is required if several columns could be the score.
    similarity : bool
        Treat all precomputed scores as similarities, for which higher values match better.
    similarity_run : str or list of str, optional
        Treat only the scores of these runs as similarities.
    pattern : str, optional
        A path pattern that extracts the labels from file names, such as `{subject}/{eye}_*`.
    protocol : {"all", "boyd"}, optional
        Every same-side pair, or Boyd et al.'s sample of the impostor pairs. By default,
        pipelines score the former, and all precomputed scores are used.
    pairs : path or list of paths, optional
        Pair lists to use instead of a protocol.
    references, probes : str, list of str or dict, optional
        The enrolled samples and the search samples, as `"session=1"` or `{"session": 1}`. If one
        is omitted, it is the complement of the other. They add the identification metrics.
    seed : int, optional
        The random seed of the `boyd` protocol.
    by : str or list of str, optional
        Also compute metrics for each value of these columns, for each quartile of these quality
        measures, or by `dilation_difference`. Any measure adds the error-versus-discard curves.
    threshold : float or dict, optional
        Decide at this score in all runs, or in the runs that a dict names.
    fmr : float, optional
        Decide at this false match rate instead. A pipeline uses its calibrated threshold, and
        precomputed scores use their empirical one.
    skip_failures : bool
        Exclude failed comparisons. By default they count as non-matches.
    other_people : bool
        The training subjects of a deep model are excluded from all runs. With this option they
        are identified by their images only, for a dataset that reuses their ids.
    save_scores : path, optional
        Write every score of the pipelines to this CSV file.
    force : bool
        Let `save_scores` replace a file that no earlier evaluation wrote.
    workers : Workers, optional
        The default is a thread for each core.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> samples = [
    ...     (render_eye(Identity.from_seed(n), Conditions(seed=seed)).image, f"person {n}", "L")
    ...     for n in (1, 2) for seed in (1, 2)
    ... ]
    >>> columns = [0, 0, 2], [1, 2, 3], [0.1, 0.5, 0.2]
    >>> result = evaluate(samples, ["standard", "dense"], scores={"custom": columns})
    >>> list(result.metrics()["runs"])
    ['standard', 'dense', 'custom']
    >>> evaluate(genuine=[0.1, 0.2, 0.3, 0.6], impostor=[0.35, 0.7, 0.8, 0.9]).eer
    0.25
    """
    arguments.validate_type(dataset, str | os.PathLike | Dataset | Iterable | None, "dataset")
    arguments.validate_type(save_scores, str | os.PathLike | None, "save_scores")
    arguments.validate_type(workers, Workers | None, "workers")
    score_sources = arguments.to_named_sources(scores, "scores")
    unlabeled_sources = arguments.pair_unlabeled_scores(
        genuine, impostor, "bare scores" if score_sources else "scores"
    )
    score_columns = arguments.assign_score_columns(score_column, score_sources, unlabeled_sources)
    pair_list_paths = arguments.to_list(pairs, str | os.PathLike, "pairs")
    references, probes = (
        parse_conditions(
            value if isinstance(value, Mapping) else arguments.to_list(value, str, name)
        )
        or None
        for name, value in (("references", references), ("probes", probes))
    )
    inputs = InputFiles(
        map(
            get_file_path,
            chain(score_sources.values(), *unlabeled_sources.values(), pair_list_paths),
        )
    )
    has_pipelines = pipeline is not None or not (score_sources or unlabeled_sources)
    if not has_pipelines:
        reject_unused_options(
            "on precomputed scores", save_scores=save_scores, other_people=other_people
        )
    if save_scores is None:
        reject_unused_options("without `save_scores`", force=force)
    settings: Metrics = {
        "dataset": None,
        "layout": None,
        "protocol": protocol,
        "pairs": [os.fspath(path) for path in pair_list_paths],
        "references": references,
        "probes": probes,
        "seed": seed,
        "by": (by := arguments.to_list(by, str, "by")),
        "skip_failures": skip_failures,
        "other_people": other_people,
        "resamples": RESAMPLE_COUNT,
    }
    if not (has_pipelines or score_sources):
        reject_unused_options(
            "on scores without image names",
            pattern=pattern,
            protocol=protocol,
            pairs=pairs,
            seed=seed,
            references=references,
            probes=probes,
            by=by or None,
        )
        if dataset is not None:
            raise InvalidInputError(
                "`dataset` has no effect on `genuine` and `impostor` scores; add"
                " `pipeline` or `scores`"
            )
        _, score_options = arguments.resolve_decision_options(
            [], [*unlabeled_sources], similarity, similarity_run, threshold, fmr, score_columns
        )
        runs = evaluate_unlabeled_runs(unlabeled_sources, score_options, skip_failures)
        return _log_coverage_notes(
            Evaluation(runs, "the given scores", settings=settings, inputs=inputs)
        )
    if dataset is None:
        raise InvalidInputError(
            "`dataset` is required unless `genuine` and `impostor` are the only scores, got None"
        )

    full_dataset = Dataset.load(dataset, pattern)
    _log.info("%s", full_dataset.describe())
    settings |= {
        "dataset": get_file_path(full_dataset.file or full_dataset.folder),
        "layout": full_dataset.layout,
    }
    full_protocol = pair_selection.EvaluationProtocol.from_options(
        full_dataset, protocol, pair_list_paths, seed, references, probes
    )
    run_pipelines = (
        resolve_run_pipelines(pipeline, full_protocol.dataset.sources) if has_pipelines else {}
    )
    resolved_pipelines = [resolved for pair in run_pipelines.values() for resolved in pair]
    unseen_indices = find_unseen_samples(
        full_protocol.dataset,
        [resolved.profile for resolved in resolved_pipelines],
        other_people=other_people,
    )
    selected_protocol = (
        full_protocol.select_samples(np.array(unseen_indices))
        if len(unseen_indices) < len(full_protocol.dataset)
        else full_protocol
    )
    policies, score_options = arguments.resolve_decision_options(
        [*run_pipelines],
        [*score_sources, *unlabeled_sources],
        similarity,
        similarity_run,
        threshold,
        fmr,
        score_columns,
    )
    policies = {
        name: policies[name].apply_default(resolved.pipeline.policy)
        for name, (resolved, _) in run_pipelines.items()
    }
    thresholds = {
        name: policies[name].get_verification_threshold(resolved.profile.calibration)
        for name, (resolved, _) in run_pipelines.items()
    }
    # A matrix of probes by references also has rows and columns for the training subjects.
    matrix_protocol = (
        selected_protocol if selected_protocol.reference_mask is None else full_protocol
    )
    precomputed_runs = [
        PrecomputedRun.from_source(score_options[name], source, full_dataset, matrix_protocol)
        for name, source in score_sources.items()
    ]
    if matrix_protocol is not selected_protocol:
        precomputed_runs = [replace(run, is_matrix=False) for run in precomputed_runs]
    unlabeled_runs = evaluate_unlabeled_runs(unlabeled_sources, score_options, skip_failures)
    description = selected_protocol.description
    if (
        not has_pipelines
        and selected_protocol.pairs is None
        and selected_protocol.reference_mask is None
    ):
        valid_pairs = [
            run.pairs[pair_selection.is_valid_pair(run.pairs)] for run in precomputed_runs
        ]
        selected_protocol = selected_protocol.restrict_samples(np.concatenate(valid_pairs))
        description = "the given scores"
    add_dataset_inputs(inputs, full_dataset, [resolved.pipeline for resolved in resolved_pipelines])
    outputs = OutputWriter("evaluate", inputs, force=force)
    score_paths = get_run_paths(Path(save_scores), list(run_pipelines)) if save_scores else {}
    for path in score_paths.values():
        outputs.reserve_path(path, signature=SCORES_CSV_SIGNATURE)

    with nullcontext(workers) if workers else Workers() as active_workers:
        templates, config = encode_dataset(
            selected_protocol, resolved_pipelines, by, skip_failures, active_workers
        )
        pipeline_runs = [
            PipelineRun(
                name,
                probe_pipeline,
                policies[name],
                thresholds[name],
                templates[probe_pipeline],
                templates[reference_pipeline],
                active_workers,
            )
            for name, (probe_pipeline, reference_pipeline) in run_pipelines.items()
        ]
        runs, merged_ids = _execute_runs(
            pipeline_runs, precomputed_runs, config, outputs, score_paths
        )
    # `Evaluation.save` must not delete the saved scores.
    inputs.add_paths([path.absolute() for path in score_paths.values()])
    return _log_coverage_notes(
        Evaluation(
            [*runs, *unlabeled_runs],
            description,
            selected_protocol.dataset,
            settings,
            merged_ids,
            inputs,
        )
    )


def evaluate_scores(
    genuine: UnlabeledScores,
    impostor: UnlabeledScores,
    *,
    score_column: ScoreColumn | None = None,
    similarity: bool = False,
    skip_failures: bool = False,
) -> Evaluation:
    """Measure error rates from one list of genuine scores and one of impostor scores.

    Parameters
    ----------
    genuine, impostor, score_column, similarity, skip_failures
        As for `evaluate`.

    Returns
    -------
    Evaluation
    """
    return evaluate(
        genuine=genuine,
        impostor=impostor,
        score_column=score_column,
        similarity=similarity,
        skip_failures=skip_failures,
    )


def _log_coverage_notes(result: Evaluation) -> Evaluation:
    """Log a warning for each run of `result` that covers different pairs, and return `result`."""
    for note in describe_coverage_differences(result.runs, result.dataset):
        _log.warning("%s", note)
    return result


def _execute_runs(
    pipeline_runs: Sequence[PipelineRun],
    precomputed_runs: Sequence[PrecomputedRun],
    config: EvaluationConfig,
    outputs: OutputWriter,
    score_paths: Mapping[str, Path],
) -> tuple[list[Run], list[list[str]]]:
    """Return each run's result, and the groups of subject ids that belong to one person."""
    # Precomputed runs go first, so that an invalid score file raises before any matching.
    precomputed_results = [pending_run.compute_run(config) for pending_run in precomputed_runs]
    runs = []
    for pending_run in pipeline_runs:
        with (
            outputs.open_file(score_paths[pending_run.name])
            if score_paths
            else nullcontext() as file
        ):
            runs.append(pending_run.compute_run(config, file))
    runs = [
        run
        if run.missing_images.names
        else replace(run, missing_images=config.protocol.missing_images)
        for run in (*runs, *precomputed_results)
    ]
    id_groups = group_duplicate_ids([pair for run in runs for pair in run.audit.duplicate_id_pairs])
    if id_groups:
        _log.info("The label audit found duplicate subject ids; recomputing with them merged.")
        merged_config = _merge_subject_ids(config, id_groups)
        for index, source_run in enumerate(
            list[PipelineRun | PrecomputedRun]((*pipeline_runs, *precomputed_runs))
        ):
            # Merging can leave a small set without impostor pairs.
            if isinstance(
                merged_run := call_catching_errors(source_run.compute_metrics, merged_config), Run
            ):
                runs[index] = replace(runs[index], merged_run=merged_run)
    return runs, id_groups


def _merge_subject_ids(
    config: EvaluationConfig, id_groups: Sequence[Sequence[str]]
) -> EvaluationConfig:
    """Return `config` without groupings, and with each id replaced by the first of its group."""
    new_ids = {subject: group[0] for group in id_groups for subject in group}
    return EvaluationConfig(
        config.protocol,
        replace(
            config.dataset,
            samples=[
                sample._replace(subject=new_ids.get(sample.subject, sample.subject))
                for sample in config.dataset.samples
            ],
        ),
        config.skip_failures,
    )
