"""Hold a SQLite write lock, and probe it from another process."""

import sqlite3
from contextlib import closing, contextmanager

from osiriskit.io.open_databases import OPEN_DATABASES
from tests.helpers import run_program


@contextmanager
def hold_write_lock(path):
    with OPEN_DATABASES.track_connection(path), closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a); BEGIN IMMEDIATE")
        yield


def is_locked(path):
    return run_program("probe_write_lock", path, check=True).stdout.strip() == "locked"
