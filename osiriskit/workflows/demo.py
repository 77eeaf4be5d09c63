"""Run every stage on a few synthetic eyes."""

from pathlib import Path

from osiriskit._compute.workers import Workers
from osiriskit.decision.results import Match
from osiriskit.evaluation import evaluate
from osiriskit.evaluation.report.directory import reserve_report_files
from osiriskit.evaluation.result import write_report
from osiriskit.io.images.codecs import encode_image
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.pipeline import Pipeline
from osiriskit.workflows.inspection import inspect_source
from osiriskit.workflows.synthetic_set import SyntheticSet


def run_demo(output_directory: Path, workers: Workers, *, force: bool = False) -> list[Match]:
    """Write eyes/, picture.png and a report to `output_directory`, and return example matches."""
    synthetic_set, pipeline = SyntheticSet(subject_count=5, sample_count=3), Pipeline()
    outputs = OutputWriter("demo", force=force)
    inspection = inspect_source(
        synthetic_set.render_sample(synthetic_set.sample_keys[0]).image, pipeline
    )
    summary_image = encode_image(inspection.render_summary_image(), ".png")
    outputs.reserve_path(output_directory / "picture.png", data=summary_image)
    reserve_report_files(output_directory, outputs)
    dataset = synthetic_set.write_dataset(
        output_directory / "eyes", workers, command="demo", force=force
    )
    outputs.write_file(output_directory / "picture.png", summary_image)
    write_report(evaluate(dataset, pipeline, workers=workers), output_directory, outputs)
    probe, *references = dataset.paths
    return [pipeline.match(probe, reference) for reference in references[:2] + references[5::6]]
