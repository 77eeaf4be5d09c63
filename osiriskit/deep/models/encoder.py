"""Adapt an ArcFace model to the encoder protocol, and build its profile."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import Sample
from osiriskit.deep.models.metadata import ModelMetadata
from osiriskit.deep.preparation import resize_to_input
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.matching.matcher import CosineMatcher
from osiriskit.normalization.strip import Strip
from osiriskit.profile import Profile

_log = logging.getLogger(__name__)
DEFAULT_FMR = 1e-4
EmbeddingFunction = Callable[[Array], Array]
"""Maps float32 strips `(n, 112, 112)` in [0, 255] to unit-norm embeddings."""


def build_model_profile(
    name: str, metadata: ModelMetadata, embedding_function: EmbeddingFunction
) -> Profile:
    """Return the profile that normalizes, embeds and decides as the model's `metadata` states."""
    normalizer, encoder = (
        metadata.preprocessing.normalizer,
        ModelEncoder(name, metadata, embedding_function),
    )
    calibration = metadata.calibration and replace(metadata.calibration, default_fmr=DEFAULT_FMR)
    return Profile(
        name, encoder.scheme(normalizer.id), CosineMatcher(), normalizer, encoder, calibration
    )


@dataclass(frozen=True, eq=False)
class ModelEncoder:
    """Embeds one strip at a time, so that rounding does not depend on a batch."""

    model_name: str
    metadata: ModelMetadata
    embedding_function: EmbeddingFunction

    def scheme(self, normalizer: str) -> Scheme:
        return Scheme(
            normalizer,
            f"arcface:{self.metadata.model_id}",
            self.metadata.architecture.embedding_size,
            None,
        )

    def encode(self, strip: Strip) -> Template:
        image = resize_to_input(strip, self.metadata.preprocessing.is_illumination_normalized)
        return Template(
            self.scheme(strip.normalizer),
            self.embedding_function(image[None].astype(np.float32))[0],
        )

    def find_training_subjects(self, samples: Sequence[Sample], *, by_id: bool) -> set[str]:
        """Return the subjects of `samples` with a training image or, if `by_id`, a training id."""
        if subjects := self.metadata.training_subjects:
            return subjects.find_subjects(
                samples, self.metadata.preprocessing.is_illumination_normalized, by_id=by_id
            )
        if by_id:
            _log.warning(
                "The ONNX model '%s' does not record its training subjects, so none is excluded."
                " Export it again to exclude them.",
                self.model_name,
            )
        return set()
