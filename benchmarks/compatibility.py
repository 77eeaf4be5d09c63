"""Exchange files with the C++ OSIRIS, and match our probes against the codes that it enrolled."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import osiris_tool as tool
from benchmarks.common import format_markdown_table, format_percent, load_sets
from osiriskit import Pipeline, Workers, read_image
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.matching.hamming_parameters import OSIRIS_HAMMING_PARAMETERS
from osiriskit.osiris.config import read_config
from osiriskit.osiris.job import run_job

SAMPLE_COUNT = 200
IMAGE_STAGES = tool.SEGMENT + tool.NORMALIZE + tool.ENCODE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="+", metavar="NAME=DATASET@40,150,160,260", help="with OSIRIS's diameters"
    )
    rows = []
    for dataset_argument, diameters in (
        argument.rsplit("@", 1) for argument in parser.parse_args().sets
    ):
        ((name, dataset),) = load_sets([dataset_argument]).items()
        with tempfile.TemporaryDirectory() as directory:
            directory = Path(directory)
            (directory / "images").mkdir()
            names = [f"{index}{path.suffix}" for index, path in enumerate(dataset.paths)]
            for path, copy_name in zip(dataset.paths, names, strict=True):
                shutil.copy(path, directory / "images" / copy_name)
            enroll_with_osiris(
                directory, names, tool.format_diameter_settings(*diameters.split(","))
            )
            rows.append(
                [
                    name,
                    *measure_error_rates(directory, dataset),
                    *measure_file_exchange(directory, names),
                ]
            )
    headings = [
        "set",
        "its own EER %",
        "our probes, its codes",
        "ratio",
        "equal strips",
        "equal scores",
    ]
    print(format_markdown_table([*headings, "the same, learned bank"], rows))


def enroll_with_osiris(directory, names, diameters):
    """Encode `names` with the C++ OSIRIS, and restart it after each image that crashes it."""
    while names:
        tool.write_config(
            directory, IMAGE_STAGES + tool.format_save_settings("theirs") + diameters, names
        )
        exit_code = tool.run_binary(directory, check=False)
        encoded_indices = [
            index
            for index, name in enumerate(names)
            if build_output_path(directory, "theirs", name, "code").exists()
        ]
        names = names[max(encoded_indices, default=-1) + 2 :] if exit_code else []


def build_output_path(directory, subdirectory, name, kind):
    return directory / subdirectory / f"{Path(name).stem}_{kind}.bmp"


def measure_error_rates(directory, dataset):
    pipeline, sample_count = Pipeline("osiris"), len(dataset)
    codes = [
        build_output_path(directory, "theirs", str(index), "code") for index in range(sample_count)
    ]
    with Workers() as workers:
        templates = list(pipeline.encode_all(codes + dataset.paths, workers))
    scorer = HammingMatcher(OSIRIS_HAMMING_PARAMETERS).create_scorer(
        pipeline.profile.scheme, templates
    )
    pairs = np.triu(dataset.sides[:, None] == dataset.sides, 1)
    is_genuine, indices = (dataset.eyes[:, None] == dataset.eyes)[pairs], np.arange(sample_count)
    scores = (
        scorer.compute_score_matrix(probes, indices).distance[pairs]
        for probes in (indices, indices + sample_count)
    )
    osiris_eer, mixed_eer = (
        ErrorCurve.from_distances(distances[is_genuine], distances[~is_genuine]).eer
        for distances in scores
    )
    return format_percent(osiris_eer), format_percent(mixed_eer), f"{mixed_eer / osiris_eer:.2f}"


def measure_file_exchange(directory, names):
    """Compare the strips from OSIRIS's contours, then OSIRIS's scores from each of our stages."""
    names = [
        name for name in names if build_output_path(directory, "theirs", name, "code").exists()
    ]
    names = [names[index * len(names) // SAMPLE_COUNT] for index in range(SAMPLE_COUNT)]
    # Both tools normalize from the saved contours, whose angles OSIRIS rounded to six digits.
    normalize_settings = tool.NORMALIZE + tool.format_load_settings("theirs", "contours", "mask")
    run_osiriskit(
        directory,
        normalize_settings + tool.format_save_settings("unrolled", "strip", "strip_mask"),
        names,
    )
    tool.write_config(
        directory,
        normalize_settings + tool.format_save_settings("again", "strip", "strip_mask"),
        names,
    )
    tool.run_binary(directory)
    equal_strip_count = sum(
        all(
            np.array_equal(
                *(
                    read_image(build_output_path(directory, subdirectory, name, kind))
                    for subdirectory in ("unrolled", "again")
                )
            )
            for kind in ("imno", "mano")
        )
        for name in names
    )
    summaries = []
    for bank in "stock", "learned":
        expected = run_osiriskit(
            directory, IMAGE_STAGES + tool.MATCH + tool.format_save_settings("ours"), names, bank
        )
        entry_settings = (
            tool.NORMALIZE + tool.ENCODE + tool.format_load_settings("ours", "contours", "mask"),
            tool.ENCODE + tool.format_load_settings("ours", "strip", "strip_mask"),
            tool.format_load_settings("ours", "code", "strip_mask"),
        )
        differences = []
        for settings in entry_settings:
            tool.write_config(directory, settings + tool.MATCH, names, bank)
            tool.run_binary(directory)
            differences.append(np.abs(np.loadtxt(directory / "scores.txt", usecols=2) - expected))
        summaries.append(
            " / ".join(str((difference == 0).sum()) for difference in differences)
            + f" of {len(expected)}, at most {np.max(differences):.4f} apart"
        )
    return f"{equal_strip_count} of {SAMPLE_COUNT}", *summaries


def run_osiriskit(directory, settings, names, bank="stock"):
    tool.write_config(directory, settings, names, bank)
    with Workers() as workers:
        result = run_job(read_config(directory), workers, force=True)
    return np.loadtxt(directory / "scores.txt", usecols=2) if result.pair_count else None


if __name__ == "__main__":
    main()
