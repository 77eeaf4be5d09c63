"""The tables of a gallery file, in each format. docs/formats.md describes them."""

import sqlite3

from osiriskit.errors import DamagedError, InvalidInputError

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"IRIS")

# Personal data is stored only in blobs of rows that are appended and never grow or get deleted.
# SQLite never moves such rows, so zeroing a blob in place leaves no copy. No index holds any of it.
# Each format only adds tables, so a migration copies no templates.
TABLE_DEFINITIONS_BY_FORMAT = {
    1: [
        "CREATE TABLE settings (profile TEXT NOT NULL)",
        "CREATE TABLE counts (slots INTEGER NOT NULL, removed INTEGER NOT NULL,"
        " unflushed INTEGER NOT NULL)",
        "CREATE TABLE subjects (id INTEGER PRIMARY KEY, name BLOB NOT NULL)",
        "CREATE TABLE samples (slot INTEGER PRIMARY KEY, subject INTEGER NOT NULL,"
        " label BLOB NOT NULL)",
        "CREATE TABLE templates (slot INTEGER PRIMARY KEY, planes BLOB NOT NULL)",
        "CREATE TABLE shards (id INTEGER PRIMARY KEY, subjects BLOB NOT NULL,"
        " records BLOB NOT NULL)",
        "CREATE INDEX samples_by_subject ON samples (subject)",
    ],
    2: [
        "CREATE TABLE state (token BLOB NOT NULL, events INTEGER NOT NULL, erasing BLOB NOT NULL,"
        " profile_sum BLOB NOT NULL, checksum BLOB NOT NULL)",
        "CREATE TABLE details (slot INTEGER PRIMARY KEY, sealed BLOB NOT NULL)",
        "CREATE TABLE shard_sums (id INTEGER PRIMARY KEY, sums BLOB NOT NULL)",
        "CREATE TABLE log (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, action TEXT NOT NULL,"
        " samples INTEGER NOT NULL, token BLOB NOT NULL, checksum BLOB NOT NULL)",
    ],
    3: [
        "CREATE TABLE metadata (slot INTEGER PRIMARY KEY, record BLOB NOT NULL)",
        "CREATE TABLE tombstones (record BLOB PRIMARY KEY) WITHOUT ROWID",
        "CREATE TABLE tombstone_count (id INTEGER PRIMARY KEY, row_count INTEGER NOT NULL,"
        " checksum BLOB NOT NULL)",
    ],
}

# Every transaction stores a new random token and the previous token, each after its prefix. A WAL
# can then be searched for the states that it belongs to.
CURRENT_TOKEN_PREFIX = b"\x89now\x89"
PREVIOUS_TOKEN_PREFIX = b"\x89was\x89"
TOKEN_BYTES = 16
NO_TOKEN = bytes(TOKEN_BYTES)
"""The token of a file that has no logged transaction."""


def read_format_version(connection: sqlite3.Connection) -> int:
    """Return the file's format version, or raise if it is not a gallery of a supported format."""
    (application_id,) = connection.execute("PRAGMA application_id").fetchone()
    if application_id != APPLICATION_ID:
        raise InvalidInputError(
            f"not an osiriskit gallery: application_id must be {APPLICATION_ID},"
            f" got {application_id}"
        )
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InvalidInputError(
            f"the gallery format must be at most {FORMAT_VERSION}, got {version};"
            " upgrade osiriskit to open it"
        )
    return version


def create_tables(connection: sqlite3.Connection, version: int) -> None:
    """Create the tables that format `version` introduced, and mark the file with that format."""
    for sql in TABLE_DEFINITIONS_BY_FORMAT[version]:
        connection.execute(sql)
    connection.execute(f"PRAGMA user_version={version}")


def validate_tables(connection: sqlite3.Connection, version: int) -> None:
    """Raise `DamagedError` unless the file has the tables of format `version` and no later ones."""
    definitions = {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
    if version < 1 or any(
        (table_version <= version)
        != (set(TABLE_DEFINITIONS_BY_FORMAT[table_version]) <= definitions)
        for table_version in TABLE_DEFINITIONS_BY_FORMAT
    ):
        raise make_corruption_error(f"the table definitions do not match format {version}")


def make_corruption_error(detail: str) -> DamagedError:
    return DamagedError(f"the gallery is corrupt ({detail}); restore it from a backup")
