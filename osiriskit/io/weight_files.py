"""The .npz and ONNX containers of network weights, validated before any runtime reads them.

The parsers of NumPy, zipfile, protobuf and ONNX raise a dozen undocumented exception types on
corrupt input, so each is called under `except Exception`.
"""

import io
import zipfile
from collections.abc import Mapping

import numpy as np
lazy import onnx

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io.digests import compute_short_digest

type WeightShapes = Mapping[str, tuple[int, ...]]

_MAX_WEIGHT_MAGNITUDE = 1e4  # trained weights are below 100; far larger ones overflow float32
_MAX_BYTES_PER_WEIGHT = 8
_MIN_ATTRIBUTE_VALUES = {"strides": 1, "dilations": 1, "kernel_shape": 1, "group": 1, "pads": 0}
_MAX_ATTRIBUTE_VALUE = 4096
_CHECKSUM_KEY = "osiriskit.checksum"


def parse_npz(data: bytes, shapes: WeightShapes) -> dict[str, Array]:
    """Return the float32 arrays named in `shapes`. No more than their size is decompressed."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            weights = {name: _read_npy(archive, name, shape) for name, shape in shapes.items()}
    except InvalidInputError:
        raise
    except Exception as error:
        raise make_model_error(error) from error
    return validate_weights(weights, shapes)


def parse_onnx(data: bytes) -> onnx.ModelProto:
    """Return a self-contained model with finite weights, valid operators and consistent shapes.

    OpenCV's importer validates none of this, and crashes on some violations.
    """
    try:
        model = onnx.load_from_string(data)
        _validate_checksum(model, data)
        attributes = [attribute for node in model.graph.node for attribute in node.attribute]
        constants = [attribute.t for attribute in attributes if attribute.HasField("t")]
        for tensor in (*model.graph.initializer, *constants):
            if tensor.data_location != tensor.DEFAULT:
                raise make_model_error(f"tensor {tensor.name!r} is stored as external data")
            if not np.isfinite(onnx.numpy_helper.to_array(tensor)).all():
                raise make_model_error(f"tensor {tensor.name!r} has non-finite values")
        for attribute in attributes:
            _validate_convolution_attribute(attribute)
        onnx.checker.check_model(data)
        onnx.shape_inference.infer_shapes(data, check_type=True, strict_mode=True, data_prop=True)
    except InvalidInputError:
        raise
    except Exception as error:
        raise make_model_error(error) from error
    return model


def is_safetensors(data: bytes) -> bool:
    """Return whether `data` starts with an 8-byte length and a JSON header, without importing
    torch.
    """
    return data.startswith(b'{"', 8)


def serialize_onnx(model: onnx.ModelProto) -> bytes:
    """Return the file content of `model`, with a checksum as its last metadata entry."""
    data = model.SerializeToString()
    return data + _serialize_checksum(compute_short_digest(data))


def validate_weights(weights: Mapping[str, Array], shapes: WeightShapes) -> dict[str, Array]:
    """Return the `weights` named in `shapes` as float32, in the order of `shapes`."""
    for name, shape in shapes.items():
        if name not in weights:
            raise make_model_error(f"tensor {name!r} is missing")
        _validate_layout(name, weights[name].shape, weights[name].dtype, shape)
        if not (magnitude := np.abs(weights[name]).max()) <= _MAX_WEIGHT_MAGNITUDE:
            raise make_model_error(
                f"values of tensor {name!r} must be finite and within"
                f" ±{_MAX_WEIGHT_MAGNITUDE:g}, got {magnitude:g}"
            )
    return {name: weights[name].astype(np.float32) for name in shapes}


def make_model_error(cause: Exception | str) -> InvalidInputError:
    """Return the error for an invalid model file, with the start of `cause` on one line."""
    summary = " ".join(str(cause).split()).replace("`", "'") or type(cause).__name__
    return InvalidInputError(f"not a model of the expected kind, or corrupt: {summary:.200}")


def _read_npy(archive: zipfile.ZipFile, name: str, expected_shape: tuple[int, ...]) -> Array:
    member = archive.getinfo(f"{name}.npy")
    # zipfile does not bound the output of the other methods, and NumPy does not write them.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise make_model_error(f"tensor {name!r} has compression method {member.compress_type}")
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        _validate_layout(name, shape, dtype, expected_shape)
        # Reading past the end makes zipfile verify the CRC.
        values = np.frombuffer(file.read(dtype.itemsize * int(np.prod(shape)) + 1), dtype)
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def _validate_layout(
    name: str, shape: tuple[int, ...], dtype: np.dtype, expected_shape: tuple[int, ...]
) -> None:
    if shape != expected_shape or dtype.kind != "f" or dtype.itemsize > _MAX_BYTES_PER_WEIGHT:
        raise make_model_error(
            f"tensor {name!r} must be float of shape {expected_shape}, got {dtype} of shape {shape}"
        )


def _validate_convolution_attribute(attribute: onnx.AttributeProto) -> None:
    """Raise if `attribute` is out of range. ONNX skips this check for a dynamic input shape.

    OpenCV divides by these values.
    """
    if (minimum := _MIN_ATTRIBUTE_VALUES.get(attribute.name)) is not None:
        values = list(attribute.ints) or [attribute.i]
        if not minimum <= min(values) <= max(values) <= _MAX_ATTRIBUTE_VALUE:
            raise make_model_error(
                f"{attribute.name} must be from {minimum} to {_MAX_ATTRIBUTE_VALUE}, got {values}"
            )


def _validate_checksum(model: onnx.ModelProto, data: bytes) -> None:
    """Raise if the checksum in `model` does not match `data`. Older files have no checksum."""
    for entry in model.metadata_props:
        if entry.key == _CHECKSUM_KEY:
            actual = compute_short_digest(data.removesuffix(_serialize_checksum(entry.value)))
            if actual != entry.value:
                raise make_model_error(f"its checksum is {actual}, expected {entry.value!r}")


def _serialize_checksum(checksum: str) -> bytes:
    """Return the bytes that append `checksum` as metadata: protobuf merges concatenated
    messages.
    """
    return onnx.ModelProto(
        metadata_props=[onnx.StringStringEntryProto(key=_CHECKSUM_KEY, value=checksum)]
    ).SerializeToString()
