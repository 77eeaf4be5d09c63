"""A gallery under `os.chdir`, `os.fork`, other users and read-only media."""

import os
import pickle
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from filelock import FileLock

from osiriskit import Gallery
from osiriskit.errors import BusyError, InvalidInputError, StorageError
from osiriskit.gallery.storage import sidecars
from osiriskit.gallery.storage.database import Database, make_sqlite_uri
from osiriskit.gallery.storage.fork_barrier import ForkBarrier
from osiriskit.io.files import read_bytes
from tests.gallery.storage_helpers import (
    TEMPLATES_BY_SUBJECT,
    enroll_subjects,
    hold_read_transaction,
    read_program_output,
    read_subjects,
)

UNPRIVILEGED_UID = 65534
requires_root = pytest.mark.skipif(os.getuid() != 0, reason="changes the owners of files")


@pytest.fixture
def shared_directory():
    """Unlike `tmp_path`, it is accessible to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.mark.slow
@pytest.mark.parametrize("job_count", ["1", "2"])
def test_gallery_works_in_child_forked_during_searches(tmp_path, job_count):
    stdout = read_program_output("fork_during_searches", tmp_path / "g.db", job_count)
    assert stdout.split() == ["0"] * 5


def test_fork_barrier_refuses_child_that_inherited_connection():
    barrier = ForkBarrier()
    with barrier.track_connection():
        barrier.prepare_fork()
        barrier.resume_child()
    with pytest.raises(StorageError, match="forked"), barrier.track_connection():
        pass


@requires_root
def test_write_lock_created_by_root_belongs_to_gallery_owner(tmp_path):
    enroll_subjects(path := tmp_path / "g.db", "p0")
    os.chown(path, UNPRIVILEGED_UID, -1)
    (tmp_path / "g.db-lock").unlink()
    enroll_subjects(path, "p1")
    assert (tmp_path / "g.db-lock").stat().st_uid == UNPRIVILEGED_UID


@requires_root
def test_restore_by_root_keeps_owner_of_corrupt_gallery(tmp_path):
    enroll_subjects(path := tmp_path / "g.db", "p0")
    (gallery := Gallery(path)).backup(tmp_path / "backup.db")
    path.write_text("corrupt")
    os.chown(path, UNPRIVILEGED_UID, -1)
    gallery.restore(tmp_path / "backup.db", force=True)
    assert path.stat().st_uid == UNPRIVILEGED_UID


@pytest.mark.slow
def test_remove_replaces_inaccessible_lock_file(shared_directory):
    enroll_subjects(path := shared_directory / "g.db", "p0", "p1")
    os.chown(path, os.getuid() or UNPRIVILEGED_UID, -1)
    (shared_directory / "g.db-lock").chmod(0)
    assert read_program_output("run_gallery_as_user", path, "p0") == "p1\n"


@pytest.mark.slow
def test_gallery_reads_wal_without_shm_on_read_only_media(shared_directory, tmp_path):
    enroll_subjects(path := tmp_path / "g.db", "p0")
    with hold_read_transaction(path):
        enroll_subjects(path, "p1")
        for name in "g.db", "g.db-wal":
            (shared_directory / name).write_bytes((tmp_path / name).read_bytes())
            (shared_directory / name).chmod(0o444)
    shared_directory.chmod(0o555)
    assert read_program_output("run_gallery_as_user", shared_directory / "g.db") == "p0 p1\n"


def test_write_lock_timeout_raises_busy_error(tmp_path, monkeypatch):
    enroll_subjects(path := tmp_path / "g.db", "p0")
    monkeypatch.setattr(sidecars, "LOCK_TIMEOUT_SECONDS", 0.01)
    with FileLock(tmp_path / "g.db-lock"), pytest.raises(BusyError, match=r"g\.db-lock"):
        enroll_subjects(path, "p1")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"\\server\share\g.db", "file:////server/share/g.db"),
        (r"C:\my data\g#1.db", "file:///C:/my%20data/g%231.db"),
    ],
)
def test_make_sqlite_uri_has_no_authority(path, expected):
    assert make_sqlite_uri(PureWindowsPath(path)) == expected
    with closing(sqlite3.connect(f"{expected}?mode=memory", uri=True)) as connection:
        assert connection.execute("SELECT 1").fetchone() == (1,)


def test_gallery_path_may_hold_uri_characters(tmp_path):
    enroll_subjects(path := tmp_path / "a?b#c%41 é.db", "p0")
    assert read_subjects(path) == ["p0"]


def test_gallery_refuses_pickling(tmp_path):
    with pytest.raises(InvalidInputError, match="cannot be pickled"):
        pickle.dumps(Gallery(tmp_path / "g.db"))


def test_read_bytes_refuses_gallery_during_transaction(tmp_path):
    """Closing a second descriptor would release SQLite's POSIX locks."""
    enroll_subjects(path := tmp_path / "g.db", "p0")
    with pytest.raises(InvalidInputError, match="in use"):
        Database(path).run_read_transaction(lambda _: read_bytes(path, 2**30))


def test_gallery_uses_same_file_after_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    enroll_subjects("other.db", "p2")
    gallery, other_gallery = Gallery("g.db"), Gallery("other.db")
    gallery.enroll(TEMPLATES_BY_SUBJECT["p0"], "p0")
    gallery.backup("backup.db")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    gallery.enroll(TEMPLATES_BY_SUBJECT["p1"], "p1")
    gallery.merge(other_gallery)
    assert len(gallery) == 3
    with pytest.raises(InvalidInputError, match="2 samples added after the backup"):
        gallery.restore("../backup.db")
    with pytest.raises(InvalidInputError, match="also an input"):
        gallery.backup("../g.db", force=True)
    assert not list(Path.cwd().iterdir())
