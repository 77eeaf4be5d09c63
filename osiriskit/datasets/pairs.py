"""Read pair lists, which have two file names on each line."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets.directories import is_capture, list_files
from osiriskit.encoding import template
from osiriskit.errors import InvalidInputError, NotFoundError
from osiriskit.io import osiris_files
from osiriskit.io.files import FilePath
from osiriskit.io.text.tables import Table, find_columns, open_table, unescape_cell

PAIR_COLUMNS = {
    "probe": ["probe", "image1", "img1", "file1"],
    "reference": ["reference", "gallery", "image2", "img2", "file2"],
}
FILE_SUFFIX_PATTERN = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
_HEADING_PATTERN = re.compile(
    r"[\W_]*(image|img|file|name|path|probe|query|ref|gallery|enrol|template|sample|iris|eye"
    r"|first|second|left|right|source|target|id)\D*[12]?",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class PairList:
    """A list of pairs to compare, as `match --pairs` and `evaluate --pairs` read it.

    Attributes
    ----------
    names : sequence of str
        Each file name in the list, once.
    pairs : ndarray of int, shape (n, 2)
        Each pair's probe and reference, as indices into `names`.
    root : Path
        The base directory of relative names.
    """

    names: Sequence[str]
    pairs: Array
    root: Path = Path()

    @classmethod
    def of(cls, names: Sequence[str], root: FilePath = "") -> Self:
        """Make a list from `names`, in which each probe is followed by its reference."""
        if len(names) % 2:
            raise InvalidInputError(f"`names` must have an even length, got {len(names)}")
        indices_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        pairs = np.fromiter(map(indices_by_name.__getitem__, names), np.int32, len(names))
        return cls(list(indices_by_name), pairs.reshape(-1, 2), Path(root))

    @classmethod
    def read(
        cls,
        path: FilePath,
        root: FilePath | None = None,
        is_known: Callable[[str], bool] | None = None,
    ) -> Self:
        """Read a file with two names on each line.

        Parameters
        ----------
        path : path
        root : path, optional
            The base directory of relative names. The default is the parent of `path`.
        is_known : callable, optional
            Returns whether a word without a suffix names an image, and so is not a heading. By
            default it does if it matches a file under `root`.
        """
        root = Path(path).parent if root is None else Path(root)
        if not root.is_dir():
            raise NotFoundError("no such directory", root)
        finder = _FileFinder(root)
        with open_table(path) as table:
            raw_list = cls.of(
                _read_names(table, is_known or (lambda name: bool(finder.find_candidates(name))))
            )
            if not raw_list.names:
                raise InvalidInputError("the list contains no pairs of file names")
        return cls([unescape_cell(name) for name in raw_list.names], raw_list.pairs, root)

    @property
    def paths(self) -> list[Path]:
        """Each name joined to `root`, whether or not there is such a file."""
        return [resolve_listed_path(self.root, name) for name in self.names]

    def find_files(self) -> list[Path]:
        """Return each name's path, searching `root` for names without a suffix or parent."""
        finder, paths = _FileFinder(self.root), []
        for name in self.names:
            path, *other_paths = finder.find_candidates(name) or [
                resolve_listed_path(self.root, name)
            ]
            if other_paths:
                raise InvalidInputError(
                    f"the name {name} could be {path} or {other_paths[0]};"
                    " add its directory or suffix"
                )
            paths.append(path)
        return paths


def resolve_listed_path(root: Path, name: str) -> Path:
    """Return `name` joined to `root`. Backslashes in `name` are separators too."""
    return root / name.replace("\\", "/")


