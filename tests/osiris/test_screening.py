"""The guard in process.ini jobs."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from osiriskit import Pipeline, Workers, read_image
from osiriskit.decision.reasons import Reason
from osiriskit.io.images.codecs import write_image
from osiriskit.matching.pairs import score_pairs
from osiriskit.osiris import job
from osiriskit.profile import Profile
from tests.helpers import render_image

pytestmark = pytest.mark.slow
MATCHING_SETTINGS = """
Process matching = yes
List of images = pairs.txt
Save matching scores = scores.txt
"""
IMAGE_SETTINGS = """
Process segmentation = yes
Process normalization = yes
Process encoding = yes
Load original images = eyes/
Gabor filters = stock
Save iris codes = saved/
Save normalized masks = saved/
"""
SAVED_FILE_SETTINGS = "Load iris codes = saved/\nLoad normalized masks = saved/\n"


def write_banded_images(cli, amplitude, period):
    cli("synth", "-o", "eyes", "--subjects", "8", "--samples", "2", "--eyes", "L")
    paths = sorted(Path("eyes").glob("*.png"))
    for path in paths:
        image = read_image(path)
        bands = amplitude * np.sin(np.arange(image.shape[1]) * 2 * np.pi / period)
        write_image(path, np.clip(image + bands, 0, 255).astype(np.uint8))
    Path("pairs.txt").write_text(
        "".join(f"{probe.name} {reference.name}\n" for probe, reference in combinations(paths, 2))
    )


def run_job(cli, settings):
    Path("process.ini").write_text(MATCHING_SETTINGS + "Application points = stock\n" + settings)
    result = cli("osiris", "process.ini", "--json")
    rows = map(str.split, Path("scores.txt").read_text().splitlines())
    return result, {(probe, reference): float(score) for probe, reference, score in rows}


def make_strict_pipeline(profile_name):
    """Return a pipeline whose guard withholds every match."""
    profile = Profile.load(profile_name)
    guard = replace(profile.matcher.guard, base_z_score=1000)
    return Pipeline(replace(profile, matcher=replace(profile.matcher, guard=guard)))


def find_false_matches(scores):
    threshold = Pipeline("osiris").threshold
    return [
        (probe, reference)
        for (probe, reference), score in scores.items()
        if probe[:3] != reference[:3] and score <= threshold
    ]


def test_osiris_command_withholds_banded_impostors_unless_it_loads_saved_codes(cli):
    write_banded_images(cli, 20, 40)
    result, scores = run_job(cli, IMAGE_SETTINGS)
    _, saved_file_scores = run_job(cli, SAVED_FILE_SETTINGS)
    false_matches = find_false_matches(saved_file_scores)
    assert false_matches
    assert not find_false_matches(scores)
    assert result.code == 3
    for probe, reference in false_matches:
        assert scores[probe, reference] == 1
        assert f"{probe}: not compared with {reference}" in result.err


def test_osiris_command_keeps_scores_that_the_standard_profile_confirms(cli, monkeypatch):
    write_banded_images(cli, 0, 40)
    _, expected = run_job(cli, IMAGE_SETTINGS)
    strict_guard = make_strict_pipeline("osiris").profile.matcher.guard
    monkeypatch.setattr("osiriskit.osiris.job._load_guard", lambda: strict_guard)
    result, scores = run_job(cli, IMAGE_SETTINGS)
    assert scores == expected
    assert result.code == 0


def test_find_withheld_pairs_releases_a_low_texture_match(tmp_path, monkeypatch):
    paths = [str(tmp_path / f"{seed}.png") for seed in (1, 2)]
    for seed, path in enumerate(paths, 1):
        write_image(path, render_image(seed=seed))
    pipelines = {name: make_strict_pipeline(name) for name in ("osiris", "standard")}
    monkeypatch.setattr(job, "Pipeline", lambda name, **_: pipelines[name])
    assert pipelines["osiris"].match(*paths).decision == "undecided"
    assert pipelines["standard"].match(*paths).reason_code == Reason.LOW_TEXTURE
    profile, pairs, workers = pipelines["osiris"].profile, np.array([[0, 1]]), Workers(1)
    templates = list(pipelines["osiris"].encode_all(paths, workers))
    scorer = profile.matcher.create_scorer(profile.scheme, templates)
    scores = score_pairs(scorer, pairs, workers)
    assert job.find_withheld_pairs(scorer, pairs, scores, paths, None, workers) == {}
