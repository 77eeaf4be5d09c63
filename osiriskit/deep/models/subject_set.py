"""Record the subjects that a model was trained on, so that evaluation can exclude them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from osiriskit.datasets import Sample
from osiriskit.deep.preparation import resize_to_input
from osiriskit.errors import call_catching_errors
from osiriskit.io.digests import compute_file_digest, compute_short_digest
from osiriskit.normalization.strip import Strip
from osiriskit.sources.loading import load_source, read_source_scheme


@dataclass(frozen=True)
class SubjectSet:
    """Digests of subjects' images and ids. Only the id matches a resized or re-encoded copy."""

    image_digests: frozenset[str] = frozenset()
    subject_digests: frozenset[str] = frozenset()

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], is_illumination_normalized: bool) -> Self:
        image_digests = filter(
            None, (_compute_image_digest(sample, is_illumination_normalized) for sample in samples)
        )
        return cls(
            frozenset(image_digests), frozenset(compute_subject_digest(s.subject) for s in samples)
        )

    def __or__(self, other: Self) -> Self:
        return type(self)(
            self.image_digests | other.image_digests, self.subject_digests | other.subject_digests
        )

    def find_subjects(
        self, samples: Iterable[Sample], is_illumination_normalized: bool, *, by_id: bool = True
    ) -> set[str]:
        """Return the subjects of `samples` that match by image digest or, if `by_id`, by id."""
        return {
            sample.subject
            for sample in samples
            if (by_id and compute_subject_digest(sample.subject) in self.subject_digests)
            or _compute_image_digest(sample, is_illumination_normalized) in self.image_digests
        }


def compute_subject_digest(subject: str) -> str:
    return compute_short_digest(subject.encode(errors="surrogateescape"))


def _compute_image_digest(sample: Sample, is_illumination_normalized: bool) -> str | None:
    """Return the digest of the image file, or of a strip's model input; None if unreadable."""
    source: object = sample.content
    if isinstance(source, bytes):
        return compute_short_digest(source)
    if not isinstance(source, Strip):
        source = call_catching_errors(
            load_source if read_source_scheme(sample.path) else compute_file_digest, sample.path
        )
    if isinstance(source, Strip):
        return compute_short_digest(resize_to_input(source, is_illumination_normalized).tobytes())
    return source if isinstance(source, str) else None
