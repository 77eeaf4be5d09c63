"""Print whether another process holds the write lock of the SQLite database `sys.argv[1]`."""

import sqlite3
import sys
from contextlib import closing

with closing(sqlite3.connect(sys.argv[1], timeout=0)) as connection:
    try:
        connection.execute("BEGIN IMMEDIATE")
        print("unlocked")
    except sqlite3.OperationalError:
        print("locked")
