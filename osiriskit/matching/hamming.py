"""Masked Hamming distances at the sampling points, computed by one compiled function."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit._compute.compiler.simd import (
    CPU_FEATURES,
    VECTOR_WIDTH,
    broadcast_scalar,
    compute_abs,
    compute_sqrt,
    count_bits64,
    load_broadcast,
    load_vector,
    prefetch_element,
    select_lanes,
    store_vector,
    to_float32,
)
from osiriskit.arrays import Array
from osiriskit.encoding.scheme import Scheme
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.packed_codes import (
    LANE_COUNT,
    pack_rotated_codes,
)

DISTANCE_ROW, HAMMING_ROW, BIT_COUNT_ROW, SHIFT_ROW = range(4)
"""The rows of a score array. The distance is infinite if the overlap is too small."""

# Without an instruction that counts bits in vectors, adding words before counting is cheaper.
_CARRY_SAVE = not any(feature in CPU_FEATURES for feature in ("+avx512vpopcntdq", "+neon"))


_UnrollCount = tuple[int, ...]
_KernelArguments = tuple[Array, Array, Array, np.float32, np.float32, _UnrollCount, _UnrollCount]
"""The arguments of `_score_blocks` after `references`."""


@dataclass(frozen=True)
class FirstPassMatcher:
    """Applies the parameters `rule` to the stacked planes of templates of one `scheme`."""

    scheme: Scheme
    rule: HammingParameters

    def pack_probes(self, planes: Array) -> Array:
        """Pack each template of `planes` at every rotation shift."""
        return pack_rotated_codes(self.scheme, planes, self.rule.shifts, self.rule.shift_masks)

    def compute_scores(self, probes: Array, references: Array, row_count: int = 4) -> Array:
        """Return float32 `(row_count, probes, 16 * blocks)` scores. Row 0 holds the distances."""
        out = np.empty((row_count, len(probes), len(references) * LANE_COUNT), np.float32)
        kernel_arguments = _build_kernel_arguments(self.scheme, self.rule, _CARRY_SAVE)
        _score_blocks(out, to_readonly(probes), to_readonly(references), *kernel_arguments)
        return out


@lru_cache(32)
def _build_kernel_arguments(
    scheme: Scheme, rule: HammingParameters, carry_save: bool
) -> _KernelArguments:
    channel_count, bit_count = scheme.channels, len(scheme.points) * scheme.channels
    carry_save_count = channel_count // 6 * 6 if carry_save else 0
    return (
        rule.shifts.astype(np.float32),
        rule.shift_weights * np.float32(1 - rule.overlap_weight),
        rule.shift_weights * np.float32(rule.overlap_weight / (rule.reference_overlap * bit_count)),
        np.float32(max(1, np.ceil(rule.min_overlap * bit_count))),
        np.float32(1 / max(1, rule.sparse_overlap * bit_count)),
        (0,) * carry_save_count,
        (0,) * (channel_count - carry_save_count),
    )


@jit
def _score_blocks(
    out: Array,
    probes: Array,
    references: Array,
    shifts: Array,
    base_scales: Array,
    scales_per_bit: Array,
    min_bit_count: np.float32,
    inverse_sparse_bit_count: np.float32,
    carry_save_channels: tuple[int, ...],
    direct_channels: tuple[int, ...],
) -> None:
    # Only the tuples' lengths are used. Numba knows them at compile time, and unrolls the loops.
    channel_count = len(carry_save_channels) + len(direct_channels)
    group_word_count = 1 + channel_count
    word_count, row_stride = references.shape[1], out.shape[1] * out.shape[2]
    zero_counts, zero = broadcast_scalar(np.uint64(0)), broadcast_scalar(np.float32(0))
    for block in range(len(references)):
        # A block is read once and then reused, so part of the next is prefetched at each shift.
        prefetch_offset, prefetch_stop = (
            (block + 1) * word_count * LANE_COUNT,
            (block + 2) * word_count * LANE_COUNT,
        )
        for work_index in range(len(probes) * (LANE_COUNT // VECTOR_WIDTH)):
            probe_index, lane = (
                work_index // (LANE_COUNT // VECTOR_WIDTH),
                work_index % (LANE_COUNT // VECTOR_WIDTH) * VECTOR_WIDTH,
            )
            best_merit, best_differing, best_bit_count, best_shift = zero - np.inf, zero, zero, zero
            best_scale = zero
            for shift in range(len(shifts)):
                if prefetch_offset < prefetch_stop:
                    prefetch_element(references, prefetch_offset)
                    prefetch_element(references, prefetch_offset + LANE_COUNT // 2)
                    prefetch_offset += LANE_COUNT
                differing, valid = zero_counts, zero_counts
                offset, probe_offset = (
                    block * word_count * LANE_COUNT + lane,
                    (probe_index * len(shifts) + shift) * word_count,
                )
                probe_stop = probe_offset + word_count
                while probe_offset < probe_stop:
                    mask = load_vector(references, offset) & load_broadcast(probes, probe_offset)
                    valid = valid + count_bits64(mask)
                    for channel in range(1, 1 + len(carry_save_channels), 6):
                        channel_offset = offset + channel * LANE_COUNT
                        a = load_vector(references, channel_offset) ^ load_broadcast(
                            probes, probe_offset + channel
                        )
                        b = load_vector(references, channel_offset + LANE_COUNT) ^ load_broadcast(
                            probes, probe_offset + channel + 1
                        )
                        c = load_vector(
                            references, channel_offset + 2 * LANE_COUNT
                        ) ^ load_broadcast(probes, probe_offset + channel + 2)
                        d = load_vector(
                            references, channel_offset + 3 * LANE_COUNT
                        ) ^ load_broadcast(probes, probe_offset + channel + 3)
                        e = load_vector(
                            references, channel_offset + 4 * LANE_COUNT
                        ) ^ load_broadcast(probes, probe_offset + channel + 4)
                        f = load_vector(
                            references, channel_offset + 5 * LANE_COUNT
                        ) ^ load_broadcast(probes, probe_offset + channel + 5)
                        # Two full adders and a third stage reduce six words to bits of weight 1, 2
                        # and 4.
                        sum_abc, carry_abc = a ^ b ^ c, (a & b) | ((a ^ b) & c)
                        sum_def, carry_def = d ^ e ^ f, (d & e) | ((d ^ e) & f)
                        carry = sum_abc & sum_def
                        fours = count_bits64(
                            ((carry_abc & carry_def) | ((carry_abc ^ carry_def) & carry)) & mask
                        )
                        twos = count_bits64((carry_abc ^ carry_def ^ carry) & mask) + fours + fours
                        differing = (
                            differing + count_bits64((sum_abc ^ sum_def) & mask) + twos + twos
                        )
                    for channel in range(group_word_count - len(direct_channels), group_word_count):
                        a = load_vector(references, offset + channel * LANE_COUNT) ^ load_broadcast(
                            probes, probe_offset + channel
                        )
                        differing = differing + count_bits64(a & mask)
                    offset, probe_offset = (
                        offset + group_word_count * LANE_COUNT,
                        probe_offset + group_word_count,
                    )
                differing_count, bit_count = (
                    to_float32(differing),
                    to_float32(valid) * channel_count,
                )
                agreement, sparse_scale = (
                    (bit_count - differing_count - differing_count) / bit_count,
                    bit_count * inverse_sparse_bit_count,
                )
                scale = (bit_count * scales_per_bit[shift] + base_scales[shift]) * select_lanes(
                    sparse_scale > 1, 1, sparse_scale
                )
                # `merit` increases as the distance decreases, and needs no square root.
                merit = agreement * compute_abs(agreement) * scale
                is_better = (merit > best_merit) & (bit_count > min_bit_count - 0.5)
                best_merit = select_lanes(is_better, merit, best_merit)
                best_differing = select_lanes(is_better, differing_count, best_differing)
                best_bit_count = select_lanes(is_better, bit_count, best_bit_count)
                best_scale = select_lanes(is_better, scale, best_scale)
                best_shift = select_lanes(is_better, shifts[shift], best_shift)
            hamming = best_differing / best_bit_count
            # At a scale of 1, this form gives exactly `hamming`.
            distance = hamming + (hamming - 0.5) * (compute_sqrt(best_scale) - 1)
            distance = select_lanes(zero > distance, 0, select_lanes(distance > 1, 1, distance))
            offset = probe_index * out.shape[2] + block * LANE_COUNT + lane
            store_vector(out, offset, select_lanes(best_bit_count > 0, distance, zero + np.inf))
            if len(out) > 1:
                store_vector(out, offset + row_stride * HAMMING_ROW, hamming)
                store_vector(out, offset + row_stride * BIT_COUNT_ROW, best_bit_count)
                store_vector(out, offset + row_stride * SHIFT_ROW, best_shift)
