"""Reference implementations of compiled functions, and factories of test data."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from osiriskit import Template
from osiriskit.profile import Profile
from osiriskit.synthetic import Conditions, Identity, render_eye

ROOT = Path(__file__).parents[1]
STORED, REFERENCE = ROOT / "tests/stored", ROOT / "tests/reference"
COMMAND = [sys.executable, "-m", "osiriskit"]


def render_image(identity=1, **conditions):
    return render_eye(Identity.from_seed(identity), Conditions(**conditions)).image


def read_csv_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def run_command(*arguments, env=None, **options):
    """Run a command in a subprocess."""
    command_line = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command_line, capture_output=True, text=True, env=os.environ | (env or {}), **options
    )


def run_program(name, *arguments, **options):
    """Run tests/programs/`name`.py in a subprocess."""
    command_line = [sys.executable, ROOT / f"tests/programs/{name}.py", *map(str, arguments)]
    return subprocess.run(command_line, capture_output=True, text=True, **options)


def make_random_template(rng, scheme=None, usable=0.9):
    scheme = scheme or Profile.load().scheme
    shape = len(scheme.points.rows), scheme.points.shape[1]
    return Template.from_bits(
        scheme, rng.random((scheme.channels, *shape)) < 0.5, rng.random(shape) < usable
    )


def make_noisy_copy(rng, template, flips=0.1, shift=0):
    code = template.code ^ (rng.random(template.code.shape) < flips)
    return Template.from_bits(
        template.scheme, np.roll(code, shift, 2), np.roll(template.mask, shift, 1)
    )


def compute_reference_responses(image, kernel, row_padding="repeat"):
    height, width = image.shape
    total = np.zeros(image.shape)
    for (i, j), weight in np.ndenumerate(kernel):
        rows = np.arange(height) + i - kernel.shape[0] // 2
        rows = rows % height if row_padding == "wrap" else rows.clip(0, height - 1)
        total += weight * image[rows][:, (np.arange(width) + j - kernel.shape[1] // 2) % width]
    return total


def compute_reference_scores(probe, reference, rule):
    """Return the distance, hamming, bit count and shift at each shift with enough overlap."""
    rows, columns = probe.scheme.points.cells.T
    scores = []
    for shift, weight in zip(rule.shifts, rule.shift_weights, strict=True):
        code = np.roll(probe.code, -shift, 2)
        mask = np.roll(probe.mask, -shift * rule.shift_masks, 1) & reference.mask
        valid = np.broadcast_to(mask, code.shape)[:, rows, columns]
        overlap = valid.mean()
        if valid.any() and overlap >= rule.min_overlap:
            hamming = (code != reference.code)[:, rows, columns][valid].mean()
            weight = weight * min(1, overlap / max(rule.sparse_overlap, 1e-9))
            scale = np.sqrt(
                weight
                * (1 - rule.overlap_weight + rule.overlap_weight * overlap / rule.reference_overlap)
            )
            scores.append(
                (np.clip(0.5 - (0.5 - hamming) * scale, 0, 1), hamming, valid.sum(), shift)
            )
    return scores
