"""Files that released versions stored from synthetic eyes open in this version."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from osiriskit import Gallery, Pipeline, Segmentation, Template, compare, read_image, segment
from osiriskit.deep import load_model
from osiriskit.errors import MismatchError
from osiriskit.geometry import Contour
from osiriskit.segmentation import NetworkSegmenter
from tests.gallery.storage_helpers import (
    unpack_stored_gallery,
)
from tests.helpers import REFERENCE, STORED

A1, A2, B1 = (REFERENCE / f"images/{name}.png" for name in ("a1", "a2", "b1"))


def load_pinned_segmentation(kind):
    """Return the stored segmentation of `A1` whose contours are of that `kind`."""
    arrays = np.load(STORED / "pins/segmentation.npz")
    pupil, iris = (
        Contour(arrays[f"{kind}_{boundary}"], arrays[f"{kind}_{boundary}_angles"])
        for boundary in ("pupil", "iris")
    )
    return Segmentation(pupil, iris, arrays[f"{kind}_mask"], kind)


@pytest.mark.parametrize("profile", ["standard", "dense", "osiris"])
def test_compare_matches_template_of_format_1(profile):
    template = STORED / f"1-{profile}.iris"
    original_profile = profile if profile == "osiris" else f"{profile}-1"
    segmentation = load_pinned_segmentation("osiris" if profile == "osiris" else "smooth")
    assert (
        Pipeline(original_profile, segmenter=lambda _: segmentation).match(A1, template).hamming
        < 0.02
    )
    assert Pipeline(segmenter=lambda _: segmentation).match(A1, template).hamming < 0.13
    assert [compare(image, template).decision for image in (A2, B1)] == ["match", "no match"]


def test_pipeline_loads_profile_of_format_1():
    assert (
        Pipeline(STORED / "1-profile.json").match(A2, STORED / "1-standard.iris").decision
        == "match"
    )


def test_pipeline_adds_guard_to_custom_profile_and_keeps_its_thresholds():
    stored_data = json.loads((STORED / "1-profile.json").read_text())
    profile = Pipeline(STORED / "1-profile.json").profile
    assert profile.matcher.rule.overlap_weight == stored_data["rule"]["scaling"]
    assert list(profile.calibration.distances) == stored_data["thresholds"]["distances"]
    assert profile.matcher.refinement is None
    assert profile.matcher.guard == Pipeline().profile.matcher.guard


def test_gallery_upgrades_stored_bundled_profile(tmp_path):
    with Gallery(unpack_stored_gallery("1-gallery.db.gz", tmp_path)) as gallery:
        assert gallery.identify(A2).threshold == Pipeline().threshold
        expected = compare(A2, STORED / "1-standard.iris").distance
        assert gallery.verify(A2, "a").distance == expected
        assert expected != Pipeline("standard-1").match(A2, STORED / "1-standard.iris").distance


def test_gallery_upgrades_stored_profile_with_other_kernels(tmp_path):
    original_pipeline = Pipeline("standard-1", kernels="learned-1")
    with Gallery(tmp_path / "g.db", replace(original_pipeline.profile, name="standard")) as gallery:
        gallery.enroll(old_template := original_pipeline.encode(A1), "a")
    with Gallery(tmp_path / "g.db") as gallery:
        assert gallery.verify(A2, "a").distance == compare(A2, old_template).distance


def test_gallery_opens_format_1(tmp_path):
    with Gallery(unpack_stored_gallery("1-gallery.db.gz", tmp_path)) as gallery:
        assert gallery.list() == [("a", "L", "a1.png")]
        assert gallery.enroll(B1, "b")
        assert [gallery.identify(image).subject for image in (A2, B1)] == ["a", "b"]


@pytest.mark.slow
def test_load_model_reads_format_1():
    distance = Pipeline(load_model(STORED / "1-model.safetensors")).match(A1, B1).distance
    assert distance == pytest.approx(0.556, abs=0.01)


def test_compare_matches_format_1_wide_strip_with_unscaled_points():
    assert compare(A1, STORED / "1-wide-strip.iris").hamming < 0.02


def test_match_keeps_format_1_padding_of_even_kernels():
    stored_data, kernel_path = (
        Template.load(STORED / "1-even-kernels.iris"),
        REFERENCE / "filters-even.txt",
    )
    for pipeline in Pipeline(kernels=kernel_path), Pipeline("osiris", kernels=kernel_path):
        assert pipeline.match(A1, stored_data).hamming < 0.02


def test_pipeline_loads_profile_and_template_of_format_2():
    pipeline, template = Pipeline(STORED / "2-profile.json"), STORED / "2-standard.iris"
    assert pipeline.match(A1, template).hamming < 0.02
    assert [pipeline.match(image, template).decision for image in (A2, B1)] == ["match", "no match"]


def test_compare_matches_dense_template_of_format_2():
    template = STORED / "2-dense.iris"
    assert compare(A1, template).hamming < 0.02
    assert [compare(image, template).decision for image in (A2, B1)] == ["match", "no match"]


@pytest.mark.parametrize("suffix", ["onnx", pytest.param("safetensors", marks=pytest.mark.slow)])
def test_load_model_reads_format_2_and_matches_its_template(suffix):
    pipeline = Pipeline(load_model(STORED / f"2-model.{suffix}"), fmr=0.1)
    matches = [pipeline.match(image, STORED / "2-embedding.iris") for image in (A1, A2, B1)]
    assert [match.distance for match in matches] == pytest.approx([0, 0.139, 0.563], abs=0.01)
    assert [match.decision for match in matches] == ["match", "match", "no match"]


def test_gallery_opens_format_2(tmp_path):
    with Gallery(unpack_stored_gallery("2-gallery.db.gz", tmp_path)) as gallery:
        assert [gallery.identify(image).subject for image in (A2, B1)] == ["a", None]
        assert gallery.check().samples == 1
        assert len(gallery.list()) == 1


def test_gallery_reads_ids_dates_qualities_and_log_of_format_2(tmp_path):
    with Gallery(unpack_stored_gallery("2-gallery-kept.db.gz", tmp_path)) as gallery:
        assert [
            (*record, record.id, record.date.year, record.quality) for record in gallery.list()
        ] == [
            ("a", "L", "a1.png", 1, 2026, 87),
            ("b", "", "b2.png", 4, 2026, None),
        ]
        actions = ["create", "enroll", "remove", "restore", "merge"]
        assert [change.action for change in gallery.log()] == actions
        assert gallery.check().samples == 2
        assert [gallery.identify(image).subject for image in (A2, B1)] == ["a", "b"]


def test_restore_accepts_backup_of_format_2(tmp_path):
    backup_path = unpack_stored_gallery("2-gallery-kept.db.gz", tmp_path / "backups")
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.restore(backup_path)
        assert [record.id for record in gallery.list()] == [1, 4]
        assert gallery.check().format == 3
        assert gallery.identify(A2).subject == "a"


def test_export_updates_export_of_format_2(tmp_path):
    export_directory = shutil.copytree(STORED / "2-export", tmp_path / "export")
    with Gallery(tmp_path / "g.db", export_directory / "profile.json") as gallery:
        assert gallery.enroll_all(export_directory).enrolled == 2
        assert [gallery.identify(image).subject for image in (A2, B1)] == ["a", "b"]
        gallery.remove("b")
        assert gallery.export(export_directory) == 1
        assert len(list(export_directory.glob("*/*.iris"))) == 1


def test_pipeline_keeps_id_of_stored_normalizer():
    template = STORED / "2-own-normalizer.iris"
    assert Pipeline(normalizer=STORED / "2-normalizer.npz").match(A1, template).hamming < 0.02
    with pytest.raises(MismatchError):
        compare(STORED / "2-standard.iris", template)


def test_network_segmenter_loads_stored_model():
    segmenter, image = NetworkSegmenter(STORED / "2-segmenter.onnx"), read_image(A1)
    custom_circle, bundled_circle = (
        segment(image, segmenter).iris.circle,
        segment(image).iris.circle,
    )
    assert custom_circle != bundled_circle
    assert custom_circle == pytest.approx(bundled_circle, abs=2)
