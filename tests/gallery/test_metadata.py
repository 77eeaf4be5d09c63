"""A sample keeps its template's metadata, in every format."""

import pytest

from osiriskit import Gallery, Pipeline, Template
from tests.gallery.storage_helpers import (
    TEMPLATES_BY_SUBJECT,
    execute_sql,
    unpack_stored_gallery,
)
from tests.helpers import REFERENCE

IMAGE = REFERENCE / "images/a1.png"


def export_metadata(gallery, directory):
    gallery.export(directory)
    return [Template.load(path).metadata for path in sorted(directory.glob("*/*.iris"))]


@pytest.mark.parametrize(("version", "is_restored"), [(1, False), (2, True)])
def test_migration_derives_metadata_from_mask(tmp_path, version, is_restored):
    with Gallery(unpack_stored_gallery(f"{version}-gallery.db.gz", tmp_path)) as gallery:
        (expected,) = export_metadata(gallery, tmp_path / "before")
        assert expected.restored == is_restored
        gallery.enroll(TEMPLATES_BY_SUBJECT["p0"], "p0")
        assert gallery.check().format == 3
        assert export_metadata(gallery, tmp_path / "after") == [expected, None]


def test_migration_allows_removal_of_corrupt_template(tmp_path):
    path = unpack_stored_gallery("2-gallery-kept.db.gz", tmp_path)
    execute_sql(path, "UPDATE templates SET planes = zeroblob(length(planes)) WHERE slot = 3")
    with Gallery(path) as gallery:
        assert gallery.remove_samples(4) == 1
        assert gallery.check().samples == 1
        assert export_metadata(gallery, tmp_path / "export")[0].restored


def test_gallery_keeps_metadata_until_removal(tmp_path):
    Gallery(unpack_stored_gallery("1-gallery.db.gz", tmp_path)).reencode(
        [(IMAGE, "a", "L")], tmp_path / "new"
    )
    with Gallery(tmp_path / "new") as gallery:
        gallery.backup(tmp_path / "backup")
        gallery.remove("a")
    expected = Pipeline().encode(IMAGE).metadata
    assert expected.restored
    assert export_metadata(Gallery(tmp_path / "backup"), tmp_path / "export") == [expected]
    assert execute_sql(tmp_path / "new", "SELECT record FROM metadata") == [(bytes(12),)]
