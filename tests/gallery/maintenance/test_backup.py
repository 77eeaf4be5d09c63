"""`check`, `backup` and `restore`."""

import shutil

import numpy as np
import pytest

from osiriskit import Gallery, IrisError, Pipeline, Workers
from osiriskit.errors import DamagedError
from tests.gallery.maintenance.helpers import TEMPLATES, list_ids, list_records
from tests.gallery.storage_helpers import (
    choose_used_offsets,
    execute_sql,
    flip_bit,
    hold_read_transaction,
    make_search_patterns,
    unpack_stored_gallery,
)
from tests.helpers import make_random_template

CORRUPTING_SQL_BY_MESSAGE = {
    "template of sample 3": "UPDATE templates SET planes = zeroblob(length(planes)) WHERE slot = 2",
    "labels of sample 2": "UPDATE samples SET label = CAST('L' AS BLOB) WHERE slot = 1",
    "labels of sample 1": "UPDATE subjects SET name = CAST('other' AS BLOB) WHERE id = 1",
    "erased sample 6": "UPDATE templates SET planes = randomblob(length(planes)) WHERE slot = 5",
    "row is missing": "DELETE FROM samples WHERE slot = 5",
    "shard 0 of the search index": "UPDATE shards SET records = zeroblob(length(records))",
    "entry 1 of the change log": "UPDATE log SET time = 5 WHERE id = 1",
    "4 subjects": "INSERT INTO subjects VALUES (NULL, CAST('nobody' AS BLOB))",
    "stored profile": "UPDATE settings SET profile = profile || ' '",
}


@pytest.mark.parametrize("expected_message", CORRUPTING_SQL_BY_MESSAGE)
def test_check_detects_corruption_that_restore_repairs(gallery, cli, tmp_path, expected_message):
    gallery.remove_samples(6)
    assert vars(gallery.backup(tmp_path / "b")) == cli("gallery", "check", "g.db", "--json").json
    backup_bytes, expected_records = (tmp_path / "b").read_bytes(), list_records(gallery)
    execute_sql(gallery.path, CORRUPTING_SQL_BY_MESSAGE[expected_message])
    for arguments in ["check", "g.db"], ["backup", "g.db", "b"], ["restore", "new.db", "g.db"]:
        result = cli("gallery", *arguments)
        assert result.code == 2
        assert expected_message in result.err
        assert "g.db: " in result.err
    assert (tmp_path / "b").read_bytes() == backup_bytes
    assert not (tmp_path / "new.db").exists()
    with Gallery(gallery.path) as reopened_gallery:
        reopened_gallery.restore(tmp_path / "b", force=True)
        assert list_records(reopened_gallery) == expected_records
        assert reopened_gallery.check().samples == 5


@pytest.mark.slow
def test_check_passes_only_harmless_bit_flips(gallery):
    def run_queries():
        with Gallery(gallery.path, workers=Workers(1)) as reopened_gallery:
            return (
                list_records(reopened_gallery),
                reopened_gallery.log(),
                reopened_gallery.identify_all(TEMPLATES[:6]),
                reopened_gallery.verify(TEMPLATES[0], "person-0", TEMPLATES[1]),
            )

    expected, data = run_queries(), gallery.path.read_bytes()
    passed_count = 0
    for offset in choose_used_offsets(np.random.default_rng(0), data, 600):
        gallery.path.write_bytes(flip_bit(data, offset, offset % 8))
        try:
            Gallery(gallery.path, workers=Workers(1)).check()
        except IrisError:
            continue
        passed_count += 1
        assert run_queries() == expected
    assert 0 < passed_count < 400


def test_backup_includes_wal_and_is_private(gallery, tmp_path):
    with hold_read_transaction(gallery.path):
        gallery.enroll(TEMPLATES[6], "late")
        gallery.backup(backup := tmp_path / "copies/b")
    assert sorted(path.name for path in backup.parent.iterdir()) == [".osiriskit", "b"]
    assert backup.stat().st_mode & 0o077 == 0
    assert list_records(Gallery(backup)) == list_records(gallery)


def test_backup_command_replaces_only_earlier_backup(gallery, cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "link").symlink_to("g.db")
    shutil.copy(gallery.path, tmp_path / "other.db")
    for output_path in "g.db", "g.db-wal", "link", ".", "/dev/null":
        assert cli("gallery", "backup", "g.db", output_path, "--force").code == 2
    for name, expected_code in ("notes", 2), ("other.db", 2), ("b", 0), ("b", 0):
        assert cli("gallery", "backup", "g.db", name).code == expected_code
    assert (tmp_path / "notes").read_text() == "mine"
    Gallery(tmp_path / "b").enroll(TEMPLATES[7], "only here")
    assert cli("gallery", "backup", "g.db", "b").code == 2
    assert cli("gallery", "backup", "g.db", "b", "--force").code == 0


