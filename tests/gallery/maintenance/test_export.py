"""Export of a gallery as a dataset."""

import pytest

from osiriskit import Gallery, IrisError
from osiriskit.datasets import Dataset
from tests.gallery.maintenance.helpers import TEMPLATES, UNUSUAL_NAMES
from tests.helpers import read_csv_rows


def test_export_writes_private_dataset_for_unusual_names(cli, tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all(
            (template, name, "L") for template, name in zip(TEMPLATES, UNUSUAL_NAMES, strict=False)
        )
        expected_paths = {*tmp_path.iterdir(), export_directory := tmp_path / "out"}
        assert cli("gallery", "export", "g.db", "-o", "out", "--json").json == {"exported": 10}
        assert set(tmp_path.iterdir()) == expected_paths
        assert not any(
            path.stat().st_mode & 0o077 for path in [export_directory, *export_directory.rglob("*")]
        )
        samples = Dataset.load(export_directory).samples
        assert [(sample.subject, sample.eye) for sample in samples] == [
            (name, "L") for name in UNUSUAL_NAMES
        ]
        assert [sample.path.read_bytes() for sample in samples] == [
            t.to_bytes() for t in TEMPLATES[:10]
        ]
        rows = [
            (int(row["id"]), int(row["quality"]))
            for row in read_csv_rows(export_directory / "templates.csv")
        ]
        assert rows == [(record.id, record.quality) for record in gallery.list()]
    assert cli("gallery", "enroll", "h.db", "out", "--profile", "out/profile.json").code == 0


def test_export_deletes_removed_samples_and_keeps_other_files(gallery, tmp_path):
    gallery.export(export_directory := tmp_path / "out")
    removed_path, edited_removed_path, remaining_path, *_ = Dataset.load(export_directory).paths
    (user_file := removed_path.with_name("mine.iris")).write_bytes(removed_path.read_bytes())
    edited_removed_path.write_text("edited")
    gallery.remove("person-0")
    assert gallery.export(export_directory) == 4
    assert not removed_path.exists()
    assert edited_removed_path.read_text() == "edited"
    assert user_file.exists()
    for edited_path in (
        remaining_path,
        export_directory / "templates.csv",
        export_directory / "profile.json",
    ):
        edited_path.write_text("edited")
        with pytest.raises(IrisError, match="`force`"):
            gallery.export(export_directory)
        assert edited_path.read_text() == "edited"
        assert gallery.export(export_directory, force=True) == 4
    gallery.remove("person-1", "person-2")
    assert gallery.export(export_directory) == 0
    assert set(export_directory.glob("*/*")) == {user_file, edited_removed_path}


def test_export_replaces_empty_template_file(gallery, tmp_path):
    gallery.export(tmp_path / "out")
    path = Dataset.load(tmp_path / "out").paths[0]
    path.write_bytes(b"")
    gallery.export(tmp_path / "out")
    assert path.read_bytes() == TEMPLATES[0].to_bytes()
