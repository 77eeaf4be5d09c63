"""Backups, exports and re-encodings replace only their own files, and leave no hidden copies."""

import os
import shutil
import signal

import pytest

from osiriskit import Gallery, Workers
from osiriskit.errors import BusyError, InvalidInputError
from osiriskit.gallery import pagination
from osiriskit.gallery.storage.staging import open_staging_directory
from tests.gallery.storage_helpers import (
    execute_sql,
    hold_read_transaction,
    make_seeded_template,
    unpack_stored_gallery,
)
from tests.helpers import REFERENCE, STORED, run_program

IMAGE = REFERENCE / "images/a1.png"


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "g.db", workers=Workers(1)) as gallery:
        gallery.enroll(IMAGE, "ann-name", "L")
        yield gallery


@pytest.fixture
def other_gallery(tmp_path):
    with Gallery(tmp_path / "other.db", workers=Workers(1)) as gallery:
        gallery.enroll_all([(make_seeded_template(0), "bob", "L"), (IMAGE, "ann-name", "L")])
        yield gallery


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def kill_command(directory, signal_name, *arguments):
    result = run_program("kill_before_rename", signal_name, "gallery", *arguments, cwd=directory)
    assert result.returncode == -signal.Signals[signal_name]


def test_export_refuses_export_of_other_gallery(gallery, other_gallery, tmp_path):
    gallery.export(directory := tmp_path / "export")
    expected = read_files(directory)
    with pytest.raises(InvalidInputError, match="export of another gallery"):
        other_gallery.export(directory)
    assert read_files(directory) == expected
    assert other_gallery.export(directory, force=True) == 2


def test_export_recognizes_format_2_export_by_its_templates(other_gallery, tmp_path):
    directory = shutil.copytree(STORED / "2-export", tmp_path / "export")
    with pytest.raises(InvalidInputError, match="export of another gallery"):
        other_gallery.export(directory)
    path = unpack_stored_gallery("2-gallery-kept.db.gz", tmp_path / "old")
    assert Gallery(path).export(directory) == 2


def test_reencode_refuses_output_of_other_gallery(gallery, other_gallery, tmp_path):
    arguments = [(IMAGE, "ann-name", "L")], (path := tmp_path / "new.db")
    gallery.reencode(*arguments)
    assert gallery.reencode(*arguments).reencoded == 1
    expected = path.read_bytes()
    with pytest.raises(InvalidInputError, match="of another gallery"):
        other_gallery.reencode(*arguments)
    assert path.read_bytes() == expected


def test_reencode_recognizes_output_of_format_1_gallery(other_gallery, tmp_path):
    path = unpack_stored_gallery("1-gallery.db.gz", tmp_path / "old")
    arguments = [(IMAGE, "a", "L")], tmp_path / "new.db"
    Gallery(path).reencode(*arguments)
    assert Gallery(path).reencode(*arguments).reencoded == 1
    with pytest.raises(InvalidInputError, match="of another gallery"):
        other_gallery.reencode(*arguments)


def test_reencode_keeps_digests_of_erased_subjects(other_gallery, tmp_path):
    other_gallery.backup(tmp_path / "backup.db")
    other_gallery.remove("bob")
    other_gallery.reencode([(IMAGE, "ann-name", "L")], tmp_path / "new.db")
    assert Gallery(tmp_path / "new.db").restore(tmp_path / "backup.db", force=True).samples == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_name", "arguments"),
    [
        ("SIGTERM", ["backup", "g.db", "copies/backup.db"]),
        ("SIGKILL", ["export", "g.db", "-o", "copies"]),
        ("SIGKILL", ["reencode", "g.db", "images.csv", "-o", "copies/new.db", "-j1"]),
    ],
)
def test_remove_deletes_partial_copy_of_killed_command(gallery, tmp_path, signal_name, arguments):
    (tmp_path / "images.csv").write_text(f"path,subject,eye\n{IMAGE},ann-name,L\n")
    kill_command(tmp_path, signal_name, *arguments)
    assert list(tmp_path.glob("copies/.*.part"))
    gallery.remove("ann-name")
    assert {path.name for path in read_files(tmp_path / "copies")} <= {".osiriskit"}
    assert not (tmp_path / "g.db-staging").exists()


@pytest.mark.slow
def test_backup_deletes_unregistered_partial_copy(gallery, tmp_path):
    kill_command(tmp_path, "SIGKILL", "backup", "g.db", "backup.db")
    shutil.rmtree(tmp_path / "g.db-staging")
    gallery.backup(tmp_path / "backup.db")
    assert not list(tmp_path.glob(".*.part"))


def test_remove_keeps_staging_directory_in_use(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr("osiriskit.gallery.storage.staging._LOCK_TIMEOUT_SECONDS", 0)
    with open_staging_directory(tmp_path / "backup.db", tmp_path / "g.db-staging") as directory:
        gallery.remove("ann-name")
        with pytest.raises(BusyError, match=r"backup\.db"):
            gallery.backup(tmp_path / "backup.db")
        assert directory.is_dir()


def test_backup_syncs_directory_after_rename(gallery, tmp_path, monkeypatch):
    path, sync_file, synced_after_rename = tmp_path / "copies/backup.db", os.fsync, []

    def record_sync(descriptor):
        if path.exists():
            synced_after_rename.append(os.fstat(descriptor).st_ino)
        sync_file(descriptor)

    monkeypatch.setattr(os, "fsync", record_sync)
    gallery.backup(path)
    assert path.parent.stat().st_ino in synced_after_rename


def test_backup_refuses_output_that_is_open(gallery, tmp_path):
    gallery.backup(path := tmp_path / "backup.db")
    with hold_read_transaction(path), pytest.raises(InvalidInputError, match="`force`"):
        gallery.backup(path)


def test_list_command_prints_valid_json_if_later_page_is_corrupt(gallery, cli, monkeypatch):
    monkeypatch.setattr(pagination, "_PAGE_SLOT_COUNT", 256)
    template = make_seeded_template(1)
    gallery.enroll_all([(template, f"subject-{index}", "") for index in range(256)], bulk=True)
    execute_sql(gallery.path, "DELETE FROM details WHERE slot = 256")
    result = cli("gallery", "list", "g.db", "--json")
    assert result.code == 2
    assert len(result.json) == 257
    assert result.json[-1]["error"] == "damaged"
