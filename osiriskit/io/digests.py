"""Short SHA-256 digests, which identify files, models and settings."""

import hashlib
from pathlib import Path

from osiriskit.io.files import open_input


def compute_short_digest(data: bytes | memoryview) -> str:
    """Return the first 16 hex digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return `compute_short_digest` of the file at `path`, without loading it into memory."""
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
