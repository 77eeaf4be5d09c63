"""The `StripEncoder` protocol."""

from typing import Protocol, runtime_checkable

from osiriskit.arrays import Array
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError
from osiriskit.normalization.strip import Strip


@runtime_checkable
class StripEncoder(Protocol):
    """Converts strips to templates, as a kernel bank's `Encoder` and an ArcFace model do."""

    def scheme(self, normalizer: str, /) -> Scheme:
        """Return the scheme of the templates made from strips of the `normalizer` id."""
        ...

    def encode(self, strip: Strip, /) -> Template: ...


def get_sampled_rows(strip: Strip, points: Points) -> Array:
    """Return the rows that hold `points`, after checking the shape of `strip`."""
    if strip.image.shape != points.shape:
        sizes = *strip.image.shape, *points.shape
        raise InvalidInputError("the strip is {}x{}, but `points` is for {}x{}".format(*sizes))
    return points.rows
