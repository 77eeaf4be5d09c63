"""The metadata of a model file, which is the same in safetensors and in ONNX."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from osiriskit.decision.calibration import Calibration
from osiriskit.deep.models.architecture import Architecture
from osiriskit.deep.models.subject_set import SubjectSet
from osiriskit.deep.preparation import Preprocessing
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.json_schema import DataclassSchema, convert_json, parse_versioned_json
from osiriskit.io.weight_files import make_model_error
from osiriskit.profiles.serialization import CALIBRATION_SCHEMA, parse_calibration

FORMAT_VERSION = 2
_METADATA_KEY = "osiriskit"
_ARCHITECTURE_SCHEMA = DataclassSchema(
    Architecture,
    "architecture",
    depth="depth",
    width="width",
    embedding_size="embedding",
    is_polar="polar",
)
_PREPROCESSING_SCHEMA = DataclassSchema(
    Preprocessing,
    "preparation",
    resolution="resolution",
    is_illumination_normalized="even",
    is_denoised="restored",
)
_SUBJECTS_SCHEMA = DataclassSchema(
    SubjectSet, "trained_on", image_digests="images", subject_digests="subjects"
)


class _StoredMetadata(msgspec.Struct):
    architecture: dict[str, Any]
    preprocessing: dict[str, Any] = msgspec.field(name="preparation")
    calibration: dict[str, Any] | None = msgspec.field(name="thresholds")
    lineage: str
    model_id: str = msgspec.field(name="id", default="")
    training_subjects: dict[str, Any] | None = msgspec.field(name="trained_on", default=None)


@dataclass(frozen=True)
class ModelMetadata:
    """The contents of a model file other than its weights.

    `lineage` is equal for models whose embeddings can be compared: a teacher and its students.
    `model_id` identifies the weights, and is kept by an export; it is empty in format 1.
    `training_subjects` is None for an ONNX file that predates the key, and in a safetensors header,
    since that file stores them as tensors.
    """

    architecture: Architecture
    preprocessing: Preprocessing
    lineage: str
    calibration: Calibration | None
    model_id: str
    training_subjects: SubjectSet | None

    def to_entries(self) -> dict[str, str]:
        """Return the metadata entries of the container."""
        document = {
            "format": FORMAT_VERSION,
            "architecture": _ARCHITECTURE_SCHEMA.serialize_value(self.architecture),
            "preparation": _PREPROCESSING_SCHEMA.serialize_value(self.preprocessing),
            "thresholds": self.calibration and CALIBRATION_SCHEMA.serialize_value(self.calibration),
            "lineage": self.lineage,
            "id": self.model_id,
        }
        if self.training_subjects:
            document["trained_on"] = _SUBJECTS_SCHEMA.serialize_value(self.training_subjects)
        return {_METADATA_KEY: json.dumps(document, default=sorted)}

    @classmethod
    def from_entries(cls, entries: Mapping[str, str]) -> Self:
        """Parse the metadata entries of a container, of any released format."""
        if not isinstance(text := entries.get(_METADATA_KEY), str):
            raise make_model_error(f"it has no metadata entry {_METADATA_KEY!r}")
        stored_metadata = convert_json(parse_versioned_json(text, FORMAT_VERSION), _StoredMetadata)
        return cls(
            _ARCHITECTURE_SCHEMA.parse_object(stored_metadata.architecture),
            _PREPROCESSING_SCHEMA.parse_object(stored_metadata.preprocessing),
            stored_metadata.lineage,
            parse_calibration(stored_metadata.calibration),
            stored_metadata.model_id,
            _SUBJECTS_SCHEMA.parse_object(stored_metadata.training_subjects)
            if stored_metadata.training_subjects
            else None,
        )


def compute_model_id(weights: Iterable[bytes], preprocessing: Preprocessing) -> str:
    """Hash the tensors of a state dict. Templates store the id, so the hashed text is frozen."""
    text = "({!r}, Preparation(resolution={!r}, even={!r}))".format(  # noqa: UP032
        list(map(compute_short_digest, weights)),
        preprocessing.resolution,
        preprocessing.is_illumination_normalized,
    )
    return compute_short_digest(text.encode())
