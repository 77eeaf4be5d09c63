"""The scheme: a stored description of how a template was made."""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, Self, get_args

from osiriskit.encoding.points import Points
from osiriskit.errors import InvalidInputError, MismatchError
from osiriskit.io import limits
from osiriskit.normalization.normalizer import FORMAT_1_NORMALIZER_IDS, get_successor_id

RowPadding = Literal["repeat", "wrap"]
ColumnPadding = Literal["wrap", "osiris"]


class BankId(NamedTuple):
    """The parts of the id of an encoder that correlates a kernel bank."""

    digest: str
    row_padding: RowPadding
    column_padding: ColumnPadding = "wrap"

    def __str__(self) -> str:
        return ":".join(["bank", *self])

    @classmethod
    def from_encoder_id(cls, encoder: str) -> Self | None:
        """Parse an `encoder` id. Return None if it is not that of a kernel bank."""
        kind, *differences = encoder.split(":")
        return cls._make(differences) if kind == "bank" and len(differences) == 3 else None


@dataclass(frozen=True, eq=False)
class Scheme:
    """The settings that define the meaning of a template's values.

    Templates can be compared when their schemes are equal, or differ only in that one normalizer
    is the other's successor.

    Parameters
    ----------
    normalizer, encoder : str
        The ids of the two stages. An id never changes its meaning; new ones are added.
    channels : int
        The number of bit planes of an iris code, or the length of an embedding.
    layout : Points or None
        Where an iris code is compared. An embedding has none.

    Examples
    --------
    >>> from osiriskit import Pipeline
    >>> scheme = Pipeline("osiris").profile.scheme
    >>> scheme.normalizer, scheme.channels, scheme.points.positions.shape, scheme.fingerprint
    ('osiris-4.1', 6, (256, 2), 'ffe059ed224eb766')
    """

    normalizer: str
    encoder: str
    channels: int
    layout: Points | None

    def __post_init__(self) -> None:
        if not (isinstance(self.normalizer, str) and isinstance(self.encoder, str)):
            raise InvalidInputError(
                f"`normalizer` and `encoder` must be str, got {self.normalizer!r:.40} and"
                f" {self.encoder!r:.40}"
            )
        if self.layout is None:
            channels = limits.validate_integer(
                "an embedding's length", self.channels, limits.MAX_EMBEDDING_LENGTH
            )
        else:
            channels = limits.validate_integer(
                "the number of kernels", self.channels, limits.MAX_KERNEL_COUNT
            )
            limits.validate_integer("kernels times points", self.bits, limits.MAX_CODE_BITS)
        vars(self)["channels"] = channels
        if (bank := self.bank_id) and bank.row_padding not in get_args(RowPadding):
            raise InvalidInputError(
                f"`row_padding` must be repeat or wrap, got '{bank.row_padding}'"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scheme) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Callable[[bytes], Scheme], tuple[bytes]]:
        """Unpickle through a cache, so that templates from other processes share one instance."""
        return unpack_scheme, (self.packed,)

    @property
    def points(self) -> Points:
        """Where the bits are compared. An embedding's scheme raises `IrisError`."""
        if self.layout is None:
            raise InvalidInputError(f"expected an iris code, got an embedding of '{self.encoder}'")
        return self.layout

    @property
    def bits(self) -> int:
        """The number of bits that are compared where neither iris is masked."""
        return self.channels * len(self.points)

    @property
    def bank_id(self) -> BankId | None:
        """The parts of the encoder's id, if it correlates a kernel bank."""
        return BankId.from_encoder_id(self.encoder)

    @cached_property
    def planes_shape(self) -> tuple[int, ...]:
        """The shape of a template's `planes`."""
        if self.layout is None:
            return (self.channels,)
        return self.channels + 1, len(self.layout.rows), -(-self.layout.shape[1] // 8)

    @property
    def planes_type(self) -> str:
        """The NumPy type of a template's `planes`."""
        return "<f4" if self.layout is None else "u1"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the scheme, as 16 hexadecimal digits."""
        return hashlib.sha256(json.dumps(self._fingerprint_fields).encode()).hexdigest()[:16]

    @cached_property
    def latest(self) -> Scheme:
        """This scheme with its normalizer's successor. Templates compare where these are equal."""
        shape = None if self.layout is None else self.layout.shape
        successor_id = get_successor_id(self.normalizer, shape)
        return self if successor_id == self.normalizer else replace(self, normalizer=successor_id)

    def require(self, other: Scheme, what: str) -> None:
        """Raise `MismatchError` unless `other` is compatible. `what` names this scheme's origin."""
        if other.latest != self.latest:
            expected, actual = self.latest._fingerprint_fields, other.latest._fingerprint_fields
            keys = (key for key in expected | actual if expected.get(key) != actual.get(key))
            differences = " and ".join(key.replace("contours", "normalization") for key in keys)
            raise MismatchError(
                f"made with other {differences} than {what}"
                f" (fingerprint {other.fingerprint}, not {self.fingerprint})"
            )

    @cached_property
    def packed(self) -> bytes:
        """The scheme as a template's header holds it."""
        fields = {
            "normalizer": self.normalizer,
            "encoder": self.encoder,
            "channels": self.channels,
            "points": self._fingerprint_fields["points"],
            "fingerprint": self.fingerprint,
        }
        return zlib.compress(json.dumps(fields, separators=(",", ":")).encode())

    @cached_property
    def _fingerprint_fields(self) -> dict[str, object]:
        """The input of the fingerprint. Its keys and their order are part of the stored format."""
        bank = self.bank_id
        hashed_fields: dict[str, object] = {
            "kernels" if bank else "encoder": [
                bank.digest if bank else self.encoder,
                self.channels,
            ],
            "points": None if self.layout is None else self.layout.to_dict(),
            "row padding": bank and bank.row_padding,
            "contours": self.normalizer,
        }
        if bank and bank.column_padding != "wrap":
            hashed_fields["column padding"] = bank.column_padding
        return hashed_fields


@lru_cache(32)
def unpack_scheme(packed: bytes) -> Scheme:
    """Parse `Scheme.packed`, or a template header of format 1."""
    try:
        fields = json.loads(zlib.decompressobj().decompress(packed, limits.MAX_SETTINGS_BYTES))
        layout = Points.from_dict(fields["points"]) if fields["points"] else None
        if "bank_digest" in fields:
            encoder = str(BankId(fields["bank_digest"], fields["row_padding"]))
            scheme = Scheme(
                FORMAT_1_NORMALIZER_IDS[fields["contours"]], encoder, fields["kernels"], layout
            )
        else:
            scheme = Scheme(fields["normalizer"], fields["encoder"], fields["channels"], layout)
        if scheme.fingerprint != fields["fingerprint"]:
            raise ValueError(fields["fingerprint"])
    except (zlib.error, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InvalidInputError(f"the template's header is corrupt: {error!r:.60}") from error
    return scheme
