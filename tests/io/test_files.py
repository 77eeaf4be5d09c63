import os

import pytest

from osiriskit import check
from osiriskit.errors import InvalidInputError, call_catching_errors
from osiriskit.io.digests import compute_file_digest
from osiriskit.io.files import defer_file_syncs, open_input, write_atomic
from osiriskit.io.limits import validate_integer
from osiriskit.sources.loading import load_source
from tests.io.locks import hold_write_lock, is_locked

pytestmark = pytest.mark.skipif(os.name == "nt", reason="tests POSIX locks and directory syncs")


@pytest.fixture
def sync_events(monkeypatch):
    """Record the inode of each fsync, and each rename."""
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    return events


@pytest.mark.parametrize("value", [True, False])
def test_validate_integer_rejects_bool(value):
    with pytest.raises(InvalidInputError, match=f"count must be an integer, got {value}"):
        validate_integer("count", value, 10, 0)


def test_write_atomic_syncs_file_before_rename_and_directory_after(tmp_path, sync_events):
    write_atomic(tmp_path / "a", b"content")
    assert sync_events == [(tmp_path / "a").stat().st_ino, "rename", tmp_path.stat().st_ino]


def test_defer_file_syncs_syncs_each_file_then_directory_once(tmp_path, sync_events):
    with defer_file_syncs():
        for index in range(20):
            write_atomic(tmp_path / str(index), b"content")
        assert sync_events == ["rename"] * 20
    assert sorted(sync_events[20:-1]) == sorted(path.stat().st_ino for path in tmp_path.iterdir())
    assert sync_events[-1] == tmp_path.stat().st_ino


@pytest.mark.parametrize("name", ["people.db", "people.png", "people.avi"])
def test_check_keeps_locks_of_database_in_scanned_directory(tmp_path, name):
    (tmp_path / "empty.png").touch()
    with hold_write_lock(tmp_path / name):
        list(check(tmp_path))
        assert is_locked(tmp_path / name)


@pytest.mark.parametrize("read_file", [load_source, compute_file_digest])
def test_open_input_rejects_link_to_open_database(tmp_path, read_file):
    with hold_write_lock(tmp_path / "people.db"):
        os.link(tmp_path / "people.db-shm", tmp_path / "link")
        assert "gallery that is in use" in str(call_catching_errors(read_file, tmp_path / "link"))
        assert is_locked(tmp_path / "people.db")


def test_open_input_defers_close_until_connection_ends(tmp_path):
    path = tmp_path / "people.db"
    path.touch()
    reader = open_input(path)
    file = reader.__enter__()
    with hold_write_lock(path):
        reader.__exit__(None, None, None)
        assert not file.closed
    assert file.closed
