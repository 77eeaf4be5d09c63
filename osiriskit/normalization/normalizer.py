"""The `Normalizer` protocol, and the bundled normalizers by id."""

import re
from typing import Protocol

from osiriskit.arrays import Array
from osiriskit.geometry import Segmentation
from osiriskit.io import limits
from osiriskit.io.images.pixels import to_gray
from osiriskit.normalization.denoising import RESTORED_ID, DenoisingNormalizer
from osiriskit.normalization.osiris_normalizer import OsirisNormalizer
from osiriskit.normalization.rubber_sheet import RubberSheet
from osiriskit.normalization.strip import OSIRIS_ID, STRIP_SHAPE, Strip

FORMAT_1_NORMALIZER_IDS = {"smooth": "smooth-1", "osiris": OSIRIS_ID}
"""Files of format 1 name a kind of contour, which then stood for its normalizer."""


class Normalizer(Protocol):
    """Turns a uint8 `(height, width)` image and its segmentation into a strip of `shape`.

    Templates carry the `id`, so it must change whenever the strips do.
    """

    @property
    def id(self) -> str: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    def __call__(self, image: Array, segmentation: Segmentation, /) -> Strip: ...


def get_successor_id(normalizer_id: str, shape: tuple[int, int] | None) -> str:
    """Return the id of the latest normalizer whose templates compare with `normalizer_id`'s."""
    # The denoiser was trained to match the codes of `smooth-1`, at this shape only.
    if (normalizer_id, shape) == ("smooth-1", STRIP_SHAPE):
        return RESTORED_ID
    return _upgrade_restored_id(normalizer_id)


def _upgrade_restored_id(normalizer_id: str) -> str:
    """Map `restored-1` to the id of the same strips without metadata in their mask."""
    return re.sub(r"^restored-1(?=:|$)", RESTORED_ID, normalizer_id)


def find_normalizer(normalizer_id: str, shape: tuple[int, int]) -> Normalizer | None:
    """Return the bundled normalizer for `normalizer_id`, or None if there is none."""
    normalizers: list[Normalizer] = [
        DenoisingNormalizer(shape),
        RubberSheet(shape),
        RubberSheet(shape, False),
        OsirisNormalizer(shape),
    ]
    current_id = _upgrade_restored_id(normalizer_id)
    return next((normalizer for normalizer in normalizers if normalizer.id == current_id), None)


def normalize(
    image: Array,
    segmentation: Segmentation,
    shape: tuple[int, int] = STRIP_SHAPE,
    *,
    even: bool = True,
) -> Strip:
    """Unroll the iris into a strip, by Daugman's rubber sheet.

    Parameters
    ----------
    image : ndarray, shape (height, width)
    segmentation : Segmentation
        Contours of the `osiris` kind are unrolled exactly as OSIRIS does it, with no enhancement.
    shape : (int, int)
        The strip's rows and columns.
    even : bool
        Remove shading and the camera's patterns, and mask unreliable pixels. Templates made
        with and without this cannot be compared.

    Returns
    -------
    Strip

    Examples
    --------
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> eye = render_eye(Identity.from_seed(1))
    >>> strip = normalize(eye.image, eye.truth)
    >>> strip.image.shape, strip.normalizer
    ((64, 512), 'restored-2')
    """
    shape = limits.check_strip_shape(*shape)
    normalizer: Normalizer = (
        DenoisingNormalizer(shape) if even else RubberSheet(shape, normalizes_illumination=False)
    )
    if segmentation.kind == "osiris":
        normalizer = OsirisNormalizer(shape)
    return normalizer(to_gray(image), segmentation)
