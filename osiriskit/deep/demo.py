"""Render synthetic eyes, train three models on them, and report the paper's comparison."""

from functools import partial
from pathlib import Path

from osiriskit._compute.workers import Workers
from osiriskit.deep.evaluation import evaluate_models
from osiriskit.deep.models.embedding_model import get_split_path
from osiriskit.deep.preparation import LOW_RESOLUTION_SIZE_PX
from osiriskit.deep.train.job import train_model
from osiriskit.evaluation import Evaluation
from osiriskit.evaluation.report.directory import reserve_report_files
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.workflows.synthetic_set import SyntheticSet

_BATCH_SIZE = 32


def run_demo(
    output_directory: Path,
    workers: Workers,
    subject_count: int,
    step_count: int,
    seed: int,
    force: bool,
) -> Evaluation:
    """Write eyes/, the models high, low and transfer, and their report to `output_directory`."""
    outputs = OutputWriter("deep demo", force=force)
    teacher_path, baseline_path, student_path = model_paths = [
        output_directory / f"{name}.safetensors" for name in ("high", "low", "transfer")
    ]
    for path in *model_paths, *map(get_split_path, model_paths):
        outputs.reserve_path(path)
    reserve_report_files(output_directory, outputs)
    dataset = SyntheticSet(
        subject_count, sample_count=5, seed=seed, is_difficult=True
    ).write_dataset(output_directory / "eyes", workers, command=outputs.command, force=force)
    run_training = partial(
        train_model,
        dataset,
        workers=workers,
        seed=seed,
        outputs=outputs,
        overrides={"step_count": step_count, "batch_size": _BATCH_SIZE},
    )
    run_training(teacher_path)
    run_training(baseline_path, resolution=LOW_RESOLUTION_SIZE_PX, initial_model_path=teacher_path)
    run_training(student_path, resolution=LOW_RESOLUTION_SIZE_PX, teacher_path=teacher_path)
    with Workers(workers.cores) as thread_workers:  # torch is not fork-safe
        return evaluate_models(
            dataset,
            model_paths,
            output_directory,
            thread_workers,
            outputs,
            teacher_path=teacher_path,
        )
