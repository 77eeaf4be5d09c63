"""Run the C++ OSIRIS binary at OSIRIS_BIN, which must accept the directory of a process.ini."""

import os
import subprocess
from pathlib import Path

from osiriskit import KernelBank, Points

BINARY = os.environ.get("OSIRIS_BIN")
SEGMENT = "Process segmentation = yes\nLoad original images = images/\n"
NORMALIZE = "Process normalization = yes\nLoad original images = images/\n"
ENCODE = "Process encoding = yes\n"
MATCH = "Process matching = yes\nSave matching scores = scores.txt\n"
_FILE_SETTINGS = (
    "Load List of images = list.txt\nLoad Gabor filters = filters.txt\n"
    "Load Application points = points.txt\n"
)
_KEYS_BY_KIND = {
    "contours": ("Load parameters", "Save contours parameters"),
    "mask": ("Load masks", "Save masks of iris"),
    "strip": ("Load normalized images", "Save normalized images"),
    "strip_mask": ("Load normalized masks", "Save normalized masks"),
    "code": ("Load iris codes", "Save iris codes"),
}


def format_load_settings(directory, *kinds):
    return "".join(f"{_KEYS_BY_KIND[kind][0]} = {directory}/\n" for kind in kinds)


def format_save_settings(directory, *kinds):
    return "".join(f"{_KEYS_BY_KIND[kind][1]} = {directory}/\n" for kind in kinds or _KEYS_BY_KIND)


def format_diameter_settings(*sizes):
    """Return the settings for `sizes`: the minimum and maximum of the pupil, then of the iris."""
    keys = (
        f"{bound} diameter for {part}"
        for part in ("pupil", "iris")
        for bound in ("Minimum", "Maximum")
    )
    return "".join(f"{key} = {size}\n" for key, size in zip(keys, sizes, strict=True))


def write_config(directory, settings, names, bank="stock"):
    directory = Path(directory)
    KernelBank.load(bank).save(directory / "filters.txt")
    Points.load().save(directory / "points.txt")
    (directory / "list.txt").write_text("\n".join(names) + "\n")
    (directory / "process.ini").write_text(settings + _FILE_SETTINGS)
    for line in settings.splitlines():
        if line.startswith("Save") and line.endswith("/"):
            (directory / line.partition("= ")[2]).mkdir(exist_ok=True)


def run_binary(directory, *, check=True):
    return subprocess.run([BINARY, f"{directory}/"], capture_output=True, check=check).returncode
