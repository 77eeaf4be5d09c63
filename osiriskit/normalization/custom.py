"""Adapt a user's function to the `Normalizer` protocol."""

from collections.abc import Callable

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.geometry import Contour, Segmentation
from osiriskit.io.digests import compute_short_digest
from osiriskit.normalization.strip import Strip

NormalizerFunction = Callable[[Array, Segmentation], Strip]


class CustomNormalizer:
    """Runs a function once on a test pattern, to determine its strips' shape and id."""

    def __init__(self, function: NormalizerFunction) -> None:
        self._function = function
        image, rows = create_test_pattern((280, 320)), np.indices((280, 320))[0]
        contours = Contour.around(162, 141, 36), Contour.around(160, 140, 90)
        test_output = self._call_function(image, Segmentation(*contours, rows > 70))
        self.shape = test_output.image.shape[0], test_output.image.shape[1]
        self.id = compute_custom_id(function, test_output.image, test_output.mask)

    def __call__(self, image: Array, segmentation: Segmentation) -> Strip:
        strip = self._call_function(image, segmentation)
        return Strip(strip.image, strip.mask, self.id, strip.metadata)

    def _call_function(self, image: Array, segmentation: Segmentation) -> Strip:
        strip = self._function(image, segmentation)
        if not isinstance(strip, Strip):
            raise InvalidInputError(f"`normalizer` must return a Strip, got {type(strip).__name__}")
        return strip


def create_test_pattern(shape: tuple[int, int]) -> Array:
    """Return multiscale uint8 noise that is identical on every machine."""
    rows, columns = np.indices(shape, np.uint32)
    octaves = (
        ((rows >> log_scale) * np.uint32(7919) + (columns >> log_scale) + np.uint32(1))
        ** np.uint32(3)
        for log_scale in (0, 1, 2, 4)
    )
    return np.sum([octave * np.uint32(2654435761) >> 26 for octave in octaves], 0).astype(np.uint8)


def compute_custom_id(function: object, *test_output: Array) -> str:
    """Return an id from the `id` attribute of `function`, or else a digest of `test_output`.

    The function's name is not used, since it does not change when the results do.
    """
    explicit_id = getattr(function, "id", None)
    content = b"".join(part.tobytes() for part in test_output)
    return f"custom:{explicit_id or compute_short_digest(content)}"