class _FileFinder:
    """Resolves names without a suffix or a parent, which published protocols use."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find_candidates(self, name: str) -> list[Path]:
        path = resolve_listed_path(self._root, name)
        if os.path.exists(path) and not os.path.isdir(path):
            return [path]
        # Any parent directories in `name` must be the file's innermost ones.
        parent_names = Path(name.replace("\\", "/")).parent.parts
        candidates = self._paths_by_name.get(path.name, []) if not os.path.isabs(name) else []
        return [
            candidate
            for candidate in candidates
            if not parent_names or candidate.parts[-1 - len(parent_names) : -1] == parent_names
        ]

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in list_files(self._root, strict=False):
            is_sample = path.suffix.lower() == template.TEMPLATE_SUFFIX or is_capture(path)
            if is_sample and osiris_files.get_file_kind(path) in (None, "code"):
                paths[path.name].append(path)
                paths[osiris_files.strip_kind_suffix(path.name)].append(path)
        return paths


def _read_names(table: Table, is_known: Callable[[str], bool]) -> list[str]:
    """Return the names in `table`, each probe followed by its reference."""

    def find_name_indices(cells: Sequence[str]) -> list[int]:
        suffixed_indices = [
            index for index, cell in enumerate(cells) if FILE_SUFFIX_PATTERN.search(cell)
        ]
        if suffixed_indices or _is_header(cells):
            return suffixed_indices
        return [index for index, cell in enumerate(cells) if cell and is_known(cell)]

    def is_first_row(cells: list[str]) -> bool:
        min_name_count = 2 if cells[0].startswith("#") else 1
        return len(find_name_indices(cells)) >= min_name_count and not _is_sentence(cells)

    title_rows, first_row = table.read_preamble(is_first_row)
    if not first_row:
        return []
    headers = filter(None, (find_columns(row, PAIR_COLUMNS) for row in reversed(title_rows)))
    columns = next(headers, {})
    indices = (columns["probe"], columns["reference"]) if len(columns) == 2 else None
    names: list[str] = []
    if not any(map(FILE_SUFFIX_PATTERN.search, first_row)):
        name_indices = find_name_indices(first_row)
        indices = indices or (
            (name_indices[0], name_indices[1]) if len(name_indices) == 2 else None
        )
        indices = indices or ((0, 1) if table.delimiter != " " and name_indices[0] < 2 else None)
        # Rows of the same shape name missing files. They must fail, and not be skipped.
        for row in takewhile(lambda cells: not _is_header(cells), reversed(title_rows)):
            if _get_row_shape(row) == _get_row_shape(first_row):
                names[:0] = _parse_pair(table, row, indices)
    is_default_order = indices in (None, (0, 1))
    for row in table.raw_rows:
        if is_default_order and len(row) == 2 and row[0] and row[1] and row[0] != "#":
            names += row
        else:
            names += _parse_pair(table, row, indices)
    return names


def _is_header(cells: Sequence[str]) -> bool:
    has_file_name = any(map(FILE_SUFFIX_PATTERN.search, cells))
    return all(map(_HEADING_PATTERN.fullmatch, cells[:2])) and not has_file_name


def _get_row_shape(cells: Sequence[str]) -> list[tuple[int, bool]]:
    """Return each cell's word count, and whether it contains a digit."""
    return [(len(cell.split()), any(map(str.isdigit, cell))) for cell in cells]


def _is_sentence(cells: Sequence[str]) -> bool:
    """Return whether `cells` are a title, which may mention a file."""
    return len(list(filter(None, cells))) == 1 and len(cells[0].split()) > 2


def _parse_pair(table: Table, row: Iterable[str], indices: tuple[int, int] | None) -> list[str]:
    """Return the two names in `row`, or `[]` for an empty row or a comment."""
    cells = [cell.strip() for cell in row]
    names = list(filter(None, cells))
    if not names or (names[0].startswith("#") and not FILE_SUFFIX_PATTERN.search(names[0])):
        return []
    if indices:
        names = [cells[index] for index in indices if index < len(cells) and cells[index]]
    elif len(names) == 1 and table.delimiter == "\t":
        names = names[0].split()
    elif len(names) > 2 and _starts_with_file_names(names):  # the other cells are labels or scores
        names = list(filter(FILE_SUFFIX_PATTERN.search, names))
    if len(names) != 2:
        remedy = "; quote names that contain spaces" if len(names) > 2 else ""
        raise table.make_line_error(f"a pair must have two names, got {len(names)}{remedy}")
    return names


def _starts_with_file_names(cells: Sequence[str]) -> bool:
    """Return whether the first two cells, after any row number, are file names."""
    start = 1 if cells[0].isdigit() else 0
    return all(map(FILE_SUFFIX_PATTERN.search, cells[start : start + 2]))
