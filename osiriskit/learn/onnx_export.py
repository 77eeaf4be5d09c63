"""Export torch modules to ONNX that OpenCV can run."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from osiriskit.io.weight_files import serialize_onnx


def export_onnx(
    module: nn.Module,
    example_input: Tensor,
    dynamic_axes: dict[str, dict[int, str]],
    metadata: dict[str, str] | None = None,
) -> bytes:
    """Return `module` as ONNX. `dynamic_axes` has the input's name first, then the output's."""
    buffer, (input_name, output_name) = io.BytesIO(), dynamic_axes
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.cpu().eval(),
            (example_input,),
            buffer,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=[output_name],
            dynamic_axes=dynamic_axes,
            opset_version=13,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, metadata or {})
    return serialize_onnx(model)
