"""Builders and inspectors of gallery files, for the storage and maintenance tests."""

import gzip
import os
import sqlite3
import sys
from contextlib import closing, contextmanager

import numpy as np

from osiriskit import Gallery
from osiriskit.matching.packed_codes import pack_unrotated_codes
from tests.helpers import ROOT, STORED, make_random_template, run_program

PAGE_BYTES = 16384
PROGRAM_ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
"""The environment in which a program in tests/programs can import `tests`."""


def make_seeded_template(seed):
    return make_random_template(np.random.default_rng(seed))


TEMPLATES_BY_SUBJECT = {f"p{seed}": make_seeded_template(seed) for seed in range(8)}


def enroll_subjects(path, *subjects):
    with Gallery(path) as gallery:
        gallery.enroll_all([(TEMPLATES_BY_SUBJECT[subject], subject, "L") for subject in subjects])


def read_subjects(path):
    with Gallery(path) as gallery:
        return [record.subject for record in gallery.list()]


def unpack_stored_gallery(name, directory):
    """Decompress the gallery `name` of tests/stored to `directory`/g.db, and return that path."""
    directory.mkdir(exist_ok=True)
    path = directory / "g.db"
    path.write_bytes(gzip.decompress((STORED / name).read_bytes()))
    return path


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@contextmanager
def hold_read_transaction(path):
    """Keep a read transaction open on `path`, so that later changes stay in the WAL."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("BEGIN; SELECT * FROM subjects")
        yield


def make_search_patterns(template, subject):
    """Return byte strings that reveal `subject` or `template` in a file."""
    words = pack_unrotated_codes(template.scheme, template.planes[None])[0]
    planes = template.planes[:-1].tobytes()
    return [
        subject.encode(),
        *(planes[offset : offset + 12] for offset in range(0, len(planes), 256)),
        *(word.tobytes() for word in words[1::7]),
    ]


def choose_used_offsets(rng, data, offset_count):
    """Return random offsets near nonzero bytes of `data`, with equal weight for each page.

    Most of a small gallery is unused zeros, and most of the remainder is templates.
    """
    offsets = np.flatnonzero(np.convolve(np.frombuffer(data, np.uint8), np.ones(9), "same"))
    weights = 1 / np.bincount(offsets // PAGE_BYTES)[offsets // PAGE_BYTES]
    return rng.choice(offsets, offset_count, p=weights / weights.sum())


def flip_bit(data, offset, bit_index):
    return data[:offset] + bytes([data[offset] ^ 1 << int(bit_index)]) + data[offset + 1 :]


def read_program_output(name, *arguments):
    """Run the program `name`, assert that it succeeds, and return its stdout."""
    result = run_program(name, *arguments, env=PROGRAM_ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    return result.stdout
