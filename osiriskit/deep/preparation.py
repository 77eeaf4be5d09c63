"""Convert an eye image to the 112x112 strip that is a model's input."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.io.limits import validate_integer
from osiriskit.normalization.denoising import DenoisingNormalizer
from osiriskit.normalization.normalizer import Normalizer
from osiriskit.normalization.rubber_sheet import RubberSheet
from osiriskit.normalization.strip import Strip
from osiriskit.pipeline import Pipeline
from osiriskit.sources.types import Source

INPUT_SIZE_PX = 112
LOW_RESOLUTION_SIZE_PX = 28
NEUTRAL_INTENSITY = 128


@dataclass(frozen=True)
class Preprocessing:
    """The preprocessing of a model whose effective input size is `resolution` pixels.

    If `is_illumination_normalized`, masked pixels are also set to the neutral intensity. If
    `is_denoised`, the strips are those of the `standard` profile.
    """

    resolution: int = INPUT_SIZE_PX
    is_illumination_normalized: bool = False
    is_denoised: bool = False

    def __post_init__(self) -> None:
        vars(self)["resolution"] = validate_integer(
            "`resolution`", self.resolution, INPUT_SIZE_PX, minimum=4
        )

    @property
    def normalizer(self) -> Normalizer:
        return (
            DenoisingNormalizer()
            if self.is_denoised
            else RubberSheet(normalizes_illumination=self.is_illumination_normalized)
        )

    def preprocess_source(self, pipeline: Pipeline, source: Source) -> Array:
        return resize_to_input(
            pipeline.unroll(source, replace(pipeline.profile, known_normalizer=self.normalizer)),
            self.is_illumination_normalized,
        )


def unroll(pipeline: Pipeline, source: Source, even: bool, restored: bool = False) -> Array:
    """Return the input strip of a model or of its ONNX export.

    Parameters
    ----------
    pipeline : Pipeline
        Segments the image.
    source : source
        An eye image, or another program's strip.
    even, restored : bool
        Whether to normalize illumination, and to denoise. Use the values under `preparation` in the
        model's metadata: true for the `small` preset, and false for `paper`.

    Returns
    -------
    ndarray of uint8, shape (112, 112)

    Examples
    --------
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> unroll(Pipeline(), render_eye(Identity.from_seed(1)).image, even=True).shape
    (112, 112)
    """
    return Preprocessing(INPUT_SIZE_PX, even, restored).preprocess_source(pipeline, source)


def resize_to_input(strip: Strip, blanks_masked_pixels: bool) -> Array:
    image = (
        np.where(strip.mask, strip.image, np.uint8(NEUTRAL_INTENSITY))
        if blanks_masked_pixels
        else strip.image
    )
    # INTER_AREA averages only if no axis is enlarged, so resize the columns separately.
    resized_columns = cv2.resize(image, (INPUT_SIZE_PX, len(image)), interpolation=cv2.INTER_AREA)
    return cv2.resize(resized_columns, (INPUT_SIZE_PX, INPUT_SIZE_PX))
