"""Removal of single samples by id."""

import pytest

from osiriskit import IrisError
from tests.gallery.maintenance.helpers import TEMPLATES, list_ids
from tests.gallery.storage_helpers import make_search_patterns
from tests.helpers import make_noisy_copy


def test_remove_samples_zeroes_bytes_and_never_reuses_id(gallery, cli, tmp_path, rng):
    def read_gallery_bytes():
        return b"".join(path.read_bytes() for path in tmp_path.glob("g.db*"))

    (noisy_template := make_noisy_copy(rng, TEMPLATES[0], 0.3)).save(
        template_path := tmp_path / "blurred.iris"
    )
    gallery.enroll(template_path, "person-0", "L", force=True)
    assert all(
        pattern in read_gallery_bytes()
        for pattern in make_search_patterns(noisy_template, "blurred")[:2]
    )
    for invalid_arguments in (
        ["--sample", 7, "--sample", 8],
        ["person-0", "--sample", 7],
        [],
        ["--sample", 0],
    ):
        assert cli("gallery", "remove", "g.db", *invalid_arguments).code == 2
        assert len(gallery) == 7
    assert cli("gallery", "remove", "g.db", "--sample", 7).code == 0
    assert cli("gallery", "remove", "g.db", "--sample", 7).code == 2
    assert not any(
        pattern in read_gallery_bytes()
        for pattern in make_search_patterns(noisy_template, "blurred")
    )
    assert gallery.verify(TEMPLATES[0], "person-0").decision == "match"
    assert gallery.remove_samples(1, 2, 2) == 2
    assert b"person-0" not in read_gallery_bytes()
    gallery.enroll(TEMPLATES[0], "person-0")
    assert list_ids(gallery) == [3, 4, 5, 6, 8]
    assert gallery.check().subjects == 3


def test_remove_samples_completes_interrupted_removal(gallery, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("osiriskit.gallery.storage.database.Database.truncate_wal", lambda *_: False)
        with pytest.raises(IrisError, match="again"):
            gallery.remove_samples(3)
    assert gallery.remove_samples(3) == 0
