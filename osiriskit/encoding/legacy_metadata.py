"""Read the metadata of formats 1 and 2, which store it as fully masked columns.

These are even columns, which the bundled points do not sample.
"""

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.quality.artifacts import ArtifactLevel

# Each artifact level masks one more even column in each period.
_ARTIFACT_PERIOD_COLUMNS = 32
_FLAG_PERIOD_COLUMNS = 128
_RESTORED_FLAG_COLUMN = 14
_NOISY_FLAG_COLUMN = 46


def derive_metadata(scheme: Scheme, planes: Array) -> Array:
    """Return uint8 `(n, 4)` for `n` stacked `planes`: rows of `TemplateMetadata.to_bytes`.

    An embedding has no mask, so its row is zero.
    """
    if scheme.layout is None:
        return np.zeros((len(planes), 4), np.uint8)
    packed_columns = np.bitwise_or.reduce(planes[:, -1], axis=1)
    is_visible = np.unpackbits(packed_columns, -1, scheme.layout.shape[1], "little").view(bool)
    has_level = [
        ~is_visible[:, 2 * level :: _ARTIFACT_PERIOD_COLUMNS].any(axis=1)
        & is_visible[:, 2 * level + 1 :: _ARTIFACT_PERIOD_COLUMNS].any(axis=1)
        for level in range(ArtifactLevel.OVERLAY)
    ]
    artifact_levels = np.cumprod(has_level, axis=0).sum(axis=0)
    is_restored = _read_flag(is_visible, _RESTORED_FLAG_COLUMN)
    is_noisy = is_restored & _read_flag(is_visible, _NOISY_FLAG_COLUMN)
    fields = [np.ones(len(planes)), artifact_levels, is_noisy, is_restored]
    return np.column_stack(fields).astype(np.uint8)


def _read_flag(is_visible: Array, first_column: int) -> Array:
    """Return whether the flag's columns are all masked, and one has two visible neighbours."""
    columns = np.arange(first_column, is_visible.shape[1] - 1, _FLAG_PERIOD_COLUMNS)
    has_visible_neighbors = is_visible[:, columns - 1] & is_visible[:, columns + 1]
    return np.asarray(~is_visible[:, columns].any(axis=1) & has_visible_neighbors.any(axis=1))
