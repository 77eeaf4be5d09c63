"""Adapt a user's function to the `StripEncoder` protocol."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.encoder import get_sampled_rows
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError
from osiriskit.normalization.custom import compute_custom_id, create_test_pattern
from osiriskit.normalization.strip import Strip

EncoderFunction = Callable[[Strip], Array]
"""Returns bits `(planes, rows, columns)` for the entire strip, or an embedding `(length,)`."""


@dataclass(frozen=True, eq=False)
class CustomEncoder:
    """Samples a function's bits at `sampling_points` or, if that is None, stores its embedding."""

    function: EncoderFunction
    id: str
    channel_count: int
    sampling_points: Points | None
    _schemes: dict[str, Scheme] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_function(cls, function: EncoderFunction, points: Points) -> Self:
        """Run `function` on a test pattern, to determine its output's type, size and id."""
        image = create_test_pattern(points.shape)
        test_output = _call_encoder(
            function, Strip(image, np.indices(image.shape)[1] >= image.shape[1] // 8)
        )
        encoder_id = "{}:{}x{}".format(compute_custom_id(function, test_output), *points.shape)
        return cls(
            function, encoder_id, len(test_output), points if test_output.ndim == 3 else None
        )

    def scheme(self, normalizer: str) -> Scheme:
        if normalizer not in self._schemes:
            self._schemes[normalizer] = Scheme(
                normalizer, self.id, self.channel_count, self.sampling_points
            )
        return self._schemes[normalizer]

    def encode(self, strip: Strip) -> Template:
        scheme = self.scheme(strip.normalizer)
        if self.sampling_points is None:
            return Template(scheme, _call_encoder(self.function, strip), strip.metadata)
        rows = get_sampled_rows(strip, self.sampling_points)
        code = _call_encoder(self.function, strip)[:, rows]
        return Template.from_bits(scheme, code, strip.mask[rows], strip.metadata)


def _call_encoder(function: EncoderFunction, strip: Strip) -> Array:
    values = np.asarray(function(strip))
    if values.dtype == bool and values.ndim in (2, 3) and values.shape[-2:] == strip.image.shape:
        return values.reshape(-1, *strip.image.shape)
    if values.dtype.kind in "fiu" and values.ndim == 1:
        return values.astype(np.float32)
    raise InvalidInputError(
        "`encoder` must return booleans of shape (planes, rows, columns) or numbers of shape"
        f" (length,), got {values.dtype} of shape {values.shape}"
    )
