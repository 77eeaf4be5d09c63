"""Parse process.ini, with the keys of the original OSIRIS or of its fork, and its image list."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from pathlib import Path

from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import bundled, limits
from osiriskit.io.files import FilePath, read_text
from osiriskit.io.osiris_files import SUFFIXES_BY_KIND
from osiriskit.io.text.tables import Table
from osiriskit.segmentation import Diameters

_log = logging.getLogger(__name__)

# Each key, with the field of `JobConfig` and the entry of that field that it sets.
_FIELDS_BY_KEY = {
    "Process segmentation": ("flags", "segmentation"),
    "Process normalization": ("flags", "normalization"),
    "Process encoding": ("flags", "encoding"),
    "Process matching": ("flags", "matching"),
    "Use the mask provided by osiris": ("flags", "mask"),
    "List of images": ("files", "list"),
    "Gabor filters": ("files", "kernels"),
    "Application points": ("files", "points"),
    "Load List of images": ("files", "list"),
    "Load Gabor filters": ("files", "kernels"),
    "Load Application points": ("files", "points"),
    "Save matching scores": ("files", "scores"),
    "Load original images": ("input_prefixes", "image"),
    "Load parameters": ("input_prefixes", "contours"),
    "Load masks": ("input_prefixes", "mask"),
    "Load normalized images": ("input_prefixes", "strip"),
    "Load normalized masks": ("input_prefixes", "strip_mask"),
    "Load iris codes": ("input_prefixes", "code"),
    "Save segmented images": ("output_prefixes", "overlay"),
    "Save contours parameters": ("output_prefixes", "contours"),
    "Save masks of iris": ("output_prefixes", "mask"),
    "Save normalized images": ("output_prefixes", "strip"),
    "Save normalized masks": ("output_prefixes", "strip_mask"),
    "Save iris codes": ("output_prefixes", "code"),
    "Suffix for segmented images": ("suffixes", "overlay"),
    "Suffix for parameters": ("suffixes", "contours"),
    "Suffix for masks of iris": ("suffixes", "mask"),
    "Suffix for normalized images": ("suffixes", "strip"),
    "Suffix for normalized masks": ("suffixes", "strip_mask"),
    "Suffix for iris codes": ("suffixes", "code"),
    "Minimum diameter for pupil": ("sizes", "least_pupil"),
    "Maximum diameter for pupil": ("sizes", "most_pupil"),
    "Minimum diameter for iris": ("sizes", "least_iris"),
    "Maximum diameter for iris": ("sizes", "most_iris"),
    "Height of normalized image": ("sizes", "rows"),
    "Width of normalized image": ("sizes", "columns"),
}
_KEYS_BY_LOWERCASE = {key.lower(): key for key in _FIELDS_BY_KEY}
_FORK_KEYS = {"Load List of images", "Load Gabor filters", "Load Application points"}
_BOOLEANS = dict.fromkeys(["yes", "true", "on", "y", "1"], True) | dict.fromkeys(
    ["no", "false", "off", "n", "0"], False
)
_MAX_UNKNOWN_KEY_COUNT = 200  # each costs a fuzzy search of the valid keys
_DEFAULT_FILES = {"kernels": "filters.txt", "points": "points.txt"}
_STAGES_BY_KIND = {
    "overlay": "segmentation",
    "contours": "segmentation",
    "mask": "segmentation",
    "strip": "normalization",
    "strip_mask": "normalization",
    "code": "encoding",
}
_EXTENSION_PATTERN = re.compile(r"\.[A-Za-z]\w{1,3}(?!\S)")
_DELIMITER_AFTER_NAME_PATTERN = re.compile(r'(\.\w{3,4}"?|^)[ \t]*[,;]', re.MULTILINE)


@dataclass
class JobConfig:
    """A parsed process.ini. The prefixes and `suffixes` are keyed by the kind of file."""

    flags: dict[str, bool] = field(default_factory=lambda: {"mask": True})
    files: dict[str, str] = field(default_factory=dict)
    input_prefixes: dict[str, str] = field(default_factory=dict)
    output_prefixes: dict[str, str] = field(default_factory=dict)
    suffixes: dict[str, str] = field(default_factory=SUFFIXES_BY_KIND.copy)
    sizes: dict[str, int] = field(default_factory=dict)

    def is_enabled(self, stage: str) -> bool:
        return self.flags.get(stage, False)

    def is_computed(self, kind: str) -> bool:
        return self.is_enabled(_STAGES_BY_KIND[kind])

    def is_available(self, kind: str) -> bool:
        return kind in self.input_prefixes or self.is_computed(kind)

    def build_path(self, prefix: str, name: str, kind: str) -> str:
        stem = os.path.splitext(name.replace("\\", "/").rpartition("/")[2])[0]
        return prefix + stem + self.suffixes[kind]

    def build_image_path(self, name: str) -> str:
        return self.input_prefixes["image"] + name.replace("\\", "/")

    def iterate_input_paths(self, names: Iterable[str]) -> Iterator[str]:
        """Yield each file that a job on the images `names` reads."""
        yield from (path for kind, path in self.files.items() if kind != "scores")
        for name, (kind, prefix) in product(names, self.input_prefixes.items()):
            yield (
                self.build_image_path(name)
                if kind == "image"
                else self.build_path(prefix, name, kind)
            )

    @property
    def starts_from_images(self) -> bool:
        """Whether the codes come from this job's own segmentation, and not from saved files."""
        loaded_kinds = self.input_prefixes.keys() & {"contours", "strip", "code"}
        return self.is_enabled("segmentation") and not loaded_kinds

    @property
    def strip_shape(self) -> tuple[int, int]:
        return limits.check_strip_shape(self.sizes.get("rows", 64), self.sizes.get("columns", 512))

    @property
    def diameters(self) -> Diameters:
        # In OSIRIS, 0 means no limit.
        return Diameters(
            **{name: size for name in Diameters._fields if (size := self.sizes.get(name))}
        )


