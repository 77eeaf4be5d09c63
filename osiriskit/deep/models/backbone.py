"""The iResNet backbone of ArcFace models, a variant for polar strips, and their inputs."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from osiriskit.arrays import Array
from osiriskit.deep.models.architecture import BLOCK_COUNTS, SECTOR_COUNT, Architecture
from osiriskit.deep.preparation import INPUT_SIZE_PX, NEUTRAL_INTENSITY

# The width factor and the stride of each stage.
_STAGES = [(1, 2), (2, 2), (4, 2), (8, 2)]
_POLAR_STAGES = [(1, 1), (2, 2)]
_CELL_SIZE_PX = 4
_CIRCULAR_PADDING_PX = 16
_POOLING_SIGMA_SECTORS = 0.35


class ResidualBlock(nn.Module):
    def __init__(
        self,
        input_channel_count: int,
        output_channel_count: int,
        stride: int,
        activation: nn.Module,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(input_channel_count),
            nn.Conv2d(input_channel_count, output_channel_count, 3, 1, 1, bias=False),
            nn.BatchNorm2d(output_channel_count),
            activation,
            nn.Conv2d(output_channel_count, output_channel_count, 3, stride, 1, bias=False),
            nn.BatchNorm2d(output_channel_count),
        )
        self.stride, self.shortcut = stride, nn.Sequential()
        if stride > 1 or input_channel_count != output_channel_count:
            self.shortcut = nn.Sequential(
                nn.Conv2d(input_channel_count, output_channel_count, 1, bias=False),
                nn.BatchNorm2d(output_channel_count),
            )

    def forward(self, features: Tensor) -> Tensor:
        # Subsample first: with few channels, a strided 1x1 convolution crashes torch's CPU
        # backward.
        return self.body(features) + self.shortcut(features[..., :: self.stride, :: self.stride])


class Backbone(nn.Module):
    """Maps strips `(n, 1, 112, 112)` in [-1, 1] to embeddings with about unit variance."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        channel_count, embedding_size, is_polar = (
            architecture.width,
            architecture.embedding_size,
            architecture.is_polar,
        )
        # On a CPU, PReLU's gradient costs as much as a small network's convolutions.
        activation: Callable[[int], nn.Module] = (lambda _: nn.ReLU()) if is_polar else nn.PReLU
        stem = (
            CircularPaddingStem(channel_count)
            if is_polar
            else nn.Conv2d(1, channel_count, 3, 1, 1, bias=False)
        )
        layers = [stem, nn.BatchNorm2d(channel_count), activation(channel_count)]
        for block_count, (width_factor, stride) in zip(
            BLOCK_COUNTS[architecture.depth], _POLAR_STAGES if is_polar else _STAGES, strict=False
        ):
            output_channel_count = width_factor * architecture.width
            for block_index in range(block_count):
                layers.append(
                    ResidualBlock(
                        channel_count,
                        output_channel_count,
                        1 if block_index else stride,
                        activation(output_channel_count),
                    )
                )
                channel_count = output_channel_count
        self.features = nn.Sequential(*layers, nn.BatchNorm2d(channel_count))
        self.head = (
            SectorHead(channel_count, embedding_size)
            if is_polar
            else nn.Sequential(nn.Flatten(), nn.Linear(channel_count * 7 * 7, embedding_size))
        )
        self.norm = nn.BatchNorm1d(embedding_size)

    def forward(self, strips: Tensor) -> Tensor:
        return self.norm(self.head(self.features(strips)).float())


class CircularPaddingStem(nn.Conv2d):
    """Pads circularly, once for all layers, and converts each 4x4 pixel cell to channels."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(_CELL_SIZE_PX**2, channel_count, 3, 1, 1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        padded_strips = torch.cat(
            [input[..., -_CIRCULAR_PADDING_PX:], input, input[..., :_CIRCULAR_PADDING_PX]], 3
        )
        cells = padded_strips.reshape(
            -1,
            INPUT_SIZE_PX // _CELL_SIZE_PX,
            _CELL_SIZE_PX,
            (INPUT_SIZE_PX + 2 * _CIRCULAR_PADDING_PX) // _CELL_SIZE_PX,
            _CELL_SIZE_PX,
        )
        return super().forward(cells.transpose(2, 3).flatten(3).permute(0, 3, 1, 2))


class SectorHead(nn.Module):
    """Projects each column with shared weights, then averages over overlapping sectors."""

    pooling: Tensor

    def __init__(self, channel_count: int, embedding_size: int) -> None:
        super().__init__()
        column_stride_px = 2 * _CELL_SIZE_PX
        self.describe = nn.Linear(
            channel_count * INPUT_SIZE_PX // column_stride_px,
            embedding_size // SECTOR_COUNT,
            bias=False,
        )
        column_angles = (
            torch.arange(
                -_CIRCULAR_PADDING_PX, INPUT_SIZE_PX + _CIRCULAR_PADDING_PX, column_stride_px
            )
            / INPUT_SIZE_PX
        )  # in revolutions
        angle_offsets = (
            column_angles - torch.arange(SECTOR_COUNT)[:, None] / SECTOR_COUNT + 0.5
        ) % 1 - 0.5
        weights = torch.exp(-0.5 * (angle_offsets * SECTOR_COUNT / _POOLING_SIGMA_SECTORS) ** 2) * (
            (column_angles >= 0) & (column_angles < 1)
        )
        self.register_buffer("pooling", weights / weights.sum(1, keepdim=True))

    def forward(self, features: Tensor) -> Tensor:
        columns = self.describe(features.permute(0, 3, 2, 1).flatten(2))
        return (self.pooling @ columns).flatten(1)


def make_backbone_inputs(strips: Tensor, resolution: int = INPUT_SIZE_PX) -> Tensor:
    """Scale `strips` `(n, 112, 112)` to [-1, 1], downsample to `resolution`, and upsample again."""
    inputs = (strips[:, None].float() - NEUTRAL_INTENSITY) / NEUTRAL_INTENSITY
    if resolution == INPUT_SIZE_PX:
        return inputs
    # Resizing is linear, so it is two matrix products, which every ONNX runtime supports.
    downsampling, upsampling = (
        torch.tensor(_make_resize_matrix(*sizes), device=inputs.device)
        for sizes in ((INPUT_SIZE_PX, resolution), (resolution, INPUT_SIZE_PX))
    )
    return upsampling @ (downsampling @ inputs @ downsampling.T) @ upsampling.T


@cache
def _make_resize_matrix(input_size: int, output_size: int) -> Array:
    """Return the `(output_size, input_size)` matrix of an antialiased bilinear resize."""
    centers = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    weights = np.maximum(
        1 - np.abs(np.arange(input_size) - centers) / max(input_size / output_size, 1), 0
    )
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
