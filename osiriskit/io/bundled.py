"""Locate the bundled kernel banks, sampling points and profiles by name."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path

from osiriskit.errors import NotFoundError
from osiriskit.io.files import FilePath

_SUFFIXES_BY_KIND = {"kernels": ".txt", "points": ".txt", "profiles": ".json"}


@cache
def list_bundled_names(kind: str) -> list[str]:
    """Return the sorted names of the bundled resources of `kind`."""
    return sorted(
        path.stem for path in _get_resource_directory(kind).glob(f"*{_SUFFIXES_BY_KIND[kind]}")
    )


def locate_resource(kind: str, name: FilePath) -> tuple[Path, str]:
    """Return the path of the resource `name`, and its bundled name or "" for a custom file."""
    bundled_names = list_bundled_names(kind)
    if isinstance(name, str) and name.lower() in bundled_names:
        return (
            _get_resource_directory(kind) / f"{name.lower()}{_SUFFIXES_BY_KIND[kind]}",
            name.lower(),
        )
    if not Path(name).exists():
        raise NotFoundError(
            f"no such file, and not one of the bundled {kind} ({', '.join(bundled_names)})", name
        )
    return Path(name), ""


def locate_setting_files(**settings: object) -> list[Path]:
    """Return the paths of those `settings` that are bundled names or paths, keyed by kind."""
    return [
        locate_resource(kind, name)[0]
        for kind, name in settings.items()
        if isinstance(name, str | os.PathLike)
    ]


@cache
def _get_resource_directory(kind: str) -> Path:
    """Import the directory of `kind`, since kernels/ and points/ are top-level in a checkout."""
    return Path(next(iter(import_module(f"osiriskit.{kind}").__path__)))
