"""What a batch encodes for each source, and which outputs are up to date or may be replaced."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from osiriskit.datasets import Sample
from osiriskit.datasets.output_names import assign_output_stems, validate_unique_stems
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.template import TEMPLATE_SUFFIX, Template
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    call_catching_errors,
    reject_unused_options,
)
from osiriskit.io import osiris_files
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.images.codecs import encode_image
from osiriskit.io.outputs.manifest import ManifestEntry, OutputManifest
from osiriskit.io.outputs.reservation import reserve_output
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
from osiriskit.quality.measures import measure_quality
from osiriskit.segmentation import NetworkSegmenter
from osiriskit.sources.loading import get_source_name, get_source_side, load_source
from osiriskit.sources.types import EyeImage, LoadedSource, Source

_OSIRIS_FILE_KINDS = "contours", "mask", "strip", "strip_mask", "code"


@dataclass(frozen=True)
class EncodingTask:
    """The state of one source, with the manifest `entry` of its outputs.

    It has `loaded` before encoding, and `contents` or `error` afterwards. If its outputs are up to
    date, it has none of those.
    """

    entry: ManifestEntry
    loaded: LoadedSource | None = None
    contents: Sequence[bytes] = ()
    error: IrisError | None = None


@dataclass(frozen=True)
class OutputEncoder:
    """Encodes each source as a template file, or as OSIRIS files. It is sent to the workers."""

    pipeline: Pipeline
    profile: Profile
    as_osiris: bool
    measures_quality: bool

    def build_output_names(self, samples: Sequence[Sample]) -> list[list[str]]:
        """Return the relative paths of the outputs of each of `samples`."""
        if not self.as_osiris:
            return [[stem + TEMPLATE_SUFFIX] for stem in assign_output_stems(samples)]
        if not self.profile.follows_osiris or self._bank_encoder.row_padding != "repeat":
            raise InvalidInputError(
                "OSIRIS files have no fingerprint, so they need the osiris profile with"
                f" `row_padding` 'repeat', got the scheme {self.profile.scheme.normalizer}"
                f"/{self.profile.scheme.encoder}"
            )
        reject_unused_options(
            "on OSIRIS codes, which contain every bit", points=self.pipeline.overrides.points
        )
        stems = [osiris_files.strip_kind_suffix(sample.path.name) for sample in samples]
        validate_unique_stems(
            samples, stems, "OSIRIS names files by base name, so encode them separately"
        )
        suffixes = [osiris_files.SUFFIXES_BY_KIND[kind] for kind in _OSIRIS_FILE_KINDS]
        return [[stem + suffix for suffix in suffixes] for stem in stems]

    def encode_source(self, loaded: LoadedSource, entry: ManifestEntry) -> EncodingTask:
        """Return the file contents for `loaded`, and `entry` with the quality measures."""
        (eye,) = self.pipeline.process(loaded, self.profile, single_eye=True)
        if self.measures_quality:
            entry = entry._replace(metadata=tuple(measure_quality(*eye.get_stages()[:2])))
        if not self.as_osiris:
            return EncodingTask(entry, contents=[eye.get_template().to_bytes()])
        _, segmentation, strip, _ = eye.get_stages()
        contours = osiris_files.format_contours(segmentation.pupil, segmentation.iris).encode()
        bitmaps = (
            encode_image(image, ".bmp")
            for image in (
                segmentation.mask,
                strip.image,
                strip.mask,
                self._bank_encoder.code_image(strip.image),
            )
        )
        return EncodingTask(entry, contents=[contours, *bitmaps])

    @property
    def _bank_encoder(self) -> Encoder:
        if not isinstance(encoder := self.profile.encoder, Encoder):
            raise InvalidInputError(
                f"OSIRIS codes need a kernel bank, got the encoder '{self.profile.scheme.encoder}'"
            )
        return encoder


def run_encoding_task(task: EncodingTask, encoder: OutputEncoder) -> EncodingTask:
    """Return `task` with its `contents` or its `error`, unless it has nothing to encode."""
    if task.loaded is None:
        return task
    result = call_catching_errors(encoder.encode_source, task.loaded, task.entry)
    return EncodingTask(task.entry, error=result) if isinstance(result, IrisError) else result


class TaskPlanner:
    """Creates tasks and writes their outputs, according to the output directory's `manifest`."""

    def __init__(self, encoder: OutputEncoder, manifest: OutputManifest, force: bool) -> None:
        self._encoder, self._manifest, self._force = encoder, manifest, force
        segmenter = encoder.pipeline.segmenter
        # A custom segmenter has no digest, so a random one makes its outputs always outdated.
        segmenter_digest = (
            segmenter.network.digest if isinstance(segmenter, NetworkSegmenter) else os.urandom(8)
        )
        self._settings = encoder.profile.scheme.packed + segmenter_digest

    def create_task(self, source: Source, output_names: list[str]) -> EncodingTask:
        """Load `source`, and omit it from the task if all of `output_names` are up to date."""
        entry = ManifestEntry(
            output_digest="",
            source_id=compute_short_digest(os.fsencode(os.path.abspath(get_source_name(source)))),
            settings_digest=compute_short_digest(self._settings + get_source_side(source).encode()),
        )
        loaded = call_catching_errors(load_source, source, self._encoder.pipeline.contours)
        if isinstance(loaded, IrisError):
            return EncodingTask(entry, error=loaded)
        data = loaded.content if isinstance(loaded, EyeImage) and not loaded.segmentation else None
        if isinstance(data, bytes):
            entry = entry._replace(input_digest=compute_short_digest(data))
        if self._force:
            return EncodingTask(entry, loaded)
        previous_entries = [self._find_up_to_date_entry(name, entry) for name in output_names]
        if all(previous_entries) and previous_entries[0]:
            return EncodingTask(previous_entries[0])
        return self._reserve_outputs(EncodingTask(entry, loaded), output_names)

    def write_outputs(self, task: EncodingTask, output_names: list[str]) -> EncodingTask:
        """Write `task.contents`. Return `task`, with an `error` if a concurrent run took a name."""
        if task.contents and not self._force:
            task = self._reserve_outputs(task, output_names)
        for name, content in zip(output_names, task.contents, strict=False):
            self._manifest.write_file(name, content, task.entry)
        return task

    def _find_up_to_date_entry(self, name: str, entry: ManifestEntry) -> ManifestEntry | None:
        """Return the entry of the file `name`, if it has the input and the settings of `entry`."""
        return next(
            (
                previous
                for previous in self._find_entries_of_input(name, entry)
                if previous.settings_digest == entry.settings_digest
                and (previous.metadata or not self._encoder.measures_quality)
            ),
            None,
        )

    def _find_entries_of_input(self, name: str, entry: ManifestEntry) -> list[ManifestEntry]:
        """Return the current entries of the file `name` that have `entry.input_digest`."""
        entries = self._manifest.get_current_entries(name) if entry.input_digest else []
        return [previous for previous in entries if previous.input_digest == entry.input_digest]

    def _reserve_outputs(self, task: EncodingTask, output_names: list[str]) -> EncodingTask:
        """Return `task`, or a failed task if one of `output_names` may not be replaced.

        Each source owns its outputs, so its `source_id` is the command of `reserve_output`. The
        output of a moved source and a corrupt template may also be replaced.
        """
        for name in output_names:
            path = self._manifest.directory / name
            try:
                reserve_output(path, task.entry.source_id, self._manifest, name=name)
            except InvalidInputError:
                if not (
                    self._find_entries_of_input(name, task.entry) or self._is_corrupt_template(name)
                ):
                    return EncodingTask(
                        task.entry,
                        error=InvalidInputError(
                            f"{path} was made from another file; pass `force` to replace it"
                        ),
                    )
        return task

    def _is_corrupt_template(self, name: str) -> bool:
        """Return whether a run wrote the template `name`, and it has since become unreadable."""
        return (
            name.endswith(TEMPLATE_SUFFIX)
            and bool(self._manifest.get_entries(name))
            and self._manifest.is_unmanaged(name)
            and isinstance(
                call_catching_errors(Template.load, self._manifest.directory / name), IrisError
            )
        )
