"""Merging one gallery into another."""

import pytest

from osiriskit import Gallery, Pipeline
from osiriskit.errors import MismatchError, RefusedError
from tests.gallery.maintenance.helpers import TEMPLATES, list_records
from tests.helpers import make_noisy_copy, make_random_template


def test_merge_keeps_dates_and_qualities_and_combines_equal_names(
    gallery, cli, tmp_path, monkeypatch, rng
):
    with Gallery(tmp_path / "other.db") as other_gallery, monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1e9)
        noisy_template = make_noisy_copy(rng, TEMPLATES[0])
        other_gallery.enroll_all(
            [
                (TEMPLATES[6], "new", "R"),
                (noisy_template, "person-0", "L"),
                (TEMPLATES[1], "person-0", "R"),
            ]
        )
        patch.undo()
        assert cli("gallery", "merge", "g.db", "other.db", "--json").json["enrolled"] == 2
        assert list_records(gallery)[6:] == [
            (*record[:3], record[3] + 6, *record[4:]) for record in list_records(other_gallery)[:2]
        ]
        assert gallery.list()[-1].date.year == 2001
        assert gallery.merge(other_gallery).unchanged == 3
    assert gallery.log()[-1][1:] == ("merge", 2)
    assert gallery.check().subjects == 4
    for invalid_arguments in ["g.db", "g.db"], ["g.db", "absent"], ["absent", "g.db"]:
        assert cli("gallery", "merge", *invalid_arguments).code == 2


def test_merge_is_atomic(gallery, cli, tmp_path, monkeypatch, rng):
    monkeypatch.setattr("osiriskit.gallery.maintenance.merge._BATCH_SAMPLE_COUNT", 2)
    duplicate_sample, impostor_sample = (
        (make_noisy_copy(rng, TEMPLATES[6]), "twice", "L"),
        (TEMPLATES[8], "person-1", "L"),
    )
    new_samples = [(TEMPLATES[6], "new", "L"), (TEMPLATES[7], "newer", "L")]
    with Gallery(tmp_path / "other.db") as other_gallery:
        other_gallery.enroll_all(
            [*new_samples, (TEMPLATES[0], "alias", "R"), duplicate_sample, impostor_sample],
            bulk=True,
        )
    initial_bytes = gallery.path.read_bytes()
    with pytest.raises(RefusedError, match="nothing was merged") as error_info:
        gallery.merge(other_gallery.path)
    reasons = "matches subject person-0", "matches subject new", "does not match"
    assert all(
        reason in str(error)
        for reason, error in zip(reasons, error_info.value.refused, strict=True)
    )
    result = cli("gallery", "merge", "g.db", "other.db")
    assert result.code == 3
    assert "sample 3 of alias" in result.err
    assert gallery.path.read_bytes() == initial_bytes
    assert gallery.identify(TEMPLATES[6]).subject is None
    assert gallery.enroll(TEMPLATES[9], "next")
    assert gallery.enroll(TEMPLATES[6], "new")
    assert gallery.merge(other_gallery.path, force=True).enrolled == 4
    assert gallery.check().samples == 12


def test_merge_refuses_another_scheme(gallery, tmp_path, rng):
    Gallery(tmp_path / "d.db").enroll(
        make_random_template(rng, Pipeline("dense").profile.scheme), "x"
    )
    with pytest.raises(MismatchError, match=r"d\.db"):
        gallery.merge(tmp_path / "d.db", force=True)
