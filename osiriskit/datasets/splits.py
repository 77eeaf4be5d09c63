"""Split a dataset by subject, for training."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets.dataset import Dataset
from osiriskit.errors import InvalidInputError

TRAIN_SPLIT = "train"
_HELD_OUT_SPLITS = "val", "valid", "validation", "dev", "test", "testing", "eval", "evaluation"


def split_by_subject(
    dataset: Dataset,
    training_fraction: float,
    seed: int,
    held_out_split: str,
    is_training_by_subject: Mapping[str, bool] | None = None,
) -> Dataset:
    """Return `dataset` with every sample's split set, and no subject in both parts.

    `is_training_by_subject` takes precedence over the manifest's split column. Of the remaining
    subjects, a random `training_fraction` is used for training, and the others get the split
    `held_out_split`.
    """
    splits = _get_manifest_splits(dataset)
    for subject, is_training in (is_training_by_subject or {}).items():
        if is_training or splits.get(subject, TRAIN_SPLIT) == TRAIN_SPLIT:
            splits[subject] = TRAIN_SPLIT if is_training else held_out_split
    unassigned = sorted({sample.subject for sample in dataset.samples} - splits.keys())
    training_count = min(
        round(training_fraction * len(unassigned)), len(unassigned) - (0 if splits else 2)
    )
    for rank, index in enumerate(np.random.default_rng(seed).permutation(len(unassigned))):
        splits[unassigned[index]] = TRAIN_SPLIT if rank < training_count else held_out_split
    return replace(dataset, samples=[s._replace(split=splits[s.subject]) for s in dataset.samples])


def get_training_mask(dataset: Dataset) -> Array:
    return np.array([sample.split == TRAIN_SPLIT for sample in dataset.samples], bool)


def validate_split_sizes(dataset: Dataset, min_training_eye_count: int) -> None:
    """Raise if `dataset` has too few eyes with two or more images to train and to evaluate."""
    image_counts, training_mask = np.bincount(dataset.eyes, minlength=1), get_training_mask(dataset)
    if image_counts.max() < 2:
        raise InvalidInputError(
            "every eye has only one usable image; training needs two or more of each"
        )
    has_mate = image_counts[dataset.eyes] > 1
    training_eye_count = len(np.unique(dataset.eyes[has_mate & training_mask]))
    _, first_indices = np.unique(dataset.eyes[has_mate & ~training_mask], return_index=True)
    held_out_sides = dataset.sides[has_mate & ~training_mask][first_indices]
    if (
        training_eye_count < min_training_eye_count
        or np.bincount(held_out_sides, minlength=1).max() < 2
    ):
        raise InvalidInputError(
            f"too few eyes with two or more images: expected {min_training_eye_count} for training"
            f" and 2 of the same side held out, got {training_eye_count} and {len(held_out_sides)}"
        )


def _get_manifest_splits(dataset: Dataset) -> dict[str, str]:
    splits: dict[str, str] = {}
    for sample in (sample for sample in dataset.samples if sample.split):
        split = TRAIN_SPLIT if sample.split in (TRAIN_SPLIT, "training") else sample.split
        if split != TRAIN_SPLIT and split not in _HELD_OUT_SPLITS:
            raise InvalidInputError(
                f"{sample.name}: the split must be train, validation or test, got '{split}'"
            )
        if (splits.setdefault(sample.subject, split) == TRAIN_SPLIT) != (split == TRAIN_SPLIT):
            raise InvalidInputError(
                f"subject {sample.subject} is in both the training and the held-out split"
            )
    return splits
