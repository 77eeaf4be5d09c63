"""The quality flags that the normalizer measures, and that the guard uses."""

import struct
from dataclasses import dataclass
from typing import Self

from osiriskit.errors import InvalidInputError
from osiriskit.quality.artifacts import ArtifactLevel

_RECORD = struct.Struct("?B??")  # present, artifact_level, noisy, restored
NO_METADATA = bytes(_RECORD.size)


@dataclass(frozen=True)
class TemplateMetadata:
    """The quality flags of a strip and of its template. The default is an unrestored strip's.

    Attributes
    ----------
    artifact_level : int
        0 for none, 1 for blur, 2 for faint and 3 for strong camera artifacts, 4 for an overlay.
    noisy : bool
        Whether sensor noise can prevent a genuine match.
    restored : bool
        Whether the restorer made the strip. Only the restorer measures the other two fields.

    Examples
    --------
    >>> TemplateMetadata.from_bytes(TemplateMetadata(restored=True).to_bytes()).restored
    True
    """

    artifact_level: ArtifactLevel = ArtifactLevel.NONE
    noisy: bool = False
    restored: bool = False

    def __post_init__(self) -> None:
        if self.artifact_level not in ArtifactLevel:
            raise InvalidInputError(
                f"artifact_level must be in [0, {max(ArtifactLevel)}], got {self.artifact_level!r}"
            )
        vars(self)["artifact_level"] = ArtifactLevel(self.artifact_level)

    def to_bytes(self) -> bytes:
        """Serialize to 4 bytes, which are never all zero."""
        return _RECORD.pack(True, self.artifact_level, self.noisy, self.restored)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """Parse the result of `to_bytes`. Return None for four zero bytes."""
        if data == NO_METADATA:
            return None
        if (
            len(data) != _RECORD.size
            or (metadata := cls(*_RECORD.unpack(data)[1:])).to_bytes() != data
        ):
            raise InvalidInputError(f"template metadata is corrupt: 0x{data.hex()}")
        return metadata
