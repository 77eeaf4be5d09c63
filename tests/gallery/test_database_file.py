"""The gallery file: corruption, stale WALs, read-only access and legacy formats."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock, Timeout

from osiriskit import Gallery, IrisError, Workers
from osiriskit.gallery.search import index
from tests.gallery.storage_helpers import (
    PAGE_BYTES,
    TEMPLATES_BY_SUBJECT,
    choose_used_offsets,
    enroll_subjects,
    execute_sql,
    flip_bit,
    hold_read_transaction,
    read_subjects,
    unpack_stored_gallery,
)
from tests.helpers import REFERENCE, ROOT, STORED


def run_queries(path):
    with Gallery(path, workers=Workers(1)) as gallery:
        identifications = gallery.identify_all(
            [TEMPLATES_BY_SUBJECT["p0"], TEMPLATES_BY_SUBJECT["p2"], TEMPLATES_BY_SUBJECT["p7"]]
        )
        return identifications, gallery.verify(TEMPLATES_BY_SUBJECT["p0"], "p0"), gallery.list()


@pytest.mark.slow
@pytest.mark.parametrize("flip_count", [150, 4000])
def test_gallery_returns_correct_result_or_raises_after_bit_flip(tmp_path, flip_count):
    enroll_subjects(path := tmp_path / "g.db", "p0", "p1", "p2", "p3")
    with Gallery(path) as gallery:
        gallery.remove("p1")
    expected, data = run_queries(path), path.read_bytes()
    rng = np.random.default_rng(flip_count)
    error_count = 0
    for offset in choose_used_offsets(rng, data, flip_count):
        path.write_bytes(flip_bit(data, offset, rng.integers(8)))
        try:
            assert run_queries(path) == expected
        except IrisError:
            error_count += 1
    assert 0 < error_count < flip_count


@pytest.mark.slow
def test_gallery_of_format_1_raises_only_iris_error_after_bit_flip(tmp_path):
    path, rng = unpack_stored_gallery("1-gallery.db.gz", tmp_path), np.random.default_rng(0)
    data = path.read_bytes()
    page_offsets = np.arange(0, len(data), PAGE_BYTES)[:, None]
    offsets = (page_offsets + np.r_[:120, PAGE_BYTES - 200 : PAGE_BYTES]).ravel()
    error_count = 0
    for offset in rng.choice(offsets, 1500):
        path.write_bytes(flip_bit(data, offset, rng.integers(8)))
        try:
            with Gallery(path, workers=Workers(1)) as gallery:
                gallery.identify(STORED / "1-standard.iris")
                gallery.list()
        except IrisError:
            error_count += 1
    assert error_count


@pytest.fixture
def crashed_gallery_path(tmp_path):
    """A gallery with p0 and p1 in its main file and p2 only in its WAL, and a backup with p0."""
    enroll_subjects(path := tmp_path / "g.db", "p0")
    shutil.copy(path, tmp_path / "backup")
    enroll_subjects(path, "p1")
    with hold_read_transaction(path):
        enroll_subjects(path, "p2")
        contents_by_path = {
            file_path: file_path.read_bytes() for file_path in (path, tmp_path / "g.db-wal")
        }
    for file_path, data in contents_by_path.items():
        file_path.write_bytes(data)
    return path


def test_gallery_replays_its_wal_after_kill(crashed_gallery_path):
    assert read_subjects(crashed_gallery_path) == ["p0", "p1", "p2"]


def test_gallery_discards_wal_of_deleted_gallery(crashed_gallery_path):
    crashed_gallery_path.unlink()
    enroll_subjects(crashed_gallery_path, "p5")
    assert read_subjects(crashed_gallery_path) == ["p5"]


def test_gallery_discards_wal_of_overwritten_gallery(crashed_gallery_path):
    shutil.copy(crashed_gallery_path.with_name("backup"), crashed_gallery_path)
    assert read_subjects(crashed_gallery_path) == ["p0"]


def test_gallery_detects_overwritten_file_while_open(tmp_path):
    enroll_subjects(tmp_path / "other.db", "p3")
    enroll_subjects(path := tmp_path / "g.db", "p0")
    with Gallery(path) as gallery:
        assert not gallery.enroll(TEMPLATES_BY_SUBJECT["p0"], "p0")
        assert gallery.identify(TEMPLATES_BY_SUBJECT["p0"]).subject == "p0"
        shutil.copy(tmp_path / "other.db", path)
        assert gallery.identify(TEMPLATES_BY_SUBJECT["p0"]).subject is None
        assert gallery.identify(TEMPLATES_BY_SUBJECT["p3"]).subject == "p3"
        assert gallery.enroll(TEMPLATES_BY_SUBJECT["p0"], "p0")


def test_remove_command_rejects_unknown_name_after_interrupted_removal(cli, tmp_path, monkeypatch):
    enroll_subjects(tmp_path / "g.db", "p0", "p1")
    with monkeypatch.context() as patch:
        patch.setattr("osiriskit.gallery.storage.database.Database.truncate_wal", lambda *_: False)
        assert cli("gallery", "remove", "g.db", "p0").code == 2
    assert cli("gallery", "remove", "g.db", "TYPO").code == 2
    assert cli("gallery", "remove", "g.db", "p0").code == 0
    assert cli("gallery", "remove", "g.db", "p0").code == 2


def test_gallery_creation_uses_rename_and_no_hard_link(tmp_path, monkeypatch):
    """FAT and some network file systems have no hard links."""
    destinations, replace = [], os.replace

    def record_rename(source, destination):
        assert os.stat(source).st_nlink == 1
        destinations.append(Path(destination))
        replace(source, destination)

    monkeypatch.setattr(os, "replace", record_rename)
    enroll_subjects(path := tmp_path / "g.db", "p0")
    assert path in destinations
    assert read_subjects(path) == ["p0"]


def test_sqlite_connect_gets_only_database_as_positional_argument(tmp_path, monkeypatch):
    """Python 3.15 made the other parameters keyword-only."""
    argument_counts, connect = [], sqlite3.connect

    def record_call(*arguments, **options):
        argument_counts.append(len(arguments))
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", record_call)
    enroll_subjects(tmp_path / "g.db", "p0")
    assert set(argument_counts) == {1}


def test_database_commits_and_checkpoints_only_under_write_lock(tmp_path, monkeypatch):
    """Before 3.51.3, SQLite can lose pages if a checkpoint runs during a commit."""
    connect, observed_events = sqlite3.connect, []

    def is_locked():
        try:
            with FileLock(tmp_path / "g.db-lock", timeout=0):
                return False
        except Timeout:
            return True

    def connect_with_trace(*arguments, **options):
        def record_statement(sql):
            if sql == "COMMIT" or "wal_checkpoint" in sql:
                observed_events.append((sql == "COMMIT", is_locked()))
            if "wal_autocheckpoint=0" in sql:
                observed_events.append("autocheckpoint off")

        (connection := connect(*arguments, **options)).set_trace_callback(record_statement)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    enroll_subjects(tmp_path / "g.db", "p0")
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.remove("p0")
    assert set(observed_events) == {(True, True), (False, True), "autocheckpoint off"}


def test_identify_runs_concurrently_in_threads(tmp_path, monkeypatch):
    enroll_subjects(tmp_path / "g.db", "p0", "p1")
    barrier, find_nearest_subjects = threading.Barrier(2, timeout=5), index.find_nearest_subjects
    monkeypatch.setattr(
        index,
        "find_nearest_subjects",
        lambda *task: (barrier.wait(), find_nearest_subjects(*task))[1],
    )
    with Gallery(tmp_path / "g.db", workers=Workers(1)) as gallery, ThreadPoolExecutor(2) as pool:
        identifications = pool.map(
            gallery.identify, [TEMPLATES_BY_SUBJECT["p0"], TEMPLATES_BY_SUBJECT["p1"]]
        )
        assert [identification.subject for identification in identifications] == ["p0", "p1"]


@pytest.fixture(params=[1, 3], ids=["format 1", "format 3"])
def unprivileged_session(request):
    """A gallery's path, and a function that sends commands to an unprivileged process."""
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o777)
        path = unpack_stored_gallery("1-gallery.db.gz", directory)
        if request.param == 3:
            enroll_subjects(path, "p0")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "tests.programs.serve_gallery_as_user", path]
        with subprocess.Popen(command, cwd=ROOT, **pipes) as process:

            def send_command(line):
                print(line, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            path.chmod(0o444)
            assert process.stdout.readline() == "ready\n"
            yield path, send_command


@pytest.mark.slow
def test_identify_in_read_only_directory_detects_later_changes(unprivileged_session):
    path, send_command = unprivileged_session
    path.parent.chmod(0o555)
    assert send_command("identify") == "a"
    path.parent.chmod(0o755)
    path.chmod(0o644)
    with Gallery(path) as gallery:
        gallery.remove("a")
        assert send_command("identify") == "None"
        with hold_read_transaction(path):
            gallery.enroll(STORED / "1-standard.iris", "again")
            assert send_command("identify") == "again"


@pytest.mark.slow
def test_remove_succeeds_after_read_of_read_only_file(unprivileged_session):
    path, send_command = unprivileged_session
    for file_path in path, *path.parent.glob("g.db-*"):
        os.chown(file_path, os.getuid() or 65534, -1)
    path.chmod(0o400)
    assert send_command("identify") == "a"
    path.chmod(0o600)
    assert send_command("remove") == "1"


def test_gallery_migrates_format_1_only_at_first_write(tmp_path):
    path = unpack_stored_gallery("1-gallery-two-spellings.db.gz", tmp_path)
    initial_bytes, name, probe = path.read_bytes(), "José", REFERENCE / "images/a3.png"
    entries = [(name, "L", "a1.png"), (name, "L", "a2.png"), ("b", "", "b2.png")]
    with Gallery(path) as gallery:
        identification = gallery.identify(probe)
        assert [candidate.subject for candidate in identification.candidates] == [name, "b"]
        assert gallery.list() == entries
        assert gallery.dedupe().pairs == []
        with pytest.raises(IrisError, match="no subject"):
            gallery.remove("gone")
        assert path.read_bytes() == initial_bytes
        assert gallery.enroll(TEMPLATES_BY_SUBJECT["p0"], "p0")
        assert path.read_bytes()[60:64] == b"\0\0\0\3"
        assert gallery.list()[:3] == entries
        assert gallery.identify(probe).candidates[0] == identification.candidates[0]
        assert gallery.remove(unicodedata.normalize("NFD", name)) == 2
    assert b"Jos" not in path.read_bytes()


def test_migrate_store_changes_nothing_on_failure(tmp_path):
    path = unpack_stored_gallery("1-gallery.db.gz", tmp_path)
    execute_sql(path, "UPDATE templates SET planes = zeroblob(length(planes))")
    initial_bytes = path.read_bytes()
    with pytest.raises(IrisError, match="corrupt"):
        enroll_subjects(path, "p0")
    assert path.read_bytes() == initial_bytes
