"""Templates, and the .iris file that holds one. docs/formats.md gives its layout."""

import os
import struct
import zlib
from collections.abc import Buffer
from dataclasses import dataclass
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.legacy_metadata import derive_metadata
from osiriskit.encoding.scheme import Scheme, unpack_scheme
from osiriskit.errors import InvalidInputError, MismatchError, error_context
from osiriskit.io import limits
from osiriskit.io.files import FilePath, has_signature, is_stream, read_bytes, write_atomic
from osiriskit.normalization.metadata import NO_METADATA, TemplateMetadata

TEMPLATE_SUFFIX = ".iris"
FORMAT_VERSION = 3
TEMPLATE_MAGIC = b"\x89IRIS\n"
_HEADER = struct.Struct("<6sHI")
_FIRST_VERSION_WITH_METADATA = 3


@dataclass(frozen=True, eq=False)
class Template:
    """The features of an eye that matching uses: an iris code and its mask, or an embedding.

    Parameters
    ----------
    scheme : Scheme
        How the template was made.
    planes : ndarray
        For an iris code, uint8 of shape (kernels + 1, rows, columns / 8): one plane for each kernel
        and then the mask, packed low bit first. It holds only the rows that have points, and every
        column of those, so that it can be rotated. For an embedding, float32 of shape (length,).
    metadata : TemplateMetadata, optional
        The quality flags from the normalizer. Without them, the guard is at its strictest.

    Examples
    --------
    >>> from osiriskit import Pipeline
    >>> scheme = Pipeline().profile.scheme
    >>> template = Template(scheme, np.zeros((7, 8, 64), np.uint8))
    >>> template.code.shape, template.mask.shape
    ((6, 8, 512), (8, 512))
    >>> Template.from_bytes(template.to_bytes()).scheme == scheme
    True
    """

    scheme: Scheme
    planes: Array
    metadata: TemplateMetadata | None = None

    def __post_init__(self) -> None:
        planes = vars(self)["planes"] = np.asarray(self.planes)
        shape, dtype = self.scheme.planes_shape, np.dtype(self.scheme.planes_type)
        if planes.shape != shape or planes.dtype != dtype:
            raise InvalidInputError(
                f"`planes` must be {dtype} of shape {shape} for this scheme, got {planes.dtype} of"
                f" shape {planes.shape}"
            )
        if not isinstance(self.metadata, TemplateMetadata | None):
            raise InvalidInputError(
                f"`metadata` must be a TemplateMetadata or None, got {self.metadata!r:.40}"
            )

    @classmethod
    def from_bits(
        cls, scheme: Scheme, code: Array, mask: Array, metadata: TemplateMetadata | None = None
    ) -> Self:
        """Pack an iris code.

        Parameters
        ----------
        scheme : Scheme
        code : ndarray of bool, shape (kernels, rows, columns)
        mask : ndarray of bool, shape (rows, columns)
            Both hold only the rows that have points.
        metadata : TemplateMetadata, optional
        """
        planes = np.packbits(np.concatenate([code, mask[None]]), axis=2, bitorder="little")
        return cls(scheme, planes, metadata)

    @classmethod
    def from_code_image(cls, scheme: Scheme, code: Array, mask: Array) -> Self:
        """Sample OSIRIS's code.

        Parameters
        ----------
        scheme : Scheme
        code : ndarray of uint8, shape (kernels * rows, columns)
            The pixels of a `_code.bmp`.
        mask : ndarray of bool, shape (rows, columns)
        """
        (height, width), rows = scheme.points.shape, scheme.points.rows
        if code.shape != (scheme.channels * height, width):
            raise MismatchError(
                f"the code image is {code.shape[0]}x{code.shape[1]}, but the profile has"
                f" {scheme.channels} kernels and strips of {height}x{width}; set `kernels`"
            )
        if mask.shape != (height, width):
            raise InvalidInputError(
                "the mask must be {}x{}, got {}x{}".format(height, width, *mask.shape)
            )
        bits = code.reshape(-1, height, width)[:, rows] > 127
        return cls.from_bits(scheme, bits, mask[rows], TemplateMetadata())

    @property
    def fingerprint(self) -> str:
        """The digest of its scheme, which is equal for templates that were made the same way."""
        return self.scheme.fingerprint

    @property
    def code(self) -> Array:
        """The bits, as booleans of shape (kernels, sampled rows, columns)."""
        return self._unpack_bits(self.planes[:-1])

    @property
    def mask(self) -> Array:
        """Booleans of shape (sampled rows, columns), true where the iris is not masked."""
        return self._unpack_bits(self.planes[-1:])[0]

    @property
    def packed_metadata(self) -> bytes:
        """The 4 bytes of its `metadata`, which are zero if it has none."""
        return self.metadata.to_bytes() if self.metadata else NO_METADATA

    def to_bytes(self) -> bytes:
        """Serialize to the content of a .iris file, which includes the scheme and a checksum."""
        header = _HEADER.pack(TEMPLATE_MAGIC, FORMAT_VERSION, len(self.scheme.packed))
        body = header + self.scheme.packed + self.packed_metadata + self.planes.tobytes()
        return body + zlib.crc32(body).to_bytes(4, "little")

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Parse the result of `to_bytes`, of any released format. Corruption raises `IrisError`."""
        if not isinstance(data, Buffer):
            raise InvalidInputError(f"`data` must be bytes, got {type(data).__name__}")
        if (size := memoryview(data).nbytes) > limits.MAX_TEMPLATE_BYTES:
            raise InvalidInputError(
                f"the template is larger than the limit of {limits.MAX_TEMPLATE_BYTES // 2**20} MB,"
                f" got {size:,} bytes"
            )
        data = bytes(data)
        if not data.startswith(TEMPLATE_MAGIC) or size < _HEADER.size + 4:
            raise InvalidInputError(f"not an osiriskit template: it starts with {data[:6]!r}")
        _, version, scheme_length = _HEADER.unpack_from(data)
        if version > FORMAT_VERSION:
            raise InvalidInputError(
                f"the template has format {version}, and this release reads up to {FORMAT_VERSION};"
                " upgrade osiriskit"
            )
        if zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise InvalidInputError("the template is truncated or corrupt: CRC-32 mismatch")
        scheme_end = _HEADER.size + scheme_length
        scheme = unpack_scheme(data[_HEADER.size : scheme_end])
        planes_start = scheme_end + len(NO_METADATA) * (version >= _FIRST_VERSION_WITH_METADATA)
        try:
            planes = np.frombuffer(data[planes_start:-4], scheme.planes_type).reshape(
                scheme.planes_shape
            )
        except ValueError:
            raise InvalidInputError(
                f"the template has {size - planes_start - 4} bytes of planes,"
                f" but its scheme has the shape {scheme.planes_shape}"
            ) from None
        metadata = data[scheme_end:planes_start] or derive_metadata(scheme, planes[None]).tobytes()
        return cls(scheme, planes, TemplateMetadata.from_bytes(metadata))

    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Write a .iris file that only its owner can read.

        Parameters
        ----------
        path : path
        force : bool
            Also replace a file that is not a template.
        """
        is_occupied = os.path.isfile(path) and os.path.getsize(path) and not is_stream(path)
        if is_occupied and not (force or has_signature(path, TEMPLATE_MAGIC)):
            raise InvalidInputError(
                "the file exists and is not a template; pass `force` to overwrite it", path
            )
        write_atomic(path, self.to_bytes(), private=True)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read the .iris file at `path`."""
        with error_context(path):
            return cls.from_bytes(read_bytes(path, limits.MAX_TEMPLATE_BYTES))

    def _unpack_bits(self, planes: Array) -> Array:
        width = self.scheme.points.shape[1]
        return np.unpackbits(planes, 2, width, "little").view(bool)
