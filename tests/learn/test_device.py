import pytest
import torch

from osiriskit.learn import device

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("features", "expected"),
    [("-avx512bf16", torch.float32), ("+avx512bf16", torch.bfloat16)],
)
def test_make_autocast_context_uses_bfloat16_only_if_native(monkeypatch, features, expected):
    monkeypatch.setattr(device, "CPU_FEATURES", features)
    with device.make_autocast_context(torch.device("cpu")):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == expected
