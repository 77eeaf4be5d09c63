"""A convolutional layer that is evaluated only at the sampling points."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from osiriskit.arrays import Array
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import RowPadding


class KernelLayer(nn.Module):
    """Maps uint8 strips `(n, rows, columns)`, scaled to [0, 1], to `(n, kernels, points)`.

    If `has_unit_norm`, the kernels are constrained to zero mean and unit norm.
    """

    lattice_indices: Tensor

    def __init__(
        self,
        kernels: Sequence[Array],
        points: Points,
        row_padding: RowPadding,
        *,
        has_unit_norm: bool,
    ) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.tensor(k, dtype=torch.float32) for k in kernels)
        self.points, self.has_unit_norm = points, has_unit_norm
        # The points lie on a lattice, so a convolution with its stride skips all other positions.
        origin = points.positions.min(axis=0)
        self._stride = np.gcd.reduce(points.positions - origin).clip(1).tolist()
        cells = (points.positions - origin) // self._stride
        lattice_shape = cells.max(axis=0) + 1
        self.register_buffer(
            "lattice_indices", torch.tensor(cells @ [lattice_shape[1], 1]), persistent=False
        )
        self._anchor = np.max([kernel.shape for kernel in kernels], axis=0) // 2
        self._padded_kernel_shape = 2 * self._anchor + 1
        self._padded_kernel_shape[1] += -self._padded_kernel_shape[1] % self._stride[1]
        window_shape = (lattice_shape - 1) * self._stride + self._padded_kernel_shape
        rows, columns = (np.arange(window_shape[k]) + origin[k] - self._anchor[k] for k in range(2))
        height = points.shape[0]
        self._rows = rows % height if row_padding == "wrap" else rows.clip(0, height - 1)
        self._columns = columns

    def get_kernels(self) -> list[Tensor]:
        if not self.has_unit_norm:
            return list(self.weights)
        centered_kernels = (weight - weight.mean() for weight in self.weights)
        return [kernel / kernel.norm() for kernel in centered_kernels]

    def extract_windows(self, images: Array, shift: int = 0) -> Tensor:
        """Return the region of `images` under the kernels, rolled by `shift` columns."""
        width, column_count = images.shape[2], len(self._columns)
        windows, images = (
            np.empty((len(images), len(self._rows), column_count), np.uint8),
            images[:, self._rows],
        )
        copied_count = 0
        while copied_count < column_count:  # slices copy much faster than index arrays
            start_column = (self._columns[copied_count] + shift) % width
            run_length = min(width - start_column, column_count - copied_count)
            windows[..., copied_count : copied_count + run_length] = images[
                ..., start_column : start_column + run_length
            ]
            copied_count += run_length
        return torch.from_numpy(windows).to(self.lattice_indices.device)

    def sample_masks(self, masks: Array, image_indices: Array, shift: int = 0) -> Tensor:
        """Return `masks[image_indices]` at the points as `(n, 1, points)`, where 1 is iris."""
        rows, columns = self.points.positions.T
        pixel_offsets = rows * masks.shape[2] + (columns + shift) % masks.shape[2]
        return torch.from_numpy(
            masks.reshape(-1).take(image_indices[:, None, None] * masks[0].size + pixel_offsets)
        ).to(self.lattice_indices.device, torch.float32)

    def forward(self, windows: Tensor) -> Tensor:
        (height, width), (row_step, column_step) = self._padded_kernel_shape.tolist(), self._stride
        padded_kernels = []
        for kernel in self.get_kernels():
            top, left = (self._anchor - np.array(kernel.shape) // 2).tolist()
            padding = left, width - left - kernel.shape[1], top, height - top - kernel.shape[0]
            padded_kernels.append(functional.pad(kernel, padding))
        # Convolutions are fastest with many channels, so the columns between two points become
        # input channels, and each such segment of a kernel an output channel that is summed
        # afterwards.
        weight = (
            torch.stack(padded_kernels).unflatten(2, (-1, column_step)).permute(2, 0, 3, 1) / 255
        )
        segment_count, weight = len(weight), weight.flatten(0, 1)[..., None]
        pixels = windows.unflatten(2, (-1, column_step)).permute(0, 3, 1, 2)
        chunk_responses = [
            functional.conv2d(chunk.float(), weight, stride=(row_step, 1))
            for chunk in pixels.split(32)
        ]
        column_count = pixels.shape[3] - segment_count + 1
        segment_responses = (
            torch.cat(chunk_responses)
            .unflatten(1, (segment_count, -1))
            .transpose(0, 1)
            .contiguous()
        )
        responses = (
            torch.stack(
                [
                    segment[..., offset : offset + column_count]
                    for offset, segment in enumerate(segment_responses)
                ]
            )
            .sum(0)
            .flatten(2)
        )
        return (
            responses
            if responses.shape[2] == len(self.lattice_indices)
            else responses.index_select(2, self.lattice_indices)
        )
