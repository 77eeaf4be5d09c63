"""Select the training device and the floating-point precision."""

import torch

from osiriskit._compute.compiler.simd import CPU_FEATURES


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_autocast_context(device: torch.device) -> torch.autocast:
    """Enable bfloat16 if `device` supports it natively; emulation is slower than float32."""
    has_bfloat16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else "+avx512bf16" in CPU_FEATURES
    )
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)