def find_config_key(field_name: str, kind: str) -> str | None:
    return next(
        (key for key, location in _FIELDS_BY_KEY.items() if location == (field_name, kind)), None
    )


def read_config(path: FilePath) -> JobConfig:
    """Parse the configuration file `path`, or the process.ini in the directory `path`.

    Its paths are relative to its directory if `path` is a directory or the fork's keys are used,
    and otherwise to the working directory, as in the original tool.
    """
    is_directory = Path(path).is_dir()
    config_path = Path(path, "process.ini") if is_directory else Path(path)
    with error_context(config_path):
        settings = _read_settings(config_path)
        base_directory = (
            config_path.parent if is_directory or _FORK_KEYS & settings.keys() else Path()
        )
        config = JobConfig(files={"configuration": str(config_path)})
        for key, value in settings.items():
            field_name, name = _FIELDS_BY_KEY[key]
            getattr(config, field_name)[name] = _parse_value(key, value, base_directory)
        for name, default in _DEFAULT_FILES.items():
            default_path = base_directory / default
            config.files.setdefault(
                name, str(default_path) if default_path.exists() else f"./{default}"
            )
        _validate_config(config)
    return config


def _read_settings(config_path: Path) -> dict[str, str]:
    settings, unknown_key_count = {}, 0
    # Comments may be in any encoding, and file names must keep their original bytes.
    lines = read_text(config_path, limits.MAX_SETTINGS_BYTES, "surrogateescape").splitlines()
    for line_number, line in enumerate(lines, 1):
        line = line.partition("#")[0].strip()
        raw_key, *value_parts = (
            line.split("=", 1) if "=" in line else re.split("[:;,\t]", line, maxsplit=1)
        )
        raw_key, value = " ".join(raw_key.split()).strip('"'), "".join(value_parts).strip(' \t;,"')
        if not (raw_key and value):
            continue
        if key := _KEYS_BY_LOWERCASE.get(raw_key.lower()):
            settings[key] = value
        elif "=" in line:
            if (unknown_key_count := unknown_key_count + 1) > _MAX_UNKNOWN_KEY_COUNT:
                raise InvalidInputError(
                    f"not a process.ini: more than {_MAX_UNKNOWN_KEY_COUNT} keys are unknown"
                )
            (nearest_key,) = difflib.get_close_matches(
                raw_key.lower()[:80], _KEYS_BY_LOWERCASE, 1, 0
            )
            _log.warning(
                "%s, line %d: skipped the unknown key '%.80s'. Did you mean '%s'?",
                config_path,
                line_number,
                raw_key,
                _KEYS_BY_LOWERCASE[nearest_key],
            )
    return settings


