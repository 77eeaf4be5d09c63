"""An Eye-MMS-style network, which upsamples coarse features and adds them to finer ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from osiriskit.learn import onnx_export
from osiriskit.segmentation.network import CompiledSegmenterNetwork


class ConvolutionBlock(nn.Module):
    def __init__(
        self,
        input_channel_count: int,
        output_channel_count: int,
        kernel_size: int = 3,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            input_channel_count,
            output_channel_count,
            kernel_size,
            stride,
            padding=(kernel_size - 1) // 2,
        )
        nn.init.kaiming_normal_(self.conv.weight)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(self.conv(features))


class SegmenterNetwork(nn.Module):
    """Maps `make_network_input`'s `(n, 4, h + 1, w + 1)` to logits `(n, 16, h / 2, w / 2)`.

    The first 12 channels are the 2x2 cells of three maps: pupil, iris disc and eye opening. The
    other 4 are padding, since a multiple of 16 channels runs a third faster.
    """

    def __init__(self) -> None:
        super().__init__()
        fine_width, middle_width, coarse_width = 32, 48, 64
        self.down = nn.ModuleList(
            [
                ConvolutionBlock(4, 16, 2),
                nn.Sequential(
                    ConvolutionBlock(16, fine_width, 3, 2), ConvolutionBlock(fine_width, fine_width)
                ),
                nn.Sequential(
                    ConvolutionBlock(fine_width, middle_width, 3, 2),
                    ConvolutionBlock(middle_width, middle_width),
                ),
                nn.Sequential(
                    ConvolutionBlock(middle_width, coarse_width, 3, 2),
                    ConvolutionBlock(coarse_width, coarse_width),
                    ConvolutionBlock(coarse_width, coarse_width),
                ),
            ]
        )
        self.context = ConvolutionBlock(coarse_width, coarse_width)
        self.narrow = nn.ModuleList(
            [
                ConvolutionBlock(coarse_width, middle_width, 1),
                ConvolutionBlock(middle_width, fine_width, 1),
            ]
        )
        self.join = nn.ModuleList(
            [ConvolutionBlock(middle_width, middle_width), ConvolutionBlock(fine_width, fine_width)]
        )
        # A pixel shuffle of four channels per map is much cheaper than a stage at twice the size.
        self.head = nn.Conv2d(fine_width, 16, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        stage_outputs = []
        for stage in self.down:
            features = stage(features)
            stage_outputs.append(features)
        features = features + self.context(features)
        for reduction_block, merge_block, skip_features in zip(
            self.narrow, self.join, stage_outputs[2:0:-1], strict=True
        ):
            features = merge_block(
                functional.interpolate(reduction_block(features), scale_factor=2.0) + skip_features
            )
        return self.head(features)

    def get_hidden_layers(self) -> list[nn.Conv2d]:
        return [block.conv for block in self.modules() if isinstance(block, ConvolutionBlock)][1:]


def export_segmenter(network: SegmenterNetwork) -> bytes:
    return onnx_export.export_onnx(network, torch.zeros(1, 4, 49, 49), {"cells": {}, "logits": {}})


def make_trainable_network(compiled_network: CompiledSegmenterNetwork) -> SegmenterNetwork:
    network = SegmenterNetwork()
    network.load_state_dict(
        {name: torch.tensor(value) for name, value in compiled_network.weights.items()}
    )
    return network
