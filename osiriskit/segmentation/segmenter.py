"""The `Segmenter` protocol, the network segmenter, and the public segmentation functions."""

from collections.abc import Mapping
from typing import Protocol

from osiriskit.arrays import Array
from osiriskit.errors import InvalidInputError, IrisError, NoEyeError, TwoEyesError
from osiriskit.geometry import Segmentation
from osiriskit.io.files import FilePath
from osiriskit.io.images.pixels import to_gray
from osiriskit.segmentation.detection import find_irises
from osiriskit.segmentation.network import CompiledSegmenterNetwork, load_bundled_network


class Segmenter(Protocol):
    """Any callable from a uint8 `(height, width)` image to its `Segmentation`.

    It raises `NoEyeError` where it finds no iris.
    """

    def __call__(self, image: Array, /) -> Segmentation: ...


class NetworkSegmenter:
    """Segment with a model from `osiriskit segmenter train`.

    Parameters
    ----------
    path : path, optional
        The ONNX file. The default is the shipped model.
    """

    def __init__(self, path: FilePath | None = None) -> None:
        self._network = None if path is None else CompiledSegmenterNetwork(path)

    @property
    def network(self) -> CompiledSegmenterNetwork:
        """The loaded network. The bundled one is read at first use, and is not pickled."""
        return self._network or load_bundled_network()

    def __call__(self, image: Array) -> Segmentation:
        return get_single_eye(find_irises(image, self.network))


DEFAULT_SEGMENTER = NetworkSegmenter()


def segment(image: Array, segmenter: Segmenter | None = None) -> Segmentation:
    """Find the borders of the pupil and the iris, and the mask of visible iris.

    Parameters
    ----------
    image : ndarray, shape (height, width) or (height, width, channels)
        One eye, as uint8, uint16 or floats from 0 to 1. Colour is in RGB or BGR order.
    segmenter : callable, optional
        The default is the shipped network, which needs no settings for the camera.

    Returns
    -------
    Segmentation

    Raises
    ------
    NoEyeError
        If the image shows no iris whose contours can be trusted. The message names the cause.
    TwoEyesError
        If it shows two eyes, which `segment_eyes` takes.

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> image = render_eye(Identity.from_seed(1), Conditions(radius=100)).image
    >>> 95 < segment(image).iris.circle.radius < 105
    True
    """
    return get_single_eye(segment_eyes(image, segmenter))


def segment_eyes(
    image: Array, segmenter: Segmenter | None = None
) -> dict[str, Segmentation | NoEyeError]:
    """Segment an image of one eye, or of two side by side, as binocular cameras deliver them.

    Parameters
    ----------
    image, segmenter
        As for `segment`. A callable of your own is taken to find one eye.

    Returns
    -------
    dict of str to Segmentation or NoEyeError
        Under "L" and "R" for the person's left and right eye, or under "" for a lone eye. The
        image must be upright and not mirrored. If only one of two eyes can be used, the other's
        value is the error.

    Examples
    --------
    >>> import numpy as np
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> both = np.hstack([render_eye(Identity.from_seed(n)).image for n in (1, 2)])
    >>> {side: round(eye.iris.circle.x, -1) for side, eye in segment_eyes(both).items()}
    {'L': 480.0, 'R': 160.0}
    """
    image, segmenter = to_gray(image), segmenter or DEFAULT_SEGMENTER
    if type(segmenter) is NetworkSegmenter:
        return find_irises(image, segmenter.network)
    if not isinstance(segmentation := segmenter(image), Segmentation):
        raise InvalidInputError(
            f"`segmenter` must return a Segmentation, got {type(segmentation).__name__}"
        )
    segmentation.require_shape(image.shape)
    return {"": segmentation}


def get_single_eye[Eye](eyes: Mapping[str, Eye | IrisError]) -> Eye:
    """Return the only value of `eyes`.

    Raise it if it is an error, or raise `TwoEyesError` if there are two.
    """
    if len(eyes) > 1:
        raise TwoEyesError(
            "the image shows two eyes; select one as left or right with `eye` or a manifest's eye"
            " column, or encode both"
        )
    if isinstance(eye := next(iter(eyes.values())), IrisError):
        raise eye
    return eye
