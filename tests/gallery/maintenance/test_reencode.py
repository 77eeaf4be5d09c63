"""Re-encoding a gallery from its images."""

import shutil

import pytest

from osiriskit import Gallery, IrisError, Pipeline
from osiriskit.datasets import Dataset
from tests.gallery.maintenance.helpers import list_ids, list_records
from tests.gallery.storage_helpers import unpack_stored_gallery
from tests.helpers import REFERENCE


@pytest.mark.slow
def test_reencode_command_keeps_ids_and_lists_missing_samples(cli, eyes, tmp_path):
    shutil.copytree(eyes, moved_directory := tmp_path / "moved")
    names = ["001_L_01", "001_L_02", "002_R_01", "003_L_01", "004_L_01", "005_L_01", "007_L_01"]
    with Gallery(tmp_path / "g.db", "standard-1") as gallery:
        gallery.enroll_all((eyes / f"{name}.png", name[:3], name[4]) for name in names)
        gallery.enroll((eyes / "006_R_01.png").read_bytes(), "006", "R")
        gallery.enroll(eyes / "008_L_01.png", "nobody")
        gallery.enroll(eyes / "009_L_01.png", "009")
        gallery.remove_samples(2, 7, 10)
        expected_records, data = list_records(gallery), gallery.path.read_bytes()
    (moved_directory / "003_L_01.png").unlink()
    shutil.copy(eyes / "010_L_01.png", moved_directory / "004_L_01.png")
    arguments = "gallery", "reencode", "g.db", "moved", "--profile", "dense", "--json", "-o"
    result = cli(*arguments, "new.db")
    assert result.code == 3
    assert result.json["lost_subjects"] == ["003", "004", "nobody"]
    reasons = "no such file", "does not match", "no image"
    assert all(r in row["reason"] for r, row in zip(reasons, result.json["missing"], strict=True))
    with Gallery(tmp_path / "new.db") as new_gallery:
        reencoded_records = [
            row for row in expected_records if row[0] in ("001", "002", "005", "006")
        ]
        assert [(*r[:2], *r[3:5]) for r in list_records(new_gallery)] == [
            (*r[:2], *r[3:5]) for r in reencoded_records
        ]
        assert None not in [record.quality for record in new_gallery.list()]
        assert (
            new_gallery.identify(Pipeline("dense").encode(eyes / "006_R_03.png")).subject == "006"
        )
        assert new_gallery.check().subjects == 4
        assert new_gallery.path.stat().st_mode & 0o077 == 0
        assert cli(*arguments, "new.db").code == 3
        new_gallery.enroll(eyes / "011_L_01.png", "011")
        assert list_ids(new_gallery)[-1] == 11
    assert cli(*arguments, "new.db").code == 2
    for output_path in "g.db", "moved/manifest.csv", "moved/001_L_01.png":
        assert cli(*arguments, output_path, "--force").code == 2
    assert (tmp_path / "g.db").read_bytes() == data


def test_reencode_upgrades_a_gallery_of_format_1(tmp_path):
    image = REFERENCE / "images/a1.png"
    with Gallery(unpack_stored_gallery("1-gallery.db.gz", tmp_path)) as gallery:
        with pytest.raises(IrisError, match="no sample could be encoded"):
            gallery.reencode([(image, "b", "L")], tmp_path / "new.db")
        assert not (tmp_path / "new.db").exists()
        assert gallery.reencode([(image, "a", "L")], tmp_path / "new.db").reencoded == 1
    Gallery(tmp_path / "new.db").export(tmp_path / "out")
    assert (
        Dataset.load(tmp_path / "out").paths[0].read_bytes() == Pipeline().encode(image).to_bytes()
    )
