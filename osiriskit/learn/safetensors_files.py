"""Parse and validate the safetensors container of deep models and checkpoints."""

import json
from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from osiriskit.io.weight_files import make_model_error

_LENGTH_BYTES = 8  # the file starts with the length of its JSON header


def parse_safetensors(data: bytes) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a file's content."""
    try:
        tensors = safetensors.torch.load(data)
        header_end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
        return tensors, json.loads(data[_LENGTH_BYTES:header_end]).get("__metadata__") or {}
    except Exception as error:  # safetensors passes on the exceptions of torch
        raise make_model_error(error) from error


def validate_tensors(tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Require the names, types and shapes of `expected`, and finite values where it has them."""
    if names := tensors.keys() ^ expected.keys():
        name = min(names)
        raise make_model_error(f"tensor {name!r} is {'unknown' if name in tensors else 'missing'}")
    for name, tensor in tensors.items():
        expected_tensor = expected[name]
        if (tensor.dtype, tensor.shape) != (expected_tensor.dtype, expected_tensor.shape):
            raise make_model_error(
                f"tensor {name!r} must be {expected_tensor.dtype} of shape"
                f" {tuple(expected_tensor.shape)},"
                f" got {tensor.dtype} of shape {tuple(tensor.shape)}"
            )
        # The loss history in a checkpoint of `kernels learn` is NaN for the remaining steps.
        if not tensor.isfinite().all() and (
            expected_tensor.is_meta or expected_tensor.isfinite().all()
        ):
            raise make_model_error(f"tensor {name!r} has non-finite values")
