"""The second stage of matching: align two codes sector by sector, using every column.

It also estimates the null distribution: the agreement of the same two codes at rotations where even
a genuine pair is uncorrelated, which is what impostors with this blur, size or pattern score.
"""

from typing import NamedTuple

import numpy as np

from osiriskit._compute.compiler.jit import jit, jit_internal, to_readonly
from osiriskit._compute.compiler.simd import (
    VECTOR_WIDTH,
    apply_funnel_shift,
    broadcast_scalar,
    count_bits32,
    load_vector,
    store_vector,
)
from osiriskit.arrays import Array

ALIGNMENT_COLUMN_COUNT = 512
SECTOR_COUNT = 16
ANGULAR_OFFSETS_COLUMNS = np.arange(-8, 9, 2)  # of a sector, from the overall shift
NULL_SHIFTS_COLUMNS = np.arange(40, ALIGNMENT_COLUMN_COUNT - 39, 16)
# The cost of one step of offset between adjacent sectors, as a fraction of a sector's bits.
ANGULAR_OFFSET_PENALTY = 0.045
RADIAL_OFFSET_PENALTY = 0.03
HALF_ROW_WEIGHT = 0.55  # of each of two rows, in the agreement interpolated between them
_RADIAL_OFFSET_COUNT = 5  # -1, -0.5, 0, 0.5 and 1 rows
_ANGULAR_OFFSET_COUNT = len(ANGULAR_OFFSETS_COLUMNS)
_DOUBLED_ROW_WORDS = 2 * SECTOR_COUNT


class AlignmentStatistics(NamedTuple):
    """Arrays of shape `(pairs,)`. Agreement is the count of equal bits minus that of differing
    bits.

    `agreement`, after alignment and minus its mean at the null shifts, and `overlap` are fractions
    of all code bits. `null_variance` is the variance at the null shifts, divided by that of
    independent bits.
    """

    agreement: Array
    overlap: Array
    null_variance: Array


def align_sectors(
    probes: Array, references: Array, pairs: Array, shifts: Array, strip_width: int
) -> AlignmentStatistics:
    """Align `(n, 2)` `pairs` of `probes` and `references` around their `shifts`, in columns.

    It is fastest if pairs with the same probe are adjacent.
    """
    out = np.zeros((len(AlignmentStatistics._fields), len(pairs)))
    shifts = np.rint(
        np.asarray(shifts, np.float64) * (ALIGNMENT_COLUMN_COUNT / strip_width)
    ).astype(np.int64)
    probes, references = (
        to_readonly(pack_sector_words(planes, strip_width)) for planes in (probes, references)
    )
    _align_pairs(probes, references, to_readonly(pairs.astype(np.int64)), shifts, out)
    return AlignmentStatistics(*out)


