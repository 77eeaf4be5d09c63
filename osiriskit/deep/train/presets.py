"""Training hyperparameters, and their presets."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypedDict

from osiriskit.deep.models.architecture import Architecture
from osiriskit.errors import InvalidInputError


class TrainingOverrides(TypedDict, total=False):
    """Overrides of a preset's fields. None keeps the preset's value."""

    depth: int | None
    width: int | None
    embedding_size: int | None
    augmentation: Literal["rand", "iris", "none"] | None
    scale: float | None
    margin: float | None
    learning_rate: float | None
    batch_size: int | None
    epoch_count: int | None
    step_count: int | None
    synthetic_eye_count: int | None


@dataclass(frozen=True)
class TrainingConfig:
    """Training hyperparameters. The defaults are the paper's. `step_count` overrides `epoch_count`.

    Each eye yields `variant_count` classes: original, mirrored, inverted, and both. With
    `fine_tuning_fraction`, a student is initialized from its teacher, and a pretrained model trains
    for that fraction of the steps. The transfer loss scales embeddings to
    `transfer_embedding_norm`. `low_resolution_fraction` of each batch is downsampled, so that a
    student can reproduce the teacher's embeddings. `synthetic_eye_count` rendered eyes are added to
    the dataset.
    """

    architecture: Architecture = field(default_factory=Architecture)
    is_illumination_normalized: bool = False
    augmentation: Literal["rand", "iris", "none"] = "rand"
    variant_count: int = 1
    scale: float = 64.0
    margin: float = 0.45
    optimizer_name: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = 0.1
    batch_size: int = 256
    epoch_count: int = 400
    step_count: int | None = None
    fine_tuning_fraction: float | None = None
    transfer_embedding_norm: float = 1.0
    low_resolution_fraction: float = 0.0
    synthetic_eye_count: int = 0

    def apply_overrides(self, overrides: TrainingOverrides) -> Self:
        values: dict[str, Any] = {
            name: value for name, value in overrides.items() if value is not None
        }
        architecture_values = {
            f.name: values.pop(f.name) for f in fields(Architecture) if f.name in values
        }
        if "epoch_count" in values and values.setdefault("step_count", None):
            raise InvalidInputError(
                "`epoch_count` and `step_count` are mutually exclusive, got"
                f" {values['epoch_count']} and {values['step_count']}"
            )
        return replace(
            self, architecture=replace(self.architecture, **architecture_values), **values
        )

    def compute_learning_rate(self, step: int, step_count: int) -> float:
        if self.optimizer_name == "sgd":  # divided by 10 at epochs 200, 280 and 320 of 400
            return self.learning_rate * 0.1 ** sum(
                400 * step >= epoch * step_count for epoch in (200, 280, 320)
            )
        return self.learning_rate * min(20 * (step + 1) / step_count, 1 - step / step_count)


PRESETS = {
    "paper": TrainingConfig(),
    "small": TrainingConfig(
        Architecture(depth=10, width=24, is_polar=True),
        is_illumination_normalized=True,
        augmentation="iris",
        variant_count=4,
        optimizer_name="adam",
        learning_rate=3e-3,
        batch_size=64,
        step_count=8000,
        fine_tuning_fraction=0.5,
        transfer_embedding_norm=3.0,
        low_resolution_fraction=0.5,
    ),
}