def test_backup_refuses_backup_of_other_gallery(gallery, cli, tmp_path):
    gallery.backup(tmp_path / "b")
    Gallery("h.db").enroll(TEMPLATES[7], "someone else")
    refused_result = cli("gallery", "backup", "h.db", "b")
    assert refused_result.err.startswith("Error: b: is a backup of another gallery")
    assert refused_result.code == 2
    assert len(Gallery("b")) == 6
    gallery.remove("person-0")
    assert gallery.backup(tmp_path / "b").samples == 4
    assert cli("gallery", "backup", "h.db", "b", "--force").code == 0


def test_backup_of_format_1_is_replaced_only_by_source_gallery(tmp_path):
    (gallery := Gallery(tmp_path / "other.db")).enroll(TEMPLATES[7], "someone else")
    with Gallery(
        unpack_stored_gallery("1-gallery-two-spellings.db.gz", tmp_path)
    ) as legacy_gallery:
        assert [legacy_gallery.backup(tmp_path / "b").format for _ in range(2)] == [1, 1]
        with pytest.raises(IrisError, match="backup of another gallery"):
            gallery.backup(tmp_path / "b")
        legacy_gallery.remove_samples(legacy_gallery.list()[-1].id)
        assert legacy_gallery.backup(tmp_path / "b").samples == 2


def test_restore_keeps_ids_and_never_reuses_them(gallery, cli, tmp_path):
    expected_records = list_records(gallery)
    gallery.backup(tmp_path / "b")
    gallery.remove_samples(1, 3)
    result = cli("gallery", "restore", "g.db", "b")
    assert result.code == 0
    assert "back 2 samples removed" in result.err
    gallery.enroll(TEMPLATES[6], "late")
    assert gallery.identify(TEMPLATES[6]).subject == "late"
    refused_result = cli("gallery", "restore", "g.db", "b")
    assert refused_result.code == 2
    assert "--force" in refused_result.err
    assert len(gallery) == 7
    assert cli("gallery", "restore", "g.db", "b", "--force").code == 0
    assert list_records(gallery) == expected_records
    assert gallery.identify(TEMPLATES[6]).subject is None
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(
        pattern in stored_bytes for pattern in make_search_patterns(TEMPLATES[6], "late")[1:]
    )
    gallery.enroll(TEMPLATES[7], "later")
    assert list_ids(gallery)[-1] == 8
    assert gallery.check().samples == 7
    assert [change.action for change in gallery.log()][-2:] == ["restore", "enroll"]


@pytest.mark.parametrize("content", [None, b"", b"a letter", "truncated", "another"])
def test_restore_command_requires_force_for_nonempty_file(gallery, cli, tmp_path, content, rng):
    gallery.backup(tmp_path / "b")
    if content == "another":
        Gallery(tmp_path / "h.db", "dense").enroll(
            make_random_template(rng, Pipeline("dense").profile.scheme), "x"
        )
    elif content is not None:
        truncated_bytes = gallery.path.read_bytes()[:40000]
        (tmp_path / "h.db").write_bytes(truncated_bytes if content == "truncated" else content)
    assert cli("gallery", "restore", "h.db", "b").code == (2 if content else 0)
    assert cli("gallery", "restore", "h.db", "b", "--force").code == 0
    assert list_records(Gallery(tmp_path / "h.db")) == list_records(gallery)
    assert (tmp_path / "h.db").stat().st_mode & 0o077 == 0
    for invalid_arguments in ["b", "b"], ["h.db", "absent"], [".", "b"]:
        assert cli("gallery", "restore", *invalid_arguments, "--force").code == 2


def test_restore_never_reuses_ids_of_truncated_file(gallery, tmp_path):
    gallery.backup(tmp_path / "b")
    gallery.enroll_all((TEMPLATES[index], f"late {index}", "") for index in range(6, 11))
    gallery.path.write_bytes(gallery.path.read_bytes()[:100_000])
    gallery.restore(tmp_path / "b", force=True)
    gallery.enroll(TEMPLATES[11], "later")
    assert list_ids(gallery)[-2:] == [6, 12]


def test_restore_keeps_ids_of_format_1_after_migration(tmp_path):
    with Gallery(
        path := unpack_stored_gallery("1-gallery-two-spellings.db.gz", tmp_path)
    ) as gallery:
        data, expected_records = path.read_bytes(), list_records(gallery)
        assert {row[-2:] for row in expected_records} == {(None, None)}
        assert gallery.log() == []
        assert gallery.backup(tmp_path / "b").format == 1
        assert gallery.export(tmp_path / "out") == 3
        assert path.read_bytes() == data
        gallery.remove_samples(expected_records[0][3])
        assert list_records(gallery) == expected_records[1:]
        assert gallery.check().format == 3
        gallery.restore(tmp_path / "b", force=True)
        assert list_records(gallery) == expected_records


def test_gallery_with_corrupt_counts_raises_on_every_use(gallery):
    execute_sql(gallery.path, "UPDATE counts SET slots = 5")
    for call in (
        len,
        Gallery.list,
        lambda g: g.enroll(TEMPLATES[7], "x"),
        lambda g: g.identify(TEMPLATES[0]),
    ):
        with pytest.raises(DamagedError):
            call(Gallery(gallery.path))
