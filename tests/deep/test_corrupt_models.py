"""A corrupt model file of any container gives an error that names it."""

import io
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Pipeline
from osiriskit.deep import load_model
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.io.weight_files import serialize_onnx
from osiriskit.learn.safetensors_files import parse_safetensors
from tests.helpers import REFERENCE, STORED, run_command

LOADERS = {
    "1-model.onnx": load_model,
    "1-model.safetensors": load_model,
    "2-segmenter.onnx": lambda path: Pipeline(segmenter=path),
    "2-normalizer.npz": lambda path: Pipeline(normalizer=path),
}
ONNX_NAMES = ["1-model.onnx", "2-segmenter.onnx"]


def assert_load_fails(name, data, directory, message):
    (path := directory / name).write_bytes(data)
    with pytest.raises(InvalidInputError, match=message) as exception_info:
        LOADERS[name](path)
    assert exception_info.value.path == str(path)


def serialize_normalizer(replaced_arrays):
    np.savez(buffer := io.BytesIO(), **dict(np.load(STORED / "2-normalizer.npz")) | replaced_arrays)
    return buffer.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("operator", [b"Conv", b"Constant"])
def test_match_refuses_a_corrupt_operator_name(tmp_path, operator):
    encoded_field = b"\x22" + bytes([len(operator)]) + operator  # NodeProto.op_type
    corrupt_field = encoded_field[:-1] + bytes([encoded_field[-1] ^ 0x80])
    path = tmp_path / "corrupt.onnx"
    path.write_bytes(
        (STORED / "2-model.onnx").read_bytes().replace(encoded_field, corrupt_field, 1)
    )
    result = run_command("match", *[REFERENCE / "images/a1.png"] * 2, "--model", path)
    assert result.returncode == 2
    assert result.stderr.startswith(f"Error: {path}: not a model")


def test_onnx_loader_refuses_a_stride_of_zero(tmp_path):
    model = onnx.load(STORED / "1-model.onnx")
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    next(attribute for attribute in attributes if attribute.name == "strides").ints[1] = 0
    assert_load_fails(
        "1-model.onnx", model.SerializeToString(), tmp_path, r"strides .* got \[1, 0\]"
    )


@pytest.mark.parametrize("name", ONNX_NAMES)
def test_onnx_loader_refuses_non_finite_weights(tmp_path, name):
    model = onnx.load(STORED / name)
    tensor = model.graph.initializer[0]
    tensor.raw_data = np.float32("nan").tobytes() + tensor.raw_data[4:]
    assert_load_fails(name, model.SerializeToString(), tmp_path, "non-finite values")


@pytest.mark.parametrize("name", ONNX_NAMES)
def test_onnx_loader_refuses_external_data(tmp_path, name):
    onnx.save(onnx.load(STORED / name), tmp_path / name, save_as_external_data=True)
    assert_load_fails(name, (tmp_path / name).read_bytes(), tmp_path, "external data")


@pytest.mark.parametrize("name", ONNX_NAMES)
def test_onnx_loader_detects_a_flipped_bit_by_the_checksum(tmp_path, name):
    model = onnx.load(STORED / name)
    data = bytearray(serialize_onnx(model))
    data[data.index(model.graph.initializer[0].raw_data)] ^= 1
    assert_load_fails(name, data, tmp_path, "its checksum is")


def test_npz_loader_refuses_an_encrypted_member(tmp_path):
    data = bytearray((STORED / "2-normalizer.npz").read_bytes())
    data[data.index(b"PK\1\2") + 8] ^= 1
    assert_load_fails("2-normalizer.npz", data, tmp_path, "encrypted")


def test_npz_loader_detects_a_flipped_bit_by_the_crc(tmp_path):
    data = bytearray(serialize_normalizer({}))
    data[data.index(np.load(io.BytesIO(data))["large.stem.weight"].tobytes())] ^= 1
    assert_load_fails("2-normalizer.npz", data, tmp_path, "CRC")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
def test_npz_loader_refuses_weights_out_of_range(tmp_path, value):
    data = serialize_normalizer({"small.head.bias": np.full(6, value)})
    assert_load_fails("2-normalizer.npz", data, tmp_path, r"'small\.head\.bias' must be finite")


@pytest.mark.parametrize("shape", [(8 << 20,), (1, 16, 16, 1)])
def test_npz_loader_decompresses_no_more_than_it_needs(tmp_path, shape):
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("large.depth.npy", "w") as file,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(32 << 20))
    Pipeline()  # imports the modules, so that they are not traced
    tracemalloc.start()
    try:
        assert_load_fails("2-normalizer.npz", buffer.getvalue(), tmp_path, "not a model")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("key", "transform", "message"),
    [
        ("norm.weight", lambda tensor: tensor * torch.nan, "non-finite values"),
        ("norm.weight", lambda tensor: tensor.bfloat16(), "must be torch.float32"),
        ("norm.running_var", lambda tensor: -1 - tensor, "embedding has norm nan"),
        ("trained_on", lambda tensor: tensor.bfloat16(), "no uint8 tensor 'trained_on'"),
    ],
)
def test_safetensors_loader_refuses_an_invalid_tensor(tmp_path, key, transform, message):
    tensors, metadata = parse_safetensors((STORED / "1-model.safetensors").read_bytes())
    data = safetensors.torch.save(tensors | {key: transform(tensors[key])}, metadata)
    assert_load_fails("1-model.safetensors", data, tmp_path, message)


def test_safetensors_loader_detects_changed_weights_by_the_id(tmp_path):
    tensors, metadata = parse_safetensors((STORED / "2-model.safetensors").read_bytes())
    data = safetensors.torch.save(tensors | {"norm.bias": tensors["norm.bias"] + 1}, metadata)
    assert_load_fails("1-model.safetensors", data, tmp_path, "expected '1b6dad04e07b3119'")


@pytest.mark.slow
@pytest.mark.parametrize("name", LOADERS)
@given(st.lists(st.tuples(st.integers(-2500, 5000), st.integers(1, 255)), min_size=1, max_size=3))
def test_loader_raises_only_iris_errors(tmp_path_factory, name, edits):
    data, path = bytearray((STORED / name).read_bytes()), tmp_path_factory.getbasetemp() / name
    for offset, xor_mask in edits:  # each container has its structure at the start or the end
        data[offset] ^= xor_mask
    path.write_bytes(data)
    try:
        LOADERS[name](path)
    except IrisError as error:
        assert error.path == str(path)
