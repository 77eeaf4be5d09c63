"""Shared data and readers of the maintenance tests."""

from tests.gallery.storage_helpers import make_seeded_template

TEMPLATES = [make_seeded_template(seed) for seed in range(12)]


UNUSUAL_NAMES = [
    "../../out",
    "Ann",
    "ann",
    "=1+1",
    'a,"b";\nc',
    "CON",
    "/tmp/x",
    "José",
    "x" * 1000,
    "'+",
]


def list_records(gallery):
    return [(*record, record.id, record.date, record.quality) for record in gallery.list()]


def list_ids(gallery):
    return [record.id for record in gallery.list()]
