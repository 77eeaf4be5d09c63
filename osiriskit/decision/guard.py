"""Withhold a match if something other than the iris could have made the two codes agree.

The guard reads only planes and metadata, so it works with every matcher, bank and normalizer.
"""

from dataclasses import dataclass

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.reasons import Reason
from osiriskit.decision.symmetry import (
    measure_symmetry,
)
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError
from osiriskit.matching.alignment import ALIGNMENT_COLUMN_COUNT, align_sectors
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.quality.artifacts import ArtifactLevel

# A template outside these two limits matches nothing.
_MIN_DEGREES_OF_FREEDOM = 9.0
_MAX_ROTATIONAL_SYMMETRY = 0.22
_UNPENALIZED_DEGREES_OF_FREEDOM = 45.0
_MIN_GOOD_DEGREES_OF_FREEDOM = 40.0
_MIN_ENROLLMENT_DEGREES_OF_FREEDOM = 15.0
_MAX_ENROLLMENT_MIRROR_SYMMETRY = 3.6


@dataclass(frozen=True)
class Guard:
    """The z-score that a match needs, against the impostor distribution of its own two codes.

    It is `base_z_score`, plus a penalty for each sign of a cause other than the iris. A pair of
    numbers is a ramp: the value at which its penalty begins, and the slope from there.

    Attributes
    ----------
    overlap_penalty : float
        Per unit of overlap above 0.5, because a faint shared pattern accumulates over the overlap.
    low_texture_penalty : float
        Per unit of ln(45 / the codes' degrees of freedom), where that is positive.
    artifact_penalties : tuple of float
        For each `ArtifactLevel` above `NONE`.
    shared_artifact_penalty : float
        Added unless one of the strips is known to be free of camera artifacts.
    mirror_symmetry_penalty, rotational_symmetry_penalty : (float, float)
        Ramps over the codes' `SymmetryStatistics`.
    outer_ring_penalty, inner_ring_penalty : (float, float)
        Ramps over the outer half's z-score minus the inner quarter's, and over its negative.
    contact_lens_penalty : (float, float)
        A ramp over the outer half's z-score minus twice the inner quarter's, which a printed
        contact lens raises.
    unrestored_penalty, unrestored_mirror_penalty, unrestored_lens_penalty
        If neither strip was restored, camera artifacts cannot be ruled out. The first two are
        then added, and the third replaces `contact_lens_penalty`.
    """

    base_z_score: float
    overlap_penalty: float
    artifact_penalties: tuple[float, ...]
    mirror_symmetry_penalty: tuple[float, float]
    rotational_symmetry_penalty: tuple[float, float]
    outer_ring_penalty: tuple[float, float]
    contact_lens_penalty: tuple[float, float]
    inner_ring_penalty: tuple[float, float]
    unrestored_penalty: float
    unrestored_lens_penalty: tuple[float, float]
    low_texture_penalty: float = 0
    shared_artifact_penalty: float = 0
    unrestored_mirror_penalty: tuple[float, float] = 0, 0

    def __post_init__(self) -> None:
        if len(self.artifact_penalties) != len(ArtifactLevel) - 1:
            raise InvalidInputError(
                f"guard.doubts must have {len(ArtifactLevel) - 1} values,"
                f" got {len(self.artifact_penalties)}"
            )

    def compute_margins(
        self, planes: Array, metadata: Array, pairs: Array, shifts: Array, strip_width: int
    ) -> tuple[Array, Array]:
        """Return each pair's z-score minus the one that a match needs at the default FMR.

        Also return the `Reason.ordinal` that applies if the margin is too small. `pairs` are `(n,
        2)` indices into the stacked `planes` and `metadata`, and `shifts` are their first-pass
        rotations in columns. A template without metadata gets the largest penalties.
        """
        if not len(pairs):
            return np.zeros(0), np.zeros(0, np.uint8)
        has_metadata, artifact_levels, _, is_restored = metadata[pairs.T].transpose(2, 0, 1)
        indices, pairs = np.unique(pairs, return_inverse=True)
        planes, row_count = planes[indices], planes.shape[2]
        symmetries = np.array([measure_symmetry(template, strip_width) for template in planes])
        mirror_symmetry, rotational_symmetry, degrees_of_freedom = symmetries[pairs.T].transpose(
            2, 0, 1
        )
        is_unrestored = 1 - is_restored.max(axis=0)

        (z_scores, overlap), (inner_z_scores, inner_overlap), (outer_z_scores, outer_overlap) = (
            _compute_z_scores(planes[:, :, rows], pairs, shifts, strip_width)
            for rows in (np.s_[:], np.s_[: max((row_count + 2) // 4, 1)], np.s_[row_count // 2 :])
        )
        artifact_penalties = np.where(
            has_metadata,
            np.array([0, *self.artifact_penalties])[artifact_levels],
            max(self.artifact_penalties),
        )
        # Only the restorer measures artifacts, so an unrestored template is never known to be
        # clean.
        is_artifact_free = ((artifact_levels == ArtifactLevel.NONE) & (is_restored > 0)).any(axis=0)
        lens_penalties = (
            _apply_ramp(outer_z_scores - 2 * inner_z_scores, *ramp)
            for ramp in (self.unrestored_lens_penalty, self.contact_lens_penalty)
        )
        symmetry_penalties = _apply_ramp(
            _compute_geometric_mean(mirror_symmetry), *self.mirror_symmetry_penalty
        ) + _apply_ramp(
            _compute_geometric_mean(rotational_symmetry), *self.rotational_symmetry_penalty
        )
        penalties_by_reason = {
            Reason.PERIODIC_PATTERN: symmetry_penalties
            + is_unrestored
            * _apply_ramp(
                _compute_geometric_mean(mirror_symmetry), *self.unrestored_mirror_penalty
            ),
            Reason.CAMERA_ARTIFACT: artifact_penalties.max(axis=0)
            + self.shared_artifact_penalty * ~is_artifact_free,
            Reason.OUTER_RING_AGREEMENT: _apply_ramp(
                outer_z_scores - inner_z_scores, *self.outer_ring_penalty
            )
            + np.where(is_unrestored, *lens_penalties),
            # A masked outer half, as behind a contact lens, is no sign of disagreement.
            Reason.INNER_RING_AGREEMENT: _apply_ramp(
                inner_z_scores - outer_z_scores, *self.inner_ring_penalty
            )
            * (outer_overlap > 0.3 * inner_overlap),
            Reason.NOT_RESTORED: self.unrestored_penalty * is_unrestored,
        }
        penalties = np.array(list(penalties_by_reason.values()))
        min_z_scores = self.base_z_score + self.overlap_penalty * (overlap - 0.5)
        min_z_scores += _apply_ramp(
            np.log(
                _UNPENALIZED_DEGREES_OF_FREEDOM / (_compute_geometric_mean(degrees_of_freedom) + 1)
            ),
            0,
            self.low_texture_penalty,
        )
        is_textureless, is_periodic = (
            degrees_of_freedom.min(axis=0) < _MIN_DEGREES_OF_FREEDOM,
            rotational_symmetry.max(axis=0) > _MAX_ROTATIONAL_SYMMETRY,
        )
        margins = np.where(
            is_textureless | is_periodic, -np.inf, z_scores - min_z_scores - penalties.sum(axis=0)
        )
        reason_ordinals = np.select(
            [is_periodic, is_textureless | (penalties.max(axis=0) < 1)],
            [Reason.PERIODIC_PATTERN.ordinal, Reason.LOW_TEXTURE.ordinal],
            np.take([reason.ordinal for reason in penalties_by_reason], penalties.argmax(axis=0)),
        )
        return margins, reason_ordinals.astype(np.uint8)


def has_good_quality(planes: Array, metadata: TemplateMetadata, strip_width: int) -> bool:
    """Return whether a template's quality is high enough that a mismatch indicates another eye."""
    is_degraded = metadata.noisy or metadata.artifact_level == ArtifactLevel.OVERLAY
    return (
        not is_degraded
        and measure_symmetry(planes, strip_width).degrees_of_freedom >= _MIN_GOOD_DEGREES_OF_FREEDOM
    )


def get_rejection_reason(template: Template) -> Reason | None:
    """Return why `template` must not be enrolled, or None if it may be."""
    mirror_symmetry, rotational_symmetry, degrees_of_freedom = measure_symmetry(
        template.planes, template.scheme.points.shape[1]
    )
    if (
        mirror_symmetry > _MAX_ENROLLMENT_MIRROR_SYMMETRY
        or rotational_symmetry > _MAX_ROTATIONAL_SYMMETRY
    ):
        return Reason.PERIODIC_PATTERN
    if degrees_of_freedom < _MIN_ENROLLMENT_DEGREES_OF_FREEDOM:
        return Reason.LOW_TEXTURE
    has_overlay = template.metadata and template.metadata.artifact_level == ArtifactLevel.OVERLAY
    return Reason.CAMERA_ARTIFACT if has_overlay else None


def _compute_z_scores(
    planes: Array, pairs: Array, shifts: Array, strip_width: int
) -> tuple[Array, Array]:
    """Return the z-score of each pair's agreement after alignment, and its overlap."""
    agreement, overlap, null_variance = align_sectors(planes, planes, pairs, shifts, strip_width)
    bit_count = (planes.shape[1] - 1) * planes.shape[2] * ALIGNMENT_COLUMN_COUNT
    return agreement * bit_count / np.sqrt(
        overlap * bit_count * np.maximum(null_variance, 1) + 1e-9
    ), overlap


def _compute_geometric_mean(values: Array) -> Array:
    """Return the geometric mean of each pair's `values`: a false match needs a pattern on both."""
    return np.asarray(np.sqrt(np.maximum(values, 0).prod(axis=0)))


def _apply_ramp(values: Array, start: float, slope: float) -> Array:
    return np.asarray(slope * np.maximum(values - start, 0))
