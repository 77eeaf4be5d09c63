"""Convolution layers for small networks, whose forward pass is one compiled function.

Each output is summed in a fixed order for any vector width, so results are bit-identical across
machines and library versions. An inference runtime does not guarantee that, and its rounding would
change template bits.

A feature map is float32 `(height, width + 2 * PADDING_PIXELS, channel_count)`, zero-padded on the
left and right.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from osiriskit._compute.compiler.jit import jit_internal
from osiriskit._compute.compiler.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_broadcast,
    load_vector,
    multiply_add,
    select_lanes,
    store_vector,
)
from osiriskit.arrays import Array, allocate_aligned_zeros

PADDING_PIXELS = 4
_BLOCK_CHANNEL_COUNT = 16
_BLOCK_WIDTH_PIXELS = 7  # one accumulator register for each pixel


class ConvolutionLayer(NamedTuple):
    """A torch `Conv2d` with stride 1 or 2, followed by a ReLU if `has_relu`."""

    weight: Array
    bias: Array
    has_relu: bool = True
    stride: int = 1
    dilation: tuple[int, int] = (1, 1)


def pack_layers(layers: Iterable[ConvolutionLayer]) -> tuple[Array, Array]:
    """Return the parameters of `layers` in one array, and a table with a row for each layer.

    Output channels are padded to a multiple of `_BLOCK_CHANNEL_COUNT`.
    """
    arrays: list[Array] = []
    layer_table = []
    for weight, bias, has_relu, stride, dilation in layers:
        channel_padding = (0, -len(bias) % _BLOCK_CHANNEL_COUNT)
        parameter_offset = sum(array.size for array in arrays)
        output_channel_count = len(bias) + channel_padding[1]
        layer_table.append(
            [parameter_offset, output_channel_count, weight.shape[2], has_relu, stride, *dilation]
        )
        padded_weight = np.pad(weight, [channel_padding, *[(0, 0)] * 3])
        blocks = padded_weight.reshape(-1, VECTOR_WIDTH, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        arrays += [np.pad(bias, channel_padding), blocks.ravel()]
    parameters = allocate_aligned_zeros(sum(array.size for array in arrays), np.float32)
    return np.concatenate(arrays, out=parameters), np.array(layer_table, np.int64)


@jit_internal
def allocate_feature_map(height: int, width: int, channel_count: int) -> Array:
    """Return a feature map in which only the padding is initialized."""
    # `convolve_features` reads past the row end of a narrow map, so one extra row is allocated.
    features = np.empty((height + 1, width + 2 * PADDING_PIXELS, channel_count), np.float32)
    flat_features, row_length = features.reshape(-1), features.shape[1] * channel_count
    for y in range(height + 1):
        start_offset = max(y * row_length - PADDING_PIXELS * channel_count, 0)
        for offset in range(
            start_offset,
            y * row_length + (PADDING_PIXELS * channel_count if y < height else row_length),
        ):
            flat_features[np.uint64(offset)] = 0
    return features[:height]


@jit_internal
def convolve_features(features: Array, parameters: Array, layer: Array) -> Array:
    """Convolve `features` with `layer`, a table row of `pack_layers` that indexes `parameters`."""
    parameter_offset, output_channel_count = layer[0], layer[1]
    kernel_size, stride = layer[2], layer[4]
    row_dilation, column_dilation = layer[5], layer[6]
    min_activation = broadcast_scalar(np.float32(0 if layer[3] else -np.inf))
    height, input_channel_count = features.shape[0], features.shape[2]
    width = (features.shape[1] - 2 * PADDING_PIXELS) // stride
    kernel_radius = (kernel_size - 1) // 2
    row_length, step = features.shape[1] * input_channel_count, stride * input_channel_count
    # Without dilation, a kernel row covers one contiguous run of input values.
    run_count, run_length = (
        (1, kernel_size * input_channel_count)
        if column_dilation == 1
        else (kernel_size, input_channel_count)
    )
    output = allocate_feature_map(height // stride, width, output_channel_count)
    for channel in range(0, output_channel_count, VECTOR_WIDTH):
        for y in range(len(output)):
            for x in range(0, width, _BLOCK_WIDTH_PIXELS):
                a = b = c = d = e = f = g = load_vector(parameters, parameter_offset + channel)
                for i in range(kernel_size):
                    input_row = y * stride + (i - kernel_radius) * row_dilation
                    for j in range(run_count if 0 <= input_row < height else 0):
                        offset = (
                            input_row * row_length
                            + (PADDING_PIXELS + x * stride + (j - kernel_radius) * column_dilation)
                            * input_channel_count
                        )
                        weight_offset = (
                            parameter_offset
                            + output_channel_count
                            + (
                                channel * kernel_size * kernel_size
                                + (i * kernel_size + j) * VECTOR_WIDTH
                            )
                            * input_channel_count
                        )
                        for k in range(run_length):
                            weights = load_vector(parameters, weight_offset + k * VECTOR_WIDTH)
                            index = offset + k
                            a = multiply_add(weights, load_broadcast(features, index), a)
                            b = multiply_add(weights, load_broadcast(features, index + step), b)
                            c = multiply_add(weights, load_broadcast(features, index + 2 * step), c)
                            d = multiply_add(weights, load_broadcast(features, index + 3 * step), d)
                            e = multiply_add(weights, load_broadcast(features, index + 4 * step), e)
                            f = multiply_add(weights, load_broadcast(features, index + 5 * step), f)
                            g = multiply_add(weights, load_broadcast(features, index + 6 * step), g)
                offset = (y * output.shape[1] + PADDING_PIXELS + x) * output_channel_count + channel
                for pixel_index, accumulator in enumerate((a, b, c, d, e, f, g)):
                    if x + pixel_index < width:
                        store_vector(
                            output,
                            offset + pixel_index * output_channel_count,
                            select_lanes(min_activation > accumulator, min_activation, accumulator),
                        )
    return output


@jit_internal
def add_features(features: Array, addend: Array) -> Array:
    """Add `addend`, a feature map of the same or half the resolution, to `features` in place."""
    scale_shift, channel_count = int(len(addend) < len(features)), features.shape[2]
    for y in range(len(features)):
        for x in range(features.shape[1] - 2 * PADDING_PIXELS):
            offset = (y * features.shape[1] + PADDING_PIXELS + x) * channel_count
            addend_offset = (
                (y >> scale_shift) * addend.shape[1] + PADDING_PIXELS + (x >> scale_shift)
            ) * channel_count
            for channel in range(0, channel_count, VECTOR_WIDTH):
                store_vector(
                    features,
                    offset + channel,
                    load_vector(features, offset + channel)
                    + load_vector(addend, addend_offset + channel),
                )
    return features
