"""MTCNN's three networks (Zhang et al. 2016), named as in facenet-pytorch's weight files."""

import hashlib
import io
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from osiriskit.deep.face_detection.landmarks import WEIGHTS_INSTALL_HINT
from osiriskit.errors import InvalidInputError, NotFoundError, error_context
from osiriskit.io import limits
from osiriskit.io.files import read_bytes
from osiriskit.learn.safetensors_files import validate_tensors

# The output channel count, kernel size and following pool size of each convolution.
_CONVOLUTION_SPECS = {
    "pnet": [(10, 3, 2), (16, 3, 0), (32, 3, 0)],
    "rnet": [(28, 3, 3), (48, 3, 3), (64, 2, 0)],
    "onet": [(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)],
}
_DENSE_LAYER_SIZES = {"rnet": 128, "onet": 256}
_HEAD_SIZES = {"pnet": (2, 4), "rnet": (2, 4), "onet": (2, 4, 10)}
# facenet-pytorch's files use torch's legacy format, which loads only as a trusted pickle. The files
# with these digests contain only tensors.
_PUBLISHED_SHA256_DIGESTS = {
    "pnet": "a2a71925e0b9996a42f63e47efc1ca19043e69558b5c523b978d611dfae49c8f",
    "rnet": "bbb937de72efc9ef83b186c49f5f558467a1d7e3453a8ece0d71a886633f6a86",
    "onet": "165bfbe42940416ccfb977545cf0e976d5bf321f67083ae2aaaa5c764280118d",
}


class MtcnnStage(nn.Module):
    """Maps RGB in [-1, 1] to a face probability, box offsets and, for onet, landmarks."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._pool_sizes, self._has_dense_layer = (
            [pool_size for *_, pool_size in _CONVOLUTION_SPECS[name]],
            name in _DENSE_LAYER_SIZES,
        )
        channel_count = 3
        for layer_index, (output_channel_count, size, _) in enumerate(_CONVOLUTION_SPECS[name], 1):
            self.add_module(
                f"conv{layer_index}", nn.Conv2d(channel_count, output_channel_count, size)
            )
            self.add_module(f"prelu{layer_index}", nn.PReLU(channel_count := output_channel_count))
        if self._has_dense_layer:
            self.add_module(
                f"dense{(layer_index := layer_index + 1)}",
                nn.Linear(9 * channel_count, _DENSE_LAYER_SIZES[name]),
            )
            self.add_module(
                f"prelu{layer_index}", nn.PReLU(channel_count := _DENSE_LAYER_SIZES[name])
            )
        head_prefix = "dense" if self._has_dense_layer else "conv"
        self._head_names = [
            f"{head_prefix}{layer_index + 1}_{head + 1}" for head in range(len(_HEAD_SIZES[name]))
        ]
        for head_name, size in zip(self._head_names, _HEAD_SIZES[name], strict=True):
            self.add_module(
                head_name,
                nn.Linear(channel_count, size)
                if self._has_dense_layer
                else nn.Conv2d(channel_count, size, 1),
            )

    def forward(self, features: Tensor) -> list[Tensor]:
        get_layer = self.get_submodule
        for layer_index, pool_size in enumerate(self._pool_sizes, 1):
            features = get_layer(f"prelu{layer_index}")(get_layer(f"conv{layer_index}")(features))
            features = (
                functional.max_pool2d(features, pool_size, 2, ceil_mode=True)
                if pool_size
                else features
            )
        if self._has_dense_layer:
            layer_index, flat_features = (
                len(self._pool_sizes) + 1,
                features.permute(0, 3, 2, 1).flatten(1),
            )
            features = get_layer(f"prelu{layer_index}")(
                get_layer(f"dense{layer_index}")(flat_features)
            )
        scores, *regressions = (get_layer(head)(features) for head in self._head_names)
        return [scores.softmax(1)[:, 1], *regressions]


def load_stages(weights_directory: Path) -> list[MtcnnStage]:
    """Load pnet.pt, rnet.pt and onet.pt from `weights_directory`, without executing their code."""
    stages = []
    for name in _CONVOLUTION_SPECS:
        stage, path = MtcnnStage(name), weights_directory / f"{name}.pt"
        if not path.exists():
            raise NotFoundError(f"no such file. {WEIGHTS_INSTALL_HINT}", path)
        with error_context(path), warnings.catch_warnings(action="ignore"):
            data = read_bytes(path, limits.MAX_SETTINGS_BYTES)
            is_untrusted = hashlib.sha256(data).hexdigest() != _PUBLISHED_SHA256_DIGESTS[name]
            try:
                tensors = dict(torch.load(io.BytesIO(data), "cpu", weights_only=is_untrusted))
                validate_tensors(tensors, stage.state_dict())
            except Exception as error:  # unpickling raises any type of exception
                raise InvalidInputError(
                    f"not a state dict of MTCNN's {name}: it is corrupt, contains objects other"
                    " than tensors, or is in torch's legacy format"
                ) from error
        stage.load_state_dict(tensors)
        stages.append(stage.eval().requires_grad_(False))
    return stages
