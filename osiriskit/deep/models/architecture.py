"""The hyperparameters of a backbone, which a model file stores. This module needs no torch."""

from dataclasses import dataclass

from osiriskit.errors import InvalidInputError
from osiriskit.io import limits

BLOCK_COUNTS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3)}
"""The number of residual blocks in each stage, by depth."""
SECTOR_COUNT = 8


@dataclass(frozen=True)
class Architecture:
    """The defaults are the paper's. `width` is the channel count of the first stage.

    If `is_polar`, the network pads columns circularly, has only the first two stages, and shares
    its head's weights between sectors, which needs far less training data than a dense layer.
    """

    depth: int = 50
    width: int = 64
    embedding_size: int = 256
    is_polar: bool = False

    def __post_init__(self) -> None:
        if self.depth not in BLOCK_COUNTS:
            raise InvalidInputError(
                f"`depth` must be one of {list(BLOCK_COUNTS)}, got {self.depth}"
            )
        vars(self).update(
            width=limits.validate_integer("`width`", self.width, 128),
            embedding_size=limits.validate_integer("`embedding_size`", self.embedding_size, 4096),
        )
        if self.is_polar and self.embedding_size % SECTOR_COUNT:
            raise InvalidInputError(
                f"`embedding_size` must be a multiple of {SECTOR_COUNT} for a polar network,"
                f" got {self.embedding_size}"
            )
