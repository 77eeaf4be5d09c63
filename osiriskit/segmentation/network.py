"""Run the segmenter's network without torch. learn/segmenter/network.py trains it."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
lazy import onnx

from osiriskit._compute.compiler.jit import jit, to_readonly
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
from osiriskit.io.files import FilePath, read_bytes
from osiriskit.io.weight_files import parse_npz, parse_onnx, validate_weights
from osiriskit.segmentation.views import View, standardize_image

BUNDLED_MODEL_PATH = Path(__file__).with_name("segmenter.npz")
"""A NumPy archive, since importing the ONNX library would slow every command."""
PUPIL_CHANNEL, IRIS_CHANNEL, EYE_OPENING_CHANNEL = range(3)
# Each layer's output channels, input channels, side and stride.
_LAYERS = {
    "down.0.conv": (16, 4, 2, 2),
    "down.1.0.conv": (32, 16, 3, 2),
    "down.1.1.conv": (32, 32, 3, 1),
    "down.2.0.conv": (48, 32, 3, 2),
    "down.2.1.conv": (48, 48, 3, 1),
    "down.3.0.conv": (64, 48, 3, 2),
    "down.3.1.conv": (64, 64, 3, 1),
    "down.3.2.conv": (64, 64, 3, 1),
    "context.conv": (64, 64, 3, 1),
    "narrow.0.conv": (48, 64, 1, 1),
    "join.0.conv": (48, 48, 3, 1),
    "narrow.1.conv": (32, 48, 1, 1),
    "join.1.conv": (32, 32, 3, 1),
    "head": (16, 32, 3, 1),
}
_WEIGHT_SHAPES = {
    f"{name}.{part}": shape
    for name, (outputs, inputs, side, _) in _LAYERS.items()
    for part, shape in (("weight", (outputs, inputs, side, side)), ("bias", (outputs,)))
}


class CompiledSegmenterNetwork:
    """The ONNX model at `path`, or else the bundled one. It is thread-safe."""

    def __init__(self, path: FilePath | None = None) -> None:
        with error_context(path or BUNDLED_MODEL_PATH):
            data = read_bytes(path or BUNDLED_MODEL_PATH, limits.MAX_SETTINGS_BYTES)
            self.weights = _parse_onnx_weights(data) if path else parse_npz(data, _WEIGHT_SHAPES)
        self.digest = hashlib.sha256(b"".join(w.tobytes() for w in self.weights.values())).digest()
        layers = [
            ConvolutionLayer(
                self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], name != "head", stride
            )
            for name, (*_, stride) in _LAYERS.items()
        ]
        # Training has each 2x2 cell of pixels as four channels; this 4x4 kernel is equivalent.
        cells = layers[0].weight.reshape(-1, 2, 2, 2, 2).transpose(0, 3, 1, 4, 2)
        self._packed = pack_layers(
            [layers[0]._replace(weight=cells.reshape(-1, 1, 4, 4)), *layers[1:]]
        )

    def predict_logits(self, image: Array, view: View) -> Array:
        """Return logits `(3, *view.map_shape)` of the pupil, the iris disc and the eye opening."""
        return self._compute_logits(standardize_image(view.extract_input(image)))

    def predict_flip_averaged_logits(self, image: Array, view: View) -> Array:
        """Return the logits of the mean probability over `view` and its rotation by 180 degrees."""
        pixels, rotation = standardize_image(view.extract_input(image)), np.s_[..., ::-1, ::-1]
        upright, rotated = (
            self._compute_logits(pixels),
            self._compute_logits(pixels[rotation])[rotation],
        )
        upright, rotated = (np.exp(np.clip(logits, -30, 30)) for logits in (upright, rotated))
        return np.asarray(
            np.log((upright + rotated + 2 * upright * rotated) / (2 + upright + rotated))
        )

    def _compute_logits(self, pixels: Array) -> Array:
        return _run_forward_pass(to_readonly(pixels), *self._packed)


@cache
def load_bundled_network() -> CompiledSegmenterNetwork:
    return CompiledSegmenterNetwork()


def _parse_onnx_weights(data: bytes) -> dict[str, Array]:
    tensors = parse_onnx(data).graph.initializer
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    # Models of format 1 have no context layer. With zero weights, that layer is the identity.
    context = {name: np.zeros(shape) for name, shape in _WEIGHT_SHAPES.items() if "context" in name}
    return validate_weights(context | weights, _WEIGHT_SHAPES)


@jit
def _run_forward_pass(pixels: Array, packed_weights: Array, layers: Array) -> Array:
    """Run the network. The rows of `layers` are in the order of `_LAYERS`."""
    features = allocate_feature_map(pixels.shape[0], pixels.shape[1], 1)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            features[y, PADDING_PIXELS + x, 0] = pixels[y, x]
    fine = middle = features
    for index in range(8):
        features = convolve_features(features, packed_weights, layers[index])
        fine, middle = features if index == 2 else fine, features if index == 4 else middle
    features = add_features(features, convolve_features(features, packed_weights, layers[8]))
    for index, skip_features in (9, middle), (11, fine):
        narrowed = convolve_features(features, packed_weights, layers[index])
        features = convolve_features(
            add_features(skip_features, narrowed), packed_weights, layers[index + 1]
        )
    cells = convolve_features(features, packed_weights, layers[13])
    maps = np.empty((3, pixels.shape[0] // 2, pixels.shape[1] // 2), np.float32)
    for channel in range(3):
        for y in range(maps.shape[1]):
            for x in range(maps.shape[2]):
                maps[channel, y, x] = cells[
                    y >> 1, PADDING_PIXELS + (x >> 1), 4 * channel + 2 * (y & 1) + (x & 1)
                ]
    return maps
