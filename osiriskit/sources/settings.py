"""A pipeline's settings for reading sources, and the validation of sources against them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from osiriskit.encoding.scheme import Scheme
from osiriskit.errors import InvalidInputError, IrisError, reject_unused_options
from osiriskit.io import sides
from osiriskit.io.files import FilePath
from osiriskit.io.records.iso_19794 import group_images_by_eye
from osiriskit.segmentation.segmenter import DEFAULT_SEGMENTER, Segmenter
from osiriskit.sources.eyes import decode_source, segment_candidates
from osiriskit.sources.loading import (
    find_related_files,
    get_source_name,
    load_source,
    read_source_scheme,
)
from osiriskit.sources.types import Eye, EyeImage, Source


@dataclass(frozen=True, eq=False)
class SourceSettings:
    """How sources are loaded and segmented. `setting_paths` are the pipeline's own input files."""

    segmenter: Segmenter
    contours: FilePath | None
    scheme: Scheme
    follows_osiris: bool
    setting_paths: list[Path]

    def require_images(self, sources: Iterable[Source]) -> None:
        """Raise if `segmenter` or `contours` is set, but none of `sources` is an eye image."""
        segmenter = None if self.segmenter is DEFAULT_SEGMENTER else self.segmenter
        if (segmenter or self.contours) and all(map(read_source_scheme, sources)):
            reject_unused_options(
                "without an eye image", segmenter=segmenter, contours=self.contours
            )

    def select_eye(self, sources: Sequence[Source], eye: str | None) -> Sequence[Source]:
        """Return `sources` restricted to the side `eye`. Raise if none of them shows two eyes."""
        if eye is None:
            return sources
        if not sides.parse_side(eye):
            raise InvalidInputError(f"`eye` must be left or right, got {eye!r}")
        if not any(map(self._has_two_eyes, sources)):
            # Report an unreadable file first, since it is the more likely mistake.
            for source in sources[:2]:
                load_source(source, self.contours)
            reject_unused_options("where no image shows two eyes", eye=eye)
        return [Eye(source, eye) for source in sources]

    def iter_input_files(self, sources: Iterable[Source]) -> Iterator[Path]:
        """Yield `setting_paths`, and each file that loading `sources` would read."""
        yield from self.setting_paths
        for path in map(Path, filter(None, map(get_source_name, sources))):
            yield path
            with suppress(IrisError):
                yield from find_related_files(path, self.contours).values()

    def _has_two_eyes(self, source: Source) -> bool:
        with suppress(IrisError):
            if isinstance(loaded := load_source(source, self.contours), EyeImage):
                if len(group_images_by_eye(loaded.parse_record_images())) > 1:
                    return True
                candidates = decode_source(loaded, self.scheme, self.follows_osiris)
                return len(segment_candidates(candidates, self.segmenter, self.follows_osiris)) > 1
        return False