def pack_sector_words(planes: Array, strip_width: int) -> Array:
    """Return `planes` as uint32 `(..., 16)`, a word per sector, resampled to 512 columns."""
    if strip_width != ALIGNMENT_COLUMN_COUNT:
        bits = np.unpackbits(planes, -1, strip_width, "little")
        planes = np.packbits(
            bits[..., np.arange(ALIGNMENT_COLUMN_COUNT) * strip_width // ALIGNMENT_COLUMN_COUNT],
            -1,
            "little",
        )
    return np.ascontiguousarray(planes).view("<u4")


@jit
def _align_pairs(probes: Array, references: Array, pairs: Array, shifts: Array, out: Array) -> None:
    plane_count, row_count = probes.shape[1], probes.shape[2]
    total_bit_count = (plane_count - 1) * row_count * ALIGNMENT_COLUMN_COUNT
    # Each row is stored twice, between two masked rows, so that any offset is one index.
    probe = np.zeros((plane_count, row_count + 2, _DOUBLED_ROW_WORDS), np.uint32)
    offset_counts = np.empty((3, _ANGULAR_OFFSET_COUNT, 2, SECTOR_COUNT), np.int32)
    null_counts = np.empty((len(NULL_SHIFTS_COLUMNS), 2, SECTOR_COUNT), np.int32)
    path_scores = np.empty((_RADIAL_OFFSET_COUNT, _ANGULAR_OFFSET_COUNT))
    for index in range(len(pairs)):
        if index == 0 or pairs[index, 0] != pairs[index - 1, 0]:
            _duplicate_rows(probes[pairs[index, 0]], probe)
        reference, shift = references[pairs[index, 1]], shifts[index]
        for step in range(len(NULL_SHIFTS_COLUMNS)):
            _count_sector_agreement(
                probe, reference, shift + NULL_SHIFTS_COLUMNS[step], 0, null_counts, step
            )
        for radial_index in range(3):
            for step in range(_ANGULAR_OFFSET_COUNT):
                _count_sector_agreement(
                    probe,
                    reference,
                    shift + ANGULAR_OFFSETS_COLUMNS[step],
                    radial_index - 1,
                    offset_counts,
                    radial_index * _ANGULAR_OFFSET_COUNT + step,
                )
        null_mean, null_variance = _estimate_null_distribution(null_counts)
        out[0, index] = (
            _find_best_path_score(
                offset_counts, null_mean, total_bit_count / SECTOR_COUNT, path_scores
            )
            / total_bit_count
        )
        out[1, index] = offset_counts[1, _ANGULAR_OFFSET_COUNT // 2, 1].sum() / total_bit_count
        out[2, index] = null_variance


@jit_internal
def _duplicate_rows(words: Array, out: Array) -> None:
    for plane in range(words.shape[0]):
        for row in range(words.shape[1]):
            for sector in range(_DOUBLED_ROW_WORDS):
                out[plane, row + 1, sector] = words[plane, row, sector % SECTOR_COUNT]


@jit_internal
def _count_sector_agreement(
    probe: Array, reference: Array, shift: int, radial_offset: int, out: Array, output_index: int
) -> None:
    """Write each sector's agreement and bit count at `shift` and `radial_offset` to `out`."""
    channel_count, row_count = reference.shape[0] - 1, reference.shape[1]
    probe_stride, reference_stride, bit_shift = (
        (row_count + 2) * _DOUBLED_ROW_WORDS,
        row_count * SECTOR_COUNT,
        shift % 32,
    )
    for lane in range(0, SECTOR_COUNT, VECTOR_WIDTH):
        differing_count = valid_count = broadcast_scalar(np.uint32(0))
        for row in range(row_count):
            probe_offset = (
                (row + 1 + radial_offset) * _DOUBLED_ROW_WORDS
                + shift % ALIGNMENT_COLUMN_COUNT // 32
                + lane
                + channel_count * probe_stride
            )
            reference_offset = row * SECTOR_COUNT + lane + channel_count * reference_stride
            mask = apply_funnel_shift(
                load_vector(probe, probe_offset), load_vector(probe, probe_offset + 1), bit_shift
            ) & load_vector(reference, reference_offset)
            valid_count = valid_count + count_bits32(mask)
            for _ in range(channel_count):
                probe_offset, reference_offset = (
                    probe_offset - probe_stride,
                    reference_offset - reference_stride,
                )
                word = apply_funnel_shift(
                    load_vector(probe, probe_offset),
                    load_vector(probe, probe_offset + 1),
                    bit_shift,
                ) ^ load_vector(reference, reference_offset)
                differing_count = differing_count + count_bits32(word & mask)
        output_offset, bit_count = (
            output_index * _DOUBLED_ROW_WORDS + lane,
            valid_count * channel_count,
        )
        store_vector(out, output_offset, bit_count - differing_count - differing_count)
        store_vector(out, output_offset + SECTOR_COUNT, bit_count)


@jit_internal
def _estimate_null_distribution(null_counts: Array) -> tuple[float, float]:
    """Return the mean agreement per bit, and its variance per bit over pairs of sectors."""
    agreement, bit_count = 0, 1
    for step in range(len(null_counts)):
        for sector in range(SECTOR_COUNT):
            agreement, bit_count = (
                agreement + null_counts[step, 0, sector],
                bit_count + null_counts[step, 1, sector],
            )
    null_mean, squared_sum = agreement / bit_count, 0.0
    for step in range(len(null_counts)):
        for first_sector in range(0, SECTOR_COUNT, 2):
            pair_agreement = (
                null_counts[step, 0, first_sector] + null_counts[step, 0, first_sector + 1]
            )
            residual = pair_agreement - null_mean * (
                null_counts[step, 1, first_sector] + null_counts[step, 1, first_sector + 1]
            )
            squared_sum += residual * residual
    return null_mean, squared_sum / bit_count


@jit_internal
def _find_best_path_score(
    offset_counts: Array, null_mean: float, sector_bit_count: float, path_scores: Array
) -> float:
    """Return the largest agreement over the sectors' offsets, minus step penalties (Viterbi)."""
    angular_penalty, radial_penalty = (
        ANGULAR_OFFSET_PENALTY * sector_bit_count,
        RADIAL_OFFSET_PENALTY * sector_bit_count,
    )
    path_scores[:] = 0
    for position in range(SECTOR_COUNT):
        # starts and ends at the upper eyelid
        sector = (position + SECTOR_COUNT // 4) % SECTOR_COUNT
        for step in range(1, _ANGULAR_OFFSET_COUNT):
            for row in range(_RADIAL_OFFSET_COUNT):
                path_scores[row, step] = _select_larger(
                    path_scores[row, step], path_scores[row, step - 1] - angular_penalty
                )
        for step in range(_ANGULAR_OFFSET_COUNT - 2, -1, -1):
            for row in range(_RADIAL_OFFSET_COUNT):
                path_scores[row, step] = _select_larger(
                    path_scores[row, step], path_scores[row, step + 1] - angular_penalty
                )
        for step in range(_ANGULAR_OFFSET_COUNT):
            for row in range(1, _RADIAL_OFFSET_COUNT):
                path_scores[row, step] = _select_larger(
                    path_scores[row, step], path_scores[row - 1, step] - radial_penalty
                )
            for row in range(_RADIAL_OFFSET_COUNT - 2, -1, -1):
                path_scores[row, step] = _select_larger(
                    path_scores[row, step], path_scores[row + 1, step] - radial_penalty
                )
            inner = (
                offset_counts[0, step, 0, sector] - null_mean * offset_counts[0, step, 1, sector]
            )
            middle = (
                offset_counts[1, step, 0, sector] - null_mean * offset_counts[1, step, 1, sector]
            )
            outer = (
                offset_counts[2, step, 0, sector] - null_mean * offset_counts[2, step, 1, sector]
            )
            path_scores[0, step] += inner
            path_scores[1, step] += HALF_ROW_WEIGHT * (inner + middle)
            path_scores[2, step] += middle
            path_scores[3, step] += HALF_ROW_WEIGHT * (middle + outer)
            path_scores[4, step] += outer
    return float(path_scores.max())


@jit_internal
def _select_larger(first: float, second: float) -> float:
    """Return `max(first, second)` without the NaN handling, which costs a branch."""
    return first if first > second else second
