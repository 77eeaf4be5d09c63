"""A checkpoint resumes training exactly, or gives an error that names it."""

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.errors import InvalidInputError
from osiriskit.learn.checkpoints import Checkpoint

OPTIMIZERS = {
    "adam": lambda weights: torch.optim.AdamW(weights, fused=True),
    "sgd": lambda weights: torch.optim.SGD(weights, momentum=0.9),
}


def train_steps(checkpoint, step_count, optimizer_name="adam"):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    for step in checkpoint.iterate_steps(step_count, model, optimizer):
        optimizer.zero_grad()
        model(torch.arange(3.0) + step).square().sum().backward()
        optimizer.step()
    return model.weight.tolist()


@pytest.mark.parametrize("optimizer_name", OPTIMIZERS)
def test_checkpoint_without_a_checksum_resumes_exactly(tmp_path, optimizer_name):
    checkpoint = Checkpoint(tmp_path / "resumed", 0)
    train_steps(checkpoint, 2, optimizer_name)
    checkpoint.path.write_bytes(
        safetensors.torch.save(safetensors.torch.load(checkpoint.path.read_bytes()))
    )
    expected = train_steps(Checkpoint(tmp_path / "uninterrupted", 0), 4, optimizer_name)
    assert train_steps(checkpoint, 4, optimizer_name) == expected


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("run/step", torch.tensor(-1), "run/step must be from 1 to 4, got -1"),
        ("0/exp_avg", torch.zeros(1), r"'0/exp_avg' must be torch.float32 of shape \(2, 3\)"),
        ("model/bias", torch.full((2,), torch.nan), "'model/bias' has non-finite values"),
        ("other", torch.zeros(1), "'other' is unknown"),
    ],
)
def test_checkpoint_with_an_invalid_tensor_is_refused(tmp_path, key, tensor, message):
    train_steps(checkpoint := Checkpoint(tmp_path / "model", 0), 2)
    tensors = safetensors.torch.load(checkpoint.path.read_bytes())
    checkpoint.path.write_bytes(safetensors.torch.save(tensors | {key: tensor}))
    with pytest.raises(InvalidInputError, match=message):
        train_steps(checkpoint, 4)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_checkpoint_with_a_flipped_bit_is_refused(tmp_path_factory, position_fraction, bit_index):
    train_steps(checkpoint := Checkpoint(tmp_path_factory.mktemp("run") / "model", 0), 2)
    data = bytearray(checkpoint.path.read_bytes())
    data[int(position_fraction * len(data))] ^= 1 << bit_index
    checkpoint.path.write_bytes(data)
    with pytest.raises(InvalidInputError, match="delete this checkpoint") as exception_info:
        train_steps(checkpoint, 4)
    assert exception_info.value.path == str(checkpoint.path)
