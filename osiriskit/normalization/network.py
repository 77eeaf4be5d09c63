"""Run the normalizer's networks without torch. learn/normalizer/network.py trains them."""

from functools import cache
from pathlib import Path

import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal, to_readonly
from osiriskit._compute.compiler.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_vector,
    store_vector,
)
from osiriskit._compute.convolution import (
    PADDING_PIXELS,
    ConvolutionLayer,
    add_features,
    allocate_feature_map,
    convolve_features,
    pack_layers,
)
from osiriskit.arrays import Array
from osiriskit.errors import error_context
from osiriskit.io import limits
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import FilePath, read_bytes
from osiriskit.io.weight_files import parse_npz

BUNDLED_MODEL_PATH = Path(__file__).with_name("restorer.npz")
IRIS_SIZE_CLASSES = "large", "small"
NETWORK_STRIP_SHAPE = 64, 512  # the network's input has half this size
CIRCULAR_PADDING_COLUMNS = 8
INPUT_CHANNEL_COUNT = 5
FINE_CHANNEL_COUNT = 16
COARSE_CHANNEL_COUNT = 32
OUTPUT_CHANNEL_COUNT = 6
CONTEXT_DILATIONS = (1, 1), (1, 2), (2, 4)
# Each layer's output channels, input channels, side, stride and dilation.
_LAYERS = {
    "stem": (FINE_CHANNEL_COUNT, INPUT_CHANNEL_COUNT, 4, 2, (1, 1)),
    "before": (FINE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, 1, (1, 1)),
    "down": (COARSE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, 2, (1, 1)),
    **{
        f"context.{n}": (COARSE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 3, 1, dilation)
        for n, dilation in enumerate(CONTEXT_DILATIONS)
    },
    "overall": (COARSE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 1, 1, (1, 1)),
    "up": (FINE_CHANNEL_COUNT, COARSE_CHANNEL_COUNT, 1, 1, (1, 1)),
    "after": (FINE_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, 1, (1, 1)),
    "head": (OUTPUT_CHANNEL_COUNT, FINE_CHANNEL_COUNT, 3, 1, (1, 1)),
}
_LAYERS_WITHOUT_RELU = "stem", "overall", "up", "head"
_WEIGHT_SHAPES = {"depth": (1, FINE_CHANNEL_COUNT, NETWORK_STRIP_SHAPE[0] // 4, 1)} | {
    f"{name}.{part}": shape
    for name, (outputs, inputs, side, *_) in _LAYERS.items()
    for part, shape in (("weight", (outputs, inputs, side, side)), ("bias", (outputs,)))
}


class CompiledDenoiser:
    """One network with its weights. It is thread-safe."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self.weights = weights
        self._row_bias = weights["depth"][0, :, :, 0].T.copy()
        self._packed = pack_layers(
            ConvolutionLayer(
                weights[f"{name}.weight"],
                weights[f"{name}.bias"],
                name not in _LAYERS_WITHOUT_RELU,
                *shape[3:],
            )
            for name, shape in _LAYERS.items()
        )

    def __call__(self, features: Array) -> Array:
        """Map float32 `features` of shape `(5, 32, 272)` to cells of shape `(6, 16, 136)`."""
        return _run_forward_pass(to_readonly(features), self._row_bias, *self._packed)


class NormalizerModel:
    """A normalizer's model file, which has a network for each of `IRIS_SIZE_CLASSES`."""

    def __init__(self, path: FilePath) -> None:
        shapes = {
            f"{size}.{key}": shape
            for size in IRIS_SIZE_CLASSES
            for key, shape in _WEIGHT_SHAPES.items()
        }
        with error_context(path):
            weights = parse_npz(read_bytes(path, limits.MAX_SETTINGS_BYTES), shapes)
        self.digest = compute_short_digest(b"".join(array.tobytes() for array in weights.values()))
        self.networks = {
            size: CompiledDenoiser({key: weights[f"{size}.{key}"] for key in _WEIGHT_SHAPES})
            for size in IRIS_SIZE_CLASSES
        }


@cache
def load_bundled_model() -> NormalizerModel:
    return NormalizerModel(BUNDLED_MODEL_PATH)


@jit
def _run_forward_pass(
    features: Array, row_bias: Array, packed_weights: Array, layers: Array
) -> Array:
    """Run the network. The rows of `layers` are in the order of `_LAYERS`."""
    inputs = allocate_feature_map(features.shape[1], features.shape[2], INPUT_CHANNEL_COUNT)
    for y in range(features.shape[1]):
        for x in range(features.shape[2]):
            for channel in range(INPUT_CHANNEL_COUNT):
                inputs[y, PADDING_PIXELS + x, channel] = features[channel, y, x]
    fine = convolve_features(inputs, packed_weights, layers[0])
    for y in range(len(fine)):
        _add_to_row(fine[y], row_bias[y])
    fine = add_features(fine, convolve_features(fine, packed_weights, layers[1]))
    coarse = convolve_features(fine, packed_weights, layers[2])
    coarse = add_features(coarse, convolve_features(coarse, packed_weights, layers[3]))
    global_context = convolve_features(_compute_global_average(coarse), packed_weights, layers[6])
    for y in range(len(coarse)):
        _add_to_row(coarse[y], global_context[0, PADDING_PIXELS])
    for index in 4, 5:
        coarse = add_features(coarse, convolve_features(coarse, packed_weights, layers[index]))
    joined = add_features(fine.copy(), convolve_features(coarse, packed_weights, layers[7]))
    head = convolve_features(
        add_features(fine, convolve_features(joined, packed_weights, layers[8])),
        packed_weights,
        layers[9],
    )
    cells = np.empty(
        (OUTPUT_CHANNEL_COUNT, len(head), head.shape[1] - 2 * PADDING_PIXELS), np.float32
    )
    for y in range(cells.shape[1]):
        for x in range(cells.shape[2]):
            for channel in range(OUTPUT_CHANNEL_COUNT):
                cells[channel, y, x] = head[y, PADDING_PIXELS + x, channel]
    return cells


@jit_internal
def _add_to_row(row: Array, bias: Array) -> None:
    for x in range(PADDING_PIXELS, len(row) - PADDING_PIXELS):
        for lane in range(0, len(bias), VECTOR_WIDTH):
            offset = x * len(bias) + lane
            store_vector(row, offset, load_vector(row, offset) + load_vector(bias, lane))


@jit_internal
def _compute_global_average(features: Array) -> Array:
    """Return the spatial mean of `features`, as a feature map of one pixel."""
    mean, width = (
        allocate_feature_map(1, 1, COARSE_CHANNEL_COUNT),
        features.shape[1] - 2 * PADDING_PIXELS,
    )
    for lane in range(0, COARSE_CHANNEL_COUNT, VECTOR_WIDTH):
        total = broadcast_scalar(np.float32(0))
        for offset in range(lane, features.size, COARSE_CHANNEL_COUNT):
            total = total + load_vector(features, offset)
        store_vector(
            mean, PADDING_PIXELS * COARSE_CHANNEL_COUNT + lane, total / (len(features) * width)
        )
    return mean
