"""Enroll, identify, verify and deduplicate irises, and maintain the gallery file."""

from osiriskit.gallery.gallery import Gallery
from osiriskit.gallery.maintenance.reencoding import Reencoding
from osiriskit.gallery.results import (
    Candidate,
    Duplicates,
    Enrolment,
    FusedCandidate,
    Identification,
)
from osiriskit.gallery.storage.integrity import Contents
from osiriskit.gallery.storage.page import Record
from osiriskit.gallery.storage.state import Change
from osiriskit.gallery.storage.store import Entry

__all__ = [
    "Candidate",
    "Change",
    "Contents",
    "Duplicates",
    "Enrolment",
    "Entry",
    "FusedCandidate",
    "Gallery",
    "Identification",
    "Record",
    "Reencoding",
]
