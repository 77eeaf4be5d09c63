"""The `Sample` type, and its construction from tuples."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from osiriskit.datasets import subject_names
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import sides
from osiriskit.sources.loading import get_source_name, get_source_side, snapshot_source
from osiriskit.sources.types import Eye, Source


class Sample(NamedTuple):
    """One labeled sample of a `Dataset`.

    Attributes
    ----------
    path : Path
    name : str
        The name in reports: its path as the manifest lists it, or relative to the directory.
    subject : str
    eye : {"L", "R", ""}
        Empty if the side is unknown. The subject is then treated as one eye.
    split : str
        The manifest's `split` column, in lower case.
    content : source or None
        The sample itself, if it is in memory and not in a file.
    columns : tuple of (str, str)
        The heading and the value of each of the manifest's other columns.
    """

    path: Path
    name: str
    subject: str
    eye: str = ""
    split: str = ""
    content: Source | None = None
    columns: tuple[tuple[str, str], ...] = ()

    @property
    def source(self) -> Source:
        """The path or the content for a `Pipeline`, wrapped in an `Eye` if it has a side."""
        source = self.path if self.content is None else self.content
        return Eye(source, self.eye) if self.eye else source

    def one_eye(self, side: str) -> Self:
        """Return the sample for one `side` of a file that contains both eyes."""
        return self._replace(name=f"{self.name} ({sides.SIDE_NAMES[side]})", eye=side)


LabeledSource = tuple[Source, str, str]
"""A source, its subject and its eye."""
SampleTuple = LabeledSource | tuple[Source, str, str, Mapping[str, object]]
"""A `LabeledSource`, optionally followed by the values of other columns."""


def parse_sample_tuples(entries: Iterable[SampleTuple]) -> list[Sample]:
    """Return a sample for each of `entries`. In-memory sources are copied."""
    if not isinstance(entries, Iterable) or isinstance(entries, bytes):
        raise InvalidInputError(
            f"expected a path or an iterable of (source, subject, eye), got {entries!r:.40}"
        )
    samples = []
    for position, entry in enumerate(entries, 1):
        columns: tuple[tuple[str, str], ...] = ()
        if isinstance(entry, tuple | list) and len(entry) == 4 and isinstance(entry[3], Mapping):
            columns = tuple((str(key), str(value)) for key, value in entry[3].items())
            entry = entry[:3]
        with error_context(f"sample {position}"):
            source, subject, eye = validate_sample_tuple(entry)
            label = (
                subject_names.normalize_subject_name(subject),
                sides.parse_side(eye) or get_source_side(source),
            )
            name = get_source_name(source)
        content = None if name else snapshot_source(source)
        name = name or f"sample {position}"
        samples.append(Sample(Path(name), name, *label, content=content, columns=columns))
    if not samples:
        raise InvalidInputError("the list of samples is empty")
    return samples


def validate_sample_tuple(entry: SampleTuple) -> LabeledSource:
    """Return `entry`, or raise if it is not a sequence of three values."""
    if not isinstance(entry, tuple | list) or len(entry) != 3:
        raise InvalidInputError(f"expected (source, subject, eye), got {entry!r:.40}")
    return entry
