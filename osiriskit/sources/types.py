"""The types of sources, and the result of processing one eye."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.encoding.template import Template
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    NoEyeError,
    TwoEyesError,
)
from osiriskit.geometry import Segmentation
from osiriskit.io import sides
from osiriskit.io.files import FilePath
from osiriskit.io.images import codecs
from osiriskit.io.images.pixels import to_gray
from osiriskit.io.records.iso_19794 import RECORD_SIGNATURE, RecordImage, group_images_by_eye
from osiriskit.normalization.strip import Strip

NOT_AN_IMAGE_MESSAGE = "the source must be an eye image, got a strip, a code or a template"


@dataclass(frozen=True, eq=False)
class EyeImage:
    """An encoded image or an array, with its precomputed `segmentation` if there is one.

    `side` selects an eye if the image shows two. `is_rgb` is true if an array's channel order is
    known.
    """

    content: bytes | RecordImage | Array
    segmentation: Segmentation | None = None
    side: str = ""
    is_rgb: bool = False

    def to_gray(self, *, luminance: bool) -> Array:
        if isinstance(self.content, np.ndarray):
            return to_gray(self.content, luminance=luminance, is_rgb=self.is_rgb)
        return codecs.decode_image(self.content, luminance=luminance)

    def parse_record_images(self) -> list[RecordImage]:
        """Return the images of `content` if it is an ISO record, and otherwise an empty list."""
        if isinstance(self.content, bytes) and self.content.startswith(RECORD_SIGNATURE):
            return codecs.read_record_images(self.content)
        return [self.content] if isinstance(self.content, RecordImage) else []

    def group_by_side(self) -> dict[str, list[EyeImage]]:
        """Return the selected images by side label or "", in descending order of quality."""
        if not (record_images := self.parse_record_images()):
            return {"": [self]}
        eyes = group_images_by_eye(record_images)
        if self.side and not any(side in (self.side, "") for side, _ in eyes):
            raise NoEyeError(
                f"the record holds a {sides.SIDE_NAMES[eyes[0][0]]},"
                f" and no {sides.SIDE_NAMES[self.side]}"
            )
        if self.side:
            eyes = [eye for eye in eyes if eye[0] == self.side] or [
                eye for eye in eyes if not eye[0]
            ]
        if len(eyes) > 1 and not all(side for side, _ in eyes):
            raise TwoEyesError(
                f"the record contains {len(record_images)} images, and does not label the side"
                " of each; encode it to one template file for each image"
            )
        return {
            side: [
                replace(self, content=record_images[index], side=side or self.side)
                for index in indices
            ]
            for side, indices in sorted(eyes)
        }


@dataclass(frozen=True, eq=False)
class OsirisCode:
    """The stacked planes of a `_code.bmp`, and its strip's mask."""

    code: Array
    mask: Array


@dataclass(frozen=True, eq=False)
class Eye:
    """A source whose side is known. If its image shows two eyes, `side` selects one.

    Parameters
    ----------
    source : source
    side : {"L", "left", "R", "right", ""}
        The subject's side. In an image, the left eye is the one further right.

    Examples
    --------
    >>> import numpy as np
    >>> from osiriskit import compare
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> right, left = (render_eye(Identity.from_seed(n)).image for n in (1, 2))
    >>> compare(Eye(np.hstack([right, left]), "left"), right).decision
    'no match'
    """

    source: Source
    side: str

    def __post_init__(self) -> None:
        vars(self)["side"] = sides.parse_side(self.side)


@dataclass(frozen=True)
class RecordImageReference:
    """The image at the zero-based `image_index` in the ISO record at `path`."""

    path: Path
    image_index: int


@dataclass(frozen=True)
class UnreadableImage:
    """The snapshot of a Pillow image that could not be decoded. Loading it raises `error`."""

    error: IrisError


LoadedSource = EyeImage | OsirisCode | Strip | Template
Source = (
    FilePath
    | bytes
    | bytearray
    | memoryview
    | Array
    | Image.Image
    | LoadedSource
    | Eye
    | RecordImageReference
    | UnreadableImage
)
"""A path; an image's or a template's bytes; an array or a Pillow image; a strip or a template."""
SourceScheme = Scheme | str | None
"""A template's scheme, a strip's normalizer id, or None for an image."""


@dataclass(eq=False, slots=True)
class EyeResult:
    """The output of each stage for one eye. Stages that precede the source's stage are None.

    Attributes
    ----------
    side : {"L", "R", ""}
        Empty for a single or selected eye that no ISO record labels.
    image : ndarray of uint8, shape (height, width), or None
    segmentation : Segmentation or None
    strip : Strip or None
    template : Template or None
    error : IrisError or None
        Why this eye has no template, if the other eye has one.
    """

    side: str = ""
    image: Array | None = None
    segmentation: Segmentation | None = None
    strip: Strip | None = None
    template: Template | None = None
    error: IrisError | None = None

    @property
    def template_or_error(self) -> Template | IrisError:
        """`error` if there is one, and otherwise `template`."""
        return self.error or self.get_template()

    def get_template(self) -> Template:
        """Return `template`, or raise `error`."""
        if self.template is None:
            raise self.error or InvalidInputError("`template` is None: the eye is not encoded")
        return self.template

    def get_stages(self) -> tuple[Array, Segmentation, Strip, Template]:
        """Return every stage. Raise `IrisError` unless the eye was encoded from an image."""
        template = self.get_template()
        if self.image is None or self.segmentation is None or self.strip is None:
            raise InvalidInputError(NOT_AN_IMAGE_MESSAGE)
        return self.image, self.segmentation, self.strip, template
