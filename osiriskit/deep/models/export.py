"""Export a model to ONNX, and verify the export against torch."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from osiriskit._compute.onnx_inference import OnnxNetwork
from osiriskit.deep.models.backbone import make_backbone_inputs
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.deep.preparation import INPUT_SIZE_PX
from osiriskit.errors import InvalidInputError
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.learn.onnx_export import export_onnx

_MAX_EMBEDDING_DIFFERENCE = 1e-3


class _InferenceModule(nn.Module):
    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__()
        self.backbone, self.resolution = model.backbone, model.preprocessing.resolution

    def forward(self, strips: Tensor) -> Tensor:
        embeddings: Tensor = self.backbone(make_backbone_inputs(strips, self.resolution))
        return embeddings / embeddings.square().sum(1, keepdim=True).sqrt()


def export_model(model_path: Path, output_path: Path, *, force: bool = False) -> float:
    """Write `model_path` as ONNX, and return the maximum difference between OpenCV and torch.

    The input `strips` is float `(n, 112, 112)` in [0, 255]. The output `embeddings` has unit norm.
    """
    model = EmbeddingModel.from_file(model_path)
    strips = np.random.default_rng(0).integers(0, 256, (3, INPUT_SIZE_PX, INPUT_SIZE_PX), np.uint8)
    expected_embeddings = model.embed_strips(strips)
    data = export_onnx(
        _InferenceModule(model),
        torch.zeros(2, INPUT_SIZE_PX, INPUT_SIZE_PX),
        {"strips": {0: "n"}, "embeddings": {0: "n"}},
        model.build_metadata().to_entries(),
    )
    max_difference = float(
        np.abs(OnnxNetwork(data)(strips.astype(np.float32)) - expected_embeddings).max()
    )
    if not max_difference < _MAX_EMBEDDING_DIFFERENCE:
        raise InvalidInputError(
            f"the ONNX export differs from torch by {max_difference:.2g}, expected less than"
            f" {_MAX_EMBEDDING_DIFFERENCE:g}; no file was written",
            model_path,
        )
    OutputWriter("deep export", InputFiles([model_path]), force=force).write_file(
        output_path, data, private=True
    )
    return max_difference
