"""The normalized iris image."""

from dataclasses import dataclass

import numpy as np

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.normalization.metadata import TemplateMetadata

STRIP_SHAPE = (64, 512)
OSIRIS_ID = "osiris-4.1"
"""The id of OSIRIS's normalizer."""


@dataclass(frozen=True, eq=False)
class Strip:
    """The iris in polar coordinates, with the pupil at row 0 and angle 0 at column 0.

    Parameters
    ----------
    image : ndarray of uint8, shape (rows, columns)
    mask : ndarray of bool, shape (rows, columns)
        True where the strip shows reliable iris texture.
    normalizer : str
        The id of the normalizer that made it, which enters the template's scheme. A strip from
        another program counts as OSIRIS's.
    metadata : TemplateMetadata, optional
        The quality flags from the normalizer. Without them, the guard is at its strictest.

    Examples
    --------
    >>> image = np.full((64, 512), 128, np.uint8)
    >>> Strip(image, image > 0).normalizer
    'osiris-4.1'
    """

    image: Array
    mask: Array
    normalizer: str = OSIRIS_ID
    metadata: TemplateMetadata | None = None

    def __post_init__(self) -> None:
        vars(self).update(image=np.asarray(self.image), mask=np.asarray(self.mask, bool))
        if self.image.ndim != 2 or self.image.dtype != np.uint8:
            raise InvalidInputError(
                f"a strip's `image` must be a 2-D uint8 array, got {self.image.dtype} of shape"
                f" {self.image.shape}"
            )
        if self.mask.shape != self.image.shape:
            raise InvalidInputError(
                f"a strip's `mask` must have shape {self.image.shape}, got {self.mask.shape}"
            )
        limits.check_strip_shape(*self.image.shape)
