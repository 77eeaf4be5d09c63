"""The default normalizer, which removes what is not iris texture and masks unreliable pixels.

It filters periodic patterns out of the image, unwraps the iris and normalizes its illumination. A
network then corrects the strip and its mask. Small irises use a separate network.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import Segmentation
from osiriskit.normalization.illumination import GRAY_LEVELS_PER_DEVIATION, normalize_illumination
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.normalization.network import (
    CIRCULAR_PADDING_COLUMNS,
    INPUT_CHANNEL_COUNT,
    NETWORK_STRIP_SHAPE,
    NormalizerModel,
    load_bundled_model,
)
from osiriskit.normalization.rubber_sheet import unwrap_iris
from osiriskit.normalization.small_iris import SMALL_IRIS_RADIUS_PIXELS, extract_small_iris_texture
from osiriskit.normalization.strip import STRIP_SHAPE, Strip
from osiriskit.quality.artifacts import (
    ArtifactLevel,
    QualityFlags,
    measure_quality_flags,
)
from osiriskit.quality.patch import IrisPatch
from osiriskit.quality.patterns import find_pattern, subtract_pattern

RESTORED_ID = "restored-2"
# Synthetic cameras are worse than most real ones, so the network masks too much of a clean image.
# A pixel is unmasked above this reliability logit; for the other artifact levels, above 0.
_MIN_RELIABILITY_LOGITS = {
    ArtifactLevel.NONE: -0.8,
    ArtifactLevel.BLUR: -0.7,
    ArtifactLevel.FAINT: -0.5,
}
# The number of inner rows over which blur spreads the pupil's edge and its glints.
_BLURRED_INNER_ROW_COUNT = 9


class DenoiserInput(NamedTuple):
    """The network's `features`, the uint8 `texture` that it corrects, and two masks.

    `visible_mask` is the segmenter's. `unoccluded_mask` also excludes lashes and glints.
    """

    features: Array
    texture: Array
    visible_mask: Array
    unoccluded_mask: Array
    quality_flags: QualityFlags
    is_severely_blurred: bool
    size_class: str


@dataclass(frozen=True)
class DenoisingNormalizer:
    """Makes strips of `shape`, with the bundled model or with `custom_model`."""

    shape: tuple[int, int] = STRIP_SHAPE
    custom_model: NormalizerModel | None = None

    @property
    def id(self) -> str:
        is_tuned = self.custom_model and self.custom_model.digest != load_bundled_model().digest
        return (
            f"{RESTORED_ID}:{self.custom_model.digest}"
            if self.custom_model and is_tuned
            else RESTORED_ID
        )

    def __call__(self, image: Array, segmentation: Segmentation) -> Strip:
        segmentation.require_shape(image.shape)
        shape = self.shape
        denoiser_input = prepare_denoiser_input(image, segmentation)
        strip, mask = self.denoise_strip(denoiser_input)
        if shape != NETWORK_STRIP_SHAPE:
            interpolation = cv2.INTER_AREA if shape[0] * shape[1] < strip.size else cv2.INTER_LINEAR
            strip = cv2.resize(strip, shape[::-1], interpolation=interpolation)
            mask = cv2.resize(mask * np.uint8(255), shape[::-1], interpolation=interpolation) > 127
        return Strip(
            strip, mask, self.id, TemplateMetadata(*denoiser_input.quality_flags, restored=True)
        )

    def denoise_strip(self, denoiser_input: DenoiserInput) -> tuple[Array, Array]:
        (
            features,
            texture,
            visible_mask,
            unoccluded_mask,
            quality_flags,
            is_severely_blurred,
            size_class,
        ) = denoiser_input
        # Without texture, the network would output only its biases.
        if not unoccluded_mask.any():
            return texture, unoccluded_mask
        cells = (self.custom_model or load_bundled_model()).networks[size_class](features)
        cells = cells[..., CIRCULAR_PADDING_COLUMNS // 2 : -CIRCULAR_PADDING_COLUMNS // 2]
        residual: Array = np.empty(
            (NETWORK_STRIP_SHAPE[0] // 2, NETWORK_STRIP_SHAPE[1] // 2), np.float32
        )
        for index in range(4):
            residual[index // 2 :: 2, index % 2 :: 2] = cells[index]
        # The blur removes the checkerboard artifact of the 2x2 cells, which all eyes would share.
        residual = cv2.GaussianBlur(residual, (3, 3), 0)
        residual, gain, reliability = (
            cv2.resize(x, NETWORK_STRIP_SHAPE[::-1]) for x in (residual, *cells[4:6])
        )
        gain *= np.subtract(texture, 128, dtype=np.float32)
        strip = cv2.addWeighted(gain, 1, residual, GRAY_LEVELS_PER_DEVIATION, 128, dtype=cv2.CV_8U)
        mask = (
            reliability
            > (
                _MIN_RELIABILITY_LOGITS.get(quality_flags.artifact_level, 0)
                if size_class == "large"
                else 0
            )
        ) & visible_mask
        mask[: _BLURRED_INNER_ROW_COUNT * is_severely_blurred] = False
        return strip, mask


def prepare_denoiser_input(image: Array, segmentation: Segmentation) -> DenoiserInput:
    """Run the steps that precede the network, in inference and in training."""
    quality_flags, pattern = QualityFlags(), None
    if patch := IrisPatch.from_segmentation(image, segmentation):
        pattern = find_pattern(patch)
        quality_flags = measure_quality_flags(patch, pattern)
        image = image if pattern is None else subtract_pattern(image, patch, pattern)
    intensities, visible_mask = unwrap_iris(image, segmentation, NETWORK_STRIP_SHAPE, elastic=True)
    size_class = "small" if segmentation.iris.circle.radius < SMALL_IRIS_RADIUS_PIXELS else "large"
    if size_class == "small":
        texture, unoccluded_mask = extract_small_iris_texture(
            image, segmentation, NETWORK_STRIP_SHAPE
        )
    else:
        texture, unoccluded_mask = normalize_illumination(intensities, visible_mask)
    if patch and patch.is_concentric():
        unoccluded_mask = np.zeros_like(unoccluded_mask)
    features = np.empty(
        (
            INPUT_CHANNEL_COUNT,
            NETWORK_STRIP_SHAPE[0] // 2,
            NETWORK_STRIP_SHAPE[1] // 2 + 2 * CIRCULAR_PADDING_COLUMNS,
        ),
        np.float32,
    )
    unpadded, half_mask = (
        features[..., CIRCULAR_PADDING_COLUMNS:-CIRCULAR_PADDING_COLUMNS],
        _downsample_by_two(visible_mask.view(np.uint8)),
    )
    log_intensities = np.log(_downsample_by_two(intensities) + 10)
    unpadded[0] = (
        np.subtract(_downsample_by_two(texture), 128, dtype=np.float32) / GRAY_LEVELS_PER_DEVIATION
    )
    unpadded[1] = (4 * (log_intensities - cv2.mean(log_intensities, half_mask)[0])).clip(-3, 3)
    unpadded[2], unpadded[3] = half_mask, _downsample_by_two(unoccluded_mask.view(np.uint8))
    unpadded[4] = math.log(min(max(segmentation.iris.circle.radius, 6), 110) / 60)
    features[..., :CIRCULAR_PADDING_COLUMNS], features[..., -CIRCULAR_PADDING_COLUMNS:] = (
        unpadded[..., -CIRCULAR_PADDING_COLUMNS:],
        unpadded[..., :CIRCULAR_PADDING_COLUMNS],
    )
    has_banding = quality_flags.artifact_level == ArtifactLevel.STRONG and pattern is not None
    is_severely_blurred = has_banding or quality_flags.artifact_level == ArtifactLevel.BLUR
    return DenoiserInput(
        features,
        texture,
        visible_mask,
        unoccluded_mask,
        quality_flags,
        is_severely_blurred,
        size_class,
    )


def _downsample_by_two(image: Array) -> Array:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
