"""A trained embedding model, and its safetensors serialization."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from osiriskit.arrays import Array
from osiriskit.datasets.manifests import read_manifest
from osiriskit.datasets.splits import TRAIN_SPLIT
from osiriskit.decision.calibration import Calibration
from osiriskit.deep.models.architecture import Architecture
from osiriskit.deep.models.backbone import Backbone, make_backbone_inputs
from osiriskit.deep.models.encoder import build_model_profile
from osiriskit.deep.models.metadata import ModelMetadata, compute_model_id
from osiriskit.deep.models.subject_set import SubjectSet, compute_subject_digest
from osiriskit.deep.preparation import Preprocessing
from osiriskit.errors import InvalidInputError, error_context
from osiriskit.io import limits
from osiriskit.io.files import FilePath, read_bytes
from osiriskit.io.weight_files import is_safetensors, make_model_error
from osiriskit.learn.device import select_device
from osiriskit.learn.safetensors_files import parse_safetensors, validate_tensors
from osiriskit.profile import Profile

_DIGEST_BYTES = 8


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    """A backbone with its metadata. Models trained from it inherit its subject split."""

    backbone: Backbone
    architecture: Architecture
    preprocessing: Preprocessing
    lineage: str
    training_subjects: SubjectSet = field(default_factory=SubjectSet)
    held_out_subjects: SubjectSet = field(default_factory=SubjectSet)
    calibration: Calibration | None = None

    def embed_strips(self, strips: Array) -> Array:
        """Return unit-norm float32 embeddings of `strips`, `(n, 112, 112)` in [0, 255]."""
        device = next(self.backbone.parameters()).device
        with torch.inference_mode():
            inputs = make_backbone_inputs(
                torch.tensor(strips, device=device), self.preprocessing.resolution
            )
            return functional.normalize(self.backbone(inputs)).cpu().numpy()

    def prepare_for_inference(self) -> Self:
        """Move the backbone to the inference device, set evaluation mode, and return self."""
        self.backbone.to(select_device()).eval()
        return self

    def build_metadata(self) -> ModelMetadata:
        weights = (tensor.cpu().numpy().tobytes() for tensor in self.backbone.state_dict().values())
        return ModelMetadata(
            self.architecture,
            self.preprocessing,
            self.lineage,
            self.calibration,
            compute_model_id(weights, self.preprocessing),
            self.training_subjects,
        )

    def build_profile(self, name: str) -> Profile:
        return build_model_profile(
            name, self.build_metadata(), self.prepare_for_inference().embed_strips
        )

    def to_bytes(self) -> bytes:
        tensors = {name: value.contiguous() for name, value in self.backbone.state_dict().items()}
        for key, subjects in (
            ("trained_on", self.training_subjects),
            ("held_out", self.held_out_subjects),
        ):
            tensors[key] = _pack_digests(subjects.image_digests)
            tensors[f"{key}_subjects"] = _pack_digests(subjects.subject_digests)
        return safetensors.torch.save(
            tensors, replace(self.build_metadata(), training_subjects=None).to_entries()
        )

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        with error_context(path):
            return cls.from_bytes(read_bytes(path, limits.MAX_MODEL_BYTES), Path(path))

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> Self:
        """Parse the content of the file at `path`."""
        if path.suffix.lower() == ".onnx" and not is_safetensors(data):
            raise InvalidInputError(
                "this operation needs the safetensors model, got an ONNX export"
            )
        tensors, entries = parse_safetensors(data)
        metadata = ModelMetadata.from_entries(entries)
        training_subjects, held_out_subjects = (
            _pop_subjects(key, tensors, path) for key in ("trained_on", "held_out")
        )
        # allocates no memory until the tensors are validated
        with torch.device("meta"):
            backbone = Backbone(metadata.architecture)
        validate_tensors(tensors, backbone.state_dict())
        backbone.load_state_dict(tensors, assign=True)
        model = cls(
            backbone.eval(),
            metadata.architecture,
            metadata.preprocessing,
            metadata.lineage,
            training_subjects,
            held_out_subjects,
            metadata.calibration,
        )
        if metadata.model_id and metadata.model_id != (
            actual_id := model.build_metadata().model_id
        ):
            raise make_model_error(
                f"its weights have id {actual_id}, expected {metadata.model_id!r}"
            )
        return model


def get_split_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.stem}.split.csv")


def _pop_subjects(key: str, tensors: dict[str, torch.Tensor], model_path: Path) -> SubjectSet:
    image_digests = _pop_digests(key, tensors)
    if f"{key}_subjects" in tensors:
        return SubjectSet(image_digests, _pop_digests(f"{key}_subjects", tensors))
    # Format 1 stores no subject ids, but its training wrote them to the split file.
    split_path = get_split_path(model_path)
    samples = read_manifest(split_path) if split_path.exists() else []
    subjects = (
        sample.subject
        for sample in samples
        if (sample.split == TRAIN_SPLIT) == (key == "trained_on")
    )
    return SubjectSet(image_digests, frozenset(map(compute_subject_digest, subjects)))


def _pack_digests(digests: frozenset[str]) -> torch.Tensor:
    return torch.tensor(np.frombuffer(bytes.fromhex("".join(sorted(digests))), np.uint8)).reshape(
        -1, _DIGEST_BYTES
    )


def _pop_digests(key: str, tensors: dict[str, torch.Tensor]) -> frozenset[str]:
    tensor = tensors.pop(key, None)
    if tensor is None or tensor.dtype != torch.uint8 or tensor.shape[1:] != (_DIGEST_BYTES,):
        raise make_model_error(f"it has no uint8 tensor {key!r} of shape (n, {_DIGEST_BYTES})")
    return frozenset(row.tobytes().hex() for row in tensor.numpy())
