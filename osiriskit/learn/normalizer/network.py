"""The denoiser's network: a two-level U-Net that is initialized to the identity."""

import io

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from osiriskit.normalization.network import (
    COARSE_CHANNEL_COUNT,
    CONTEXT_DILATIONS,
    FINE_CHANNEL_COUNT,
    INPUT_CHANNEL_COUNT,
    NETWORK_STRIP_SHAPE,
    CompiledDenoiser,
)


class DenoiserNetwork(nn.Module):
    """Maps features `(n, 5, 32, 272)` to cells `(n, 6, 16, 136)`.

    A cell holds a residual for each of its 2x2 features, a gain on the strip, and a validity logit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(INPUT_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 4, 2, 1)
        self.depth = nn.Parameter(
            torch.zeros(1, FINE_CHANNEL_COUNT, NETWORK_STRIP_SHAPE[0] // 4, 1)
        )
        self.before = nn.Conv2d(FINE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, padding=1)
        self.down = nn.Conv2d(FINE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 3, 2, 1)
        self.context = nn.ModuleList(
            nn.Conv2d(
                COARSE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 3, padding=dilation, dilation=dilation
            )
            for dilation in CONTEXT_DILATIONS
        )
        self.overall = nn.Conv2d(COARSE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 1)
        self.up = nn.Conv2d(COARSE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 1)
        self.after = nn.Conv2d(FINE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, padding=1)
        self.head = nn.Conv2d(FINE_CHANNEL_COUNT, 6, 3, padding=1)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(torch.tensor([0.0, 0, 0, 0, 1, 0.5]))

    def forward(self, features: Tensor) -> Tensor:
        # The residual connections keep a linear path from the stem to the head, for linear
        # filtering.
        fine_features = self.stem(features) + self.depth
        fine_features = fine_features + self.before(fine_features).relu()
        coarse_features = self.down(fine_features).relu()
        for index, layer in enumerate(self.context):
            coarse_features = coarse_features + layer(coarse_features).relu()
            if index == 0:
                coarse_features = coarse_features + self.overall(
                    functional.adaptive_avg_pool2d(coarse_features, 1)
                )
        merged_features = fine_features + functional.interpolate(
            self.up(coarse_features), scale_factor=2.0
        )
        return self.head(fine_features + self.after(merged_features).relu())

    def get_hidden_layers(self) -> list[nn.Conv2d]:
        return [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)][1:-1]


def serialize_networks(networks: dict[str, DenoiserNetwork]) -> bytes:
    """Return the file that `NormalizerModel` reads, from `networks` keyed by iris size class."""
    np.savez(
        buffer := io.BytesIO(),
        **{
            name: weight.contiguous().numpy()
            for name, weight in nn.ModuleDict(networks).state_dict().items()
        },
    )
    return buffer.getvalue()


def make_trainable_network(compiled_network: CompiledDenoiser) -> DenoiserNetwork:
    network = DenoiserNetwork()
    network.load_state_dict(
        {name: torch.tensor(value) for name, value in compiled_network.weights.items()}
    )
    return network
