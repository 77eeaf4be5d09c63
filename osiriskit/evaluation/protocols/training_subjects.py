"""Exclude a model's training subjects from its evaluation."""

import logging
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from osiriskit.datasets import Dataset, Sample
from osiriskit.errors import InvalidInputError, format_count, reject_unused_options
from osiriskit.profile import Profile

_log = logging.getLogger(__name__)


@runtime_checkable
class TrainedEncoder(Protocol):
    """An encoder that records the subjects of its training set."""

    def find_training_subjects(self, samples: Sequence[Sample], *, by_id: bool) -> set[str]:
        """Return the subjects with a training image or, if `by_id`, with a training id."""


def find_unseen_samples(
    dataset: Dataset, profiles: Iterable[Profile], *, other_people: bool
) -> list[int]:
    """Return the indices of the samples of subjects that none of `profiles` was trained on.

    With `other_people`, subject ids are ignored and training subjects are found by their images.
    """
    all_encoders: list[object] = [profile.known_encoder for profile in dict.fromkeys(profiles)]
    encoders = [encoder for encoder in all_encoders if isinstance(encoder, TrainedEncoder)]
    if not encoders:
        reject_unused_options("without a trained model", other_people=other_people)
    training_subjects = {
        subject
        for encoder in encoders
        for subject in encoder.find_training_subjects(dataset.samples, by_id=not other_people)
    }
    hint = "" if other_people else " If the dataset only reuses their ids, pass `other_people`."
    indices = [
        index
        for index, sample in enumerate(dataset.samples)
        if sample.subject not in training_subjects
    ]
    if not indices:
        raise InvalidInputError(
            f"all {len(training_subjects):,} subjects of `dataset` are training subjects.{hint}"
        )
    if training_subjects:
        _log.info(
            "Excluding the %s that a model was trained on.%s",
            format_count(len(training_subjects), "subject"),
            hint,
        )
    return indices
