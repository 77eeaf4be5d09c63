"""Write labeled datasets of synthetic eyes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, product
from pathlib import Path

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.datasets import Dataset, Sample
from osiriskit.datasets.manifests import MANIFEST_FILE_NAME
from osiriskit.geometry import Contour
from osiriskit.io import limits, osiris_files
from osiriskit.io.files import defer_file_syncs, make_output_directory
from osiriskit.io.images.codecs import encode_image
from osiriskit.io.outputs.manifest import ManifestEntry, OutputManifest
from osiriskit.io.outputs.reservation import reserve_output
from osiriskit.synthetic import Conditions, Identity, SyntheticEye, render_eye

SampleKey = tuple[int, str, int]
"""The subject number, the side and the sample number."""

_MAX_SAMPLE_COUNT = 10**7
_MIN_IMAGE_SIDE_PX = 64
_MAX_IMAGE_SIDE_PX = 6000
_get_cached_identity = lru_cache(16)(Identity.from_seed)


@dataclass(frozen=True)
class SyntheticSet:
    """`sample_count` images of each of `sides` for each subject. `seed` selects the subjects."""

    subject_count: int
    sample_count: int
    seed: int = 0
    sides: str = "LR"
    shape: tuple[int, int] = (280, 320)
    is_difficult: bool = False
    is_color: bool = False

    def __post_init__(self) -> None:
        limits.validate_integer(
            "subject_count * sample_count",
            self.subject_count * self.sample_count,
            _MAX_SAMPLE_COUNT,
        )
        for length in self.shape:
            limits.validate_integer(
                "each side of shape", length, _MAX_IMAGE_SIDE_PX, minimum=_MIN_IMAGE_SIDE_PX
            )

    @property
    def sample_keys(self) -> list[SampleKey]:
        return list(
            product(range(1, self.subject_count + 1), self.sides, range(1, self.sample_count + 1))
        )

    def render_sample(self, key: SampleKey) -> SyntheticEye:
        subject, side, sample_number = key
        rng = np.random.default_rng([self.seed, subject, ord(side), sample_number])
        conditions = (Conditions.hard if self.is_difficult else Conditions.typical)(rng, self.shape)
        return render_eye(
            _get_cached_identity(self.seed, subject, ord(side)),
            replace(conditions, colour=self.is_color),
        )

    @defer_file_syncs()
    def write_dataset(
        self, directory: Path, workers: Workers, *, command: str = "synth", force: bool = False
    ) -> Dataset:
        """Write the images, their manifest, and their `_para.txt` and `_mask.bmp` in truth/."""
        keys, entry = self.sample_keys, ManifestEntry("", command)
        manifest = OutputManifest(directory, private=False)
        name_groups = [_build_file_names(key) for key in keys]
        for name in [] if force else [MANIFEST_FILE_NAME, *chain.from_iterable(name_groups)]:
            reserve_output(directory / name, command, manifest, name=name, allow_unattributed=True)
        make_output_directory(directory)
        results = track_progress(
            workers.executor.map_batched(self._render_files, keys), len(keys), "Rendering"
        )
        for names, contents in zip(name_groups, results, strict=True):
            for name, content in zip(names, contents, strict=True):
                manifest.write_file(name, content, entry)
        dataset = Dataset(
            [
                Sample(directory / name, name, f"{subject:03}", side)
                for (name, *_), (subject, side, _) in zip(name_groups, keys, strict=True)
            ],
            MANIFEST_FILE_NAME,
        )
        manifest.write_file(MANIFEST_FILE_NAME, dataset.manifest(directory).encode(), entry)
        return dataset

    def _render_files(self, key: SampleKey) -> tuple[bytes, bytes, bytes]:
        eye = self.render_sample(key)
        rounded = (
            Contour(np.rint(contour.points), contour.angles)
            for contour in (eye.truth.pupil, eye.truth.iris)
        )
        return (
            encode_image(eye.image, ".png"),
            osiris_files.format_contours(*rounded).encode(),
            encode_image(eye.truth.mask, ".bmp"),
        )


def _build_file_names(key: SampleKey) -> list[str]:
    """Return the file names of the image, the contours and the mask of `key`."""
    stem = "{:03}_{}_{:02}".format(*key)
    return [
        f"{stem}.png",
        *(f"truth/{stem}{osiris_files.SUFFIXES_BY_KIND[kind]}" for kind in ("contours", "mask")),
    ]