def _parse_value(key: str, value: str, base_directory: Path) -> object:
    field_name, name = _FIELDS_BY_KEY[key]
    if field_name == "flags":
        if value.lower() not in _BOOLEANS:
            raise InvalidInputError(f"'{key}' must be yes or no, got '{value}'")
        return _BOOLEANS[value.lower()]
    if field_name == "sizes":
        if not re.fullmatch(r"[0-9]{1,6}(\.0*)?", value):
            raise InvalidInputError(f"'{key}' must be an integer in [0, 999999], got '{value}'")
        return int(float(value))
    value = value.replace("\\", "/")
    path = os.path.join(base_directory, value)
    if (
        name in _DEFAULT_FILES
        and value in bundled.list_bundled_names(name)
        and not os.path.exists(path)
    ):
        return value
    if (
        field_name in ("input_prefixes", "output_prefixes")
        and not value.endswith("/")
        and os.path.isdir(path)
    ):
        _log.warning("'%s' has no trailing slash, so names are appended to '%s'.", key, value)
    return value if field_name == "suffixes" else path


def _validate_config(config: JobConfig) -> None:
    if "list" not in config.files:
        raise InvalidInputError("the key 'List of images' is missing")
    if not any(map(config.is_enabled, ("segmentation", "normalization", "encoding", "matching"))):
        _log.warning("No 'Process ...' key is set to yes.")
    requirements = [
        ("segmentation", "image" in config.input_prefixes, "'Load original images'"),
        ("normalization", "image" in config.input_prefixes, "'Load original images'"),
        ("normalization", config.is_available("contours"), "segmentation or 'Load parameters'"),
        ("encoding", config.is_available("strip"), "normalization or 'Load normalized images'"),
        ("matching", config.is_available("code"), "encoding or 'Load iris codes'"),
    ]
    for stage, is_satisfied, requirement in requirements:
        if config.is_enabled(stage) and not is_satisfied:
            raise InvalidInputError(f"'Process {stage}' needs {requirement}")
    for kind in [kind for kind in config.output_prefixes if not config.is_available(kind)]:
        _log.warning(
            "'%s' is skipped: no stage computes or loads those files.",
            find_config_key("output_prefixes", kind),
        )
        del config.output_prefixes[kind]
    for kind in config.output_prefixes.keys() & config.input_prefixes.keys():
        if os.path.realpath(config.output_prefixes[kind] + "x") == os.path.realpath(
            config.input_prefixes[kind] + "x"
        ):
            del config.output_prefixes[kind]  # a loaded file is not saved over itself
    limits.check_strip_shape(*config.strip_shape)
    min_pupil, max_pupil, min_iris, max_iris = config.diameters
    if config.is_enabled("segmentation") and (min_pupil > max_pupil or min_iris > max_iris):
        raise InvalidInputError(
            "'Minimum diameter' must not exceed 'Maximum diameter', got"
            f" {min_pupil} to {max_pupil} for the pupil and {min_iris} to {max_iris} for the iris"
        )


def read_name_list(path: FilePath) -> list[str]:
    """Return the names in `path`.

    Titles and label columns are skipped, as they would shift pairs.
    """
    with error_context(path):
        text = read_text(path, limits.MAX_TABLE_BYTES, "surrogateescape")
        # OSIRIS splits on whitespace only, so a name may contain a comma.
        is_csv = ("," in text or ";" in text) and _DELIMITER_AFTER_NAME_PATTERN.search(text)
        with (table := Table(text, None if is_csv else " ")).translate_errors():
            title_rows, first_row = table.read_preamble(_has_suffixed_name)
            cell_rows = table.raw_rows if first_row else title_rows
            rows = [names for cells in cell_rows if (names := " ".join(cells).split())]
        if not rows:
            raise InvalidInputError("the image list contains no file names")
    if first_row and title_rows:
        _log.warning("%s: skipped '%.60s', which names no image.", path, " ".join(title_rows[0]))
    if first_row and (column_count := _count_name_columns(rows)):
        _log.warning("%s: skipped the columns after the names.", path)
        rows = [row[:column_count] for row in rows]
    return list(chain.from_iterable(rows))


def _has_suffixed_name(cells: Sequence[str]) -> bool:
    return any(map(_EXTENSION_PATTERN.search, cells))


def _count_name_columns(rows: Sequence[Sequence[str]]) -> int:
    """Return the count of leading name columns if all `rows` have further columns, or else 0."""
    name_counts = set()
    for row in rows:
        is_name = [bool(_EXTENSION_PATTERN.search(cell)) for cell in row]
        if all(is_name) or not all(is_name[: sum(is_name)]):
            return 0
        name_counts.add(sum(is_name))
    return name_counts.pop() if len(name_counts) == 1 else 0
