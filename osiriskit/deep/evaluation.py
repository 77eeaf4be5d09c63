"""Evaluate embedding models on the subjects that they were not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset
from osiriskit.deep.downscaling import RadiusRange, downscale_dataset
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.errors import InvalidInputError
from osiriskit.evaluation import Evaluation, evaluate
from osiriskit.evaluation.protocols import pair_selection
from osiriskit.evaluation.protocols.training_subjects import find_unseen_samples
from osiriskit.evaluation.report.directory import reserve_report_files
from osiriskit.evaluation.result import write_report
from osiriskit.evaluation.runs.pipeline_run import RunSpec
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.pipeline import Pipeline


def evaluate_models(
    dataset: Dataset,
    model_paths: Sequence[Path],
    output_directory: Path,
    workers: Workers,
    outputs: OutputWriter,
    *,
    teacher_path: Path | None = None,
    other_people: bool = False,
    radius_range_px: tuple[float, float] | None = None,
    segmenter: Path | None = None,
    protocol: pair_selection.ProtocolName | None = None,
    seed: int | None = None,
    skip_failures: bool = False,
    includes_images: bool = True,
) -> Evaluation:
    """Evaluate each of `model_paths`, and write the report to `output_directory`.

    Each student of `teacher_path` gets a second run, of its probes against the teacher's
    references. With `other_people`, equal subject ids in `dataset` and in the training set are
    unrelated, so training subjects are detected only by image digest. With `radius_range_px`,
    each image is first downscaled to an iris radius in that range.
    """
    outputs.inputs.add_paths([dataset.file, teacher_path, segmenter, *model_paths, *dataset.paths])
    reserve_report_files(output_directory, outputs)
    models = {
        path.resolve(): EmbeddingModel.from_file(path)
        for path in filter(None, (*model_paths, teacher_path))
    }
    pipelines = {
        path: Pipeline(model.build_profile(path.stem), segmenter=segmenter)
        for path, model in models.items()
    }
    has_unique_stems = len({path.stem for path in model_paths}) == len(model_paths)
    paths_by_name = {
        path.stem if has_unique_stems else str(path): path.resolve() for path in model_paths
    }
    run_specs: dict[str, RunSpec] = {name: pipelines[path] for name, path in paths_by_name.items()}
    if teacher_path:
        teacher_key = teacher_path.resolve()
        cross_model_specs = {
            f"{name} against {teacher_path.stem}": (pipelines[path], pipelines[teacher_key])
            for name, path in paths_by_name.items()
            if path != teacher_key and models[path].lineage == models[teacher_key].lineage
        }
        if not cross_model_specs:
            raise InvalidInputError(
                f"none of the models {', '.join(paths_by_name)} was distilled from this"
                " `teacher_path`",
                teacher_path,
            )
        run_specs |= cross_model_specs
    test_set = dataset.select(
        find_unseen_samples(
            dataset,
            [pipeline.profile for pipeline in pipelines.values()],
            other_people=other_people,
        )
    )
    if radius_range_px:
        test_set = downscale_dataset(
            test_set, Pipeline(segmenter=segmenter), RadiusRange(*radius_range_px), workers
        )
    result = evaluate(
        test_set,
        run_specs,
        protocol=protocol,
        seed=seed,
        skip_failures=skip_failures,
        other_people=other_people,
        workers=workers,
    )
    result = replace(result, runs=[replace(run, profile=None) for run in result.runs])
    write_report(result, output_directory, outputs, images=includes_images)
    return result
