"""Argument parsing, dataset loading and Markdown output for the accuracy benchmarks."""

import argparse
from pathlib import Path

import numpy as np

from osiriskit import Segmentation, read_image, segment
from osiriskit.datasets import Dataset
from osiriskit.deep.downscaling import simulate_low_resolution
from osiriskit.errors import call_catching_errors


def make_argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sets", nargs="+", metavar="NAME=DATASET", help="such as Lamp=CASIA-Iris-Lamp"
    )
    return parser


def load_sets(specifications):
    return {
        name: Dataset.load(Path(path))
        for name, path in (specification.split("=", 1) for specification in specifications)
    }


def concatenate_datasets(sets):
    """Concatenate `sets`, with each set's name as a prefix of its subjects."""
    return Dataset(
        [
            sample._replace(subject=f"{name} {sample.subject}")
            for name, dataset in sets.items()
            for sample in dataset.samples
        ]
    )


def shrink_dataset(dataset, radius):
    """Scale every image by the one factor that gives the median iris that `radius`."""
    sampled_paths = dataset.paths[:: len(dataset) // 200 + 1]
    segmentations = (call_catching_errors(segment, read_image(path)) for path in sampled_paths)
    scale = radius / np.median(
        [
            segmentation.iris.circle.radius
            for segmentation in segmentations
            if isinstance(segmentation, Segmentation)
        ]
    )
    rng = np.random.default_rng(0)
    return Dataset(
        [
            sample._replace(content=simulate_low_resolution(read_image(sample.path), scale, rng))
            for sample in dataset.samples
        ]
    )


def format_markdown_table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def format_percent(rate, digits=2):
    return f"{100 * rate:.{digits}f}"
