"""The first stage of a fast search: a probe's most stable bits against short codes.

Short codes are bit-sliced: a vector holds one bit of each of 512 codes. A probe therefore reads
only the bits that it selects, and counts its agreement with 512 codes in a few logical operations.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit._compute.compiler.simd import (
    VECTOR_WIDTH,
    add_bits,
    broadcast_scalar,
    load_vector,
    prefetch_element,
    store_vector,
    to_uint32,
)
from osiriskit.arrays import Array, allocate_aligned_zeros
from osiriskit.encoding.scheme import Scheme
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.packed_codes import LANE_COUNT

CODES_PER_TILE = 32 * LANE_COUNT
# A short code's length grows as the square root of the full code's, from these nominal lengths.
_NOMINAL_SHORT_CODE_BITS = 1056
_NOMINAL_CODE_BITS = 1536
_MAX_SHORT_CODE_BITS = 4096
_SELECTED_FRACTION = 0.46  # of a short code, at each shift
_COUNTER_BITS = 11
_MIN_VISIBLE_FRACTION = 0.7
# The shift step is fine up to the nominal rotation, and coarse beyond it.
_FINE_STEP_TURNS = 4 / 512
_COARSE_STEP_TURNS = 8 / 512
_NOMINAL_ROTATION_TURNS = 16 / 512
_STABILITY_WINDOW = np.array([1, 3, 4, 4, 4, 3, 1], np.int8)  # weights of adjacent columns
_STABILITY_LEVEL_COUNT = 64
_HIGH_AGREEMENT_FRACTION = 0.64  # reached by nearly all mates, and by 3 impostors in 100,000


@dataclass(frozen=True)
class Prefilter:
    """Ranks codes by approximate agreement with a probe. Nearly all mates rank in the top 0.3%."""

    scheme: Scheme
    rule: HammingParameters

    def pack_short_codes(self, blocks: Array) -> Array:
        """Return the uint32 `(tiles, bits, 16)` short codes of `blocks`. A masked bit is 0."""
        kernels, points = self._bit_coordinates
        mask_words = points // 64 * (self.scheme.channels + 1)
        # A word holds its points from the most significant bit down; the last word may hold fewer.
        bit_positions = np.minimum(points | 63, len(self.scheme.points) - 1) - points
        shape = -(-len(blocks) * LANE_COUNT // CODES_PER_TILE), len(points), LANE_COUNT
        codes = allocate_aligned_zeros(int(np.prod(shape)), np.uint32).reshape(shape)
        _transpose_bits(
            to_readonly(blocks), mask_words, mask_words + 1 + kernels, bit_positions, codes
        )
        return codes

    def select_bit_offsets(self, planes: Array) -> Array:
        """Return the tile offsets of each probe's most stable bits per shift, alternately 1 and
        0.
        """
        kernels, points = self._bit_coordinates
        cells, width = self.scheme.points.cells[points], self.scheme.points.shape[1]
        bit_indices = (kernels * planes.shape[2] + cells[:, 0]) * width
        bit_indices = bit_indices + (cells[:, 1] + self._shifts[:, None]) % width
        out = np.empty((len(planes), len(bit_indices), self._selected_bit_counts.max()), np.uint16)
        stability_weights = (
            self._visible_fractions[points] * (_STABILITY_LEVEL_COUNT - 1) / _STABILITY_WINDOW.sum()
        )
        _select_stable_bits(
            np.unpackbits(planes, -1, width, "little"), bit_indices, stability_weights, out
        )
        return out

    def count_agreeing_bits(self, bit_offsets: Array, codes: Array) -> Array:
        """Return each of `codes`' largest agreement at any shift with one probe's `bit_offsets`."""
        out = np.empty(len(codes) * CODES_PER_TILE, np.uint32)
        _count_agreement(
            to_readonly(bit_offsets), self._selected_bit_counts, to_readonly(codes), out
        )
        return out

    @cached_property
    def high_agreement_count(self) -> int:
        """An agreement that impostors seldom reach."""
        return int(_HIGH_AGREEMENT_FRACTION * self._selected_bit_counts.max())

    @cached_property
    def agreement_standard_deviation(self) -> float:
        """The standard deviation of the agreement of independent bits."""
        return float(self._selected_bit_counts.max() ** 0.5 / 2)

    @cached_property
    def _visible_fractions(self) -> Array:
        """The approximate fraction of images in which no eyelid occludes each point."""
        points = self.scheme.points
        radii = points.rows[points.cells[:, 0]] / points.shape[0]
        heights = (0.4 + 0.6 * radii) * np.sin(2 * np.pi * points.cells[:, 1] / points.shape[1])
        eyelid_visibility = np.minimum(1.4 - 1.3 * heights, 1.9 + 1.4 * heights).clip(0.1, 1)
        return np.asarray(eyelid_visibility * np.minimum(1, 2.2 - 1.8 * radii))

    @cached_property
    def _bit_coordinates(self) -> tuple[Array, Array]:
        """The kernel and the point of each bit of a short code."""
        points = np.flatnonzero(
            self._visible_fractions
            >= min(_MIN_VISIBLE_FRACTION, np.median(self._visible_fractions))
        )
        channel_count = self.scheme.channels
        bit_count = min(
            _NOMINAL_SHORT_CODE_BITS
            * (channel_count * len(self._visible_fractions) / _NOMINAL_CODE_BITS) ** 0.5,
            _MAX_SHORT_CODE_BITS,
        )
        point_count = min(len(points), max(int(bit_count) // channel_count, 1))
        points = points[np.arange(point_count) * len(points) // point_count]
        return np.tile(np.arange(channel_count), point_count), np.repeat(points, channel_count)

    @cached_property
    def _shifts(self) -> Array:
        width, max_shift = self.scheme.points.shape[1], self.rule.max_shift
        coarse_shifts = np.arange(
            _NOMINAL_ROTATION_TURNS + 0.75 * _COARSE_STEP_TURNS, 0.5, _COARSE_STEP_TURNS
        )
        shifts = np.rint(
            np.append(
                np.arange(0, _NOMINAL_ROTATION_TURNS + _FINE_STEP_TURNS / 2, _FINE_STEP_TURNS),
                coarse_shifts,
            )
            * width
        )
        return np.unique(np.concatenate([-shifts, shifts])[np.tile(shifts <= max_shift, 2)]).astype(
            int
        )

    @cached_property
    def _selected_bit_counts(self) -> Array:
        """The number of bits compared at each shift, in proportion to the shift's weight."""
        counts = (
            _SELECTED_FRACTION
            * len(self._bit_coordinates[0])
            * np.maximum(self.rule.compute_shift_weights(self._shifts), 0.5)
        )
        return np.maximum(counts // 32, 1).astype(np.int64) * 32


@lru_cache(32)
def create_prefilter(scheme: Scheme, rule: HammingParameters) -> Prefilter:
    return Prefilter(scheme, rule)


@jit
def _transpose_bits(
    blocks: Array, mask_words: Array, code_words: Array, bit_positions: Array, out: Array
) -> None:
    block_word_count = blocks.shape[1] * LANE_COUNT
    for tile in range(len(out)):
        for bit in range(len(code_words)):
            for lane in range(0, LANE_COUNT, VECTOR_WIDTH):
                sliced_bits = broadcast_scalar(np.uint64(0))
                for block in range(min(32 * tile + 32, len(blocks)) - 1, 32 * tile - 1, -1):
                    offset = block * block_word_count + lane
                    unmasked_word = load_vector(
                        blocks, offset + code_words[bit] * LANE_COUNT
                    ) & load_vector(blocks, offset + mask_words[bit] * LANE_COUNT)
                    sliced_bits = (
                        sliced_bits + sliced_bits + ((unmasked_word >> bit_positions[bit]) & 1)
                    )
                store_vector(
                    out, (tile * len(code_words) + bit) * LANE_COUNT + lane, to_uint32(sliced_bits)
                )


@jit
def _select_stable_bits(
    bits: Array, bit_indices: Array, stability_weights: Array, out: Array
) -> None:
    channel_count, row_count, width = bits.shape[1] - 1, bits.shape[2], bits.shape[3]
    window_radius, bit_count = len(_STABILITY_WINDOW) // 2, bit_indices.shape[1]
    signs, stability = (
        np.empty(width + 2 * window_radius, np.int8),
        np.empty(channel_count * row_count * width, np.int8),
    )
    levels, order = np.empty(bit_count, np.uint8), np.empty(bit_count, np.uint16)
    bin_starts = np.empty(2 * _STABILITY_LEVEL_COUNT, np.uint16)
    for probe in range(len(bits)):
        for channel_row in range(channel_count * row_count):
            code, mask = (
                bits[probe, channel_row // row_count, channel_row % row_count],
                bits[probe, channel_count, channel_row % row_count],
            )
            for column in range(width):
                signs[np.uint64(window_radius + column)] = (2 * code[column] - 1) * mask[column]
            for column in range(window_radius):
                signs[column], signs[-1 - column] = (
                    signs[width + column],
                    signs[2 * window_radius - 1 - column],
                )
            for column in range(width):
                window_sum = 0
                for step in range(len(_STABILITY_WINDOW)):
                    window_sum += _STABILITY_WINDOW[step] * signs[np.uint64(column + step)]
                stability[np.uint64(channel_row * width + column)] = window_sum
        for shift in range(len(bit_indices)):
            # A counting sort, from the most stable 0 to the most stable 1.
            bin_starts[:] = 0
            for bit in range(bit_count):
                levels[bit] = np.uint8(
                    _STABILITY_LEVEL_COUNT
                    - 0.5
                    + stability[np.uint64(bit_indices[shift, bit])] * stability_weights[bit]
                )
                bin_starts[levels[bit]] += 1
            for level in range(1, len(bin_starts)):
                bin_starts[level] += bin_starts[level - 1]
            for bit in range(bit_count):
                bin_starts[levels[bit]] -= 1
                order[bin_starts[levels[bit]]] = bit
            for rank in range(out.shape[2] // 2):
                clipped_rank = min(rank, bit_count - 1)
                out[probe, shift, 2 * rank] = LANE_COUNT * order[bit_count - 1 - clipped_rank]
                out[probe, shift, 2 * rank + 1] = LANE_COUNT * order[clipped_rank]


@jit
def _count_agreement(bit_offsets: Array, bit_counts: Array, codes: Array, out: Array) -> None:
    tile_word_count, zeros, ones = (
        codes.shape[1] * LANE_COUNT,
        broadcast_scalar(np.uint32(0)),
        broadcast_scalar(np.uint32(2**32 - 1)),
    )
    flat_offsets, max_bit_count = bit_offsets.reshape(-1), bit_offsets.shape[1]
    # bit-sliced counters, one per code
    max_digits = np.empty(_COUNTER_BITS * VECTOR_WIDTH, np.uint32)
    for tile in range(len(codes)):
        prefetch_offset, prefetch_stop = (tile + 1) * tile_word_count, (tile + 2) * tile_word_count
        for lane in range(0, LANE_COUNT, VECTOR_WIDTH):
            offset = tile * tile_word_count + lane
            max_digits[:] = 0
            for shift in range(len(bit_counts)):
                # The initial count makes an impostor's mean agreement the same at every shift.
                initial_count = (max_bit_count - bit_counts[shift]) // 2
                d0 = d1 = d2 = d3 = d9 = d10 = zeros
                d4, d5 = (
                    ones if initial_count & 16 else zeros,
                    ones if initial_count & 32 else zeros,
                )
                d6, d7 = (
                    ones if initial_count & 64 else zeros,
                    ones if initial_count & 128 else zeros,
                )
                d8 = ones if initial_count & 256 else zeros
                for chunk_start in range(
                    shift * max_bit_count, shift * max_bit_count + bit_counts[shift], 16
                ):
                    carry = previous_carry = zeros
                    for half in range(2):
                        if prefetch_offset < prefetch_stop:
                            prefetch_element(codes, prefetch_offset)
                            prefetch_element(codes, prefetch_offset + LANE_COUNT)
                            prefetch_offset += 2 * LANE_COUNT
                        bit_index = chunk_start + 8 * half
                        a = load_vector(codes, offset + flat_offsets[np.uint64(bit_index)])
                        b = (
                            load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 1)])
                            ^ ones
                        )
                        c = load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 2)])
                        d = (
                            load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 3)])
                            ^ ones
                        )
                        e = load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 4)])
                        f = (
                            load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 5)])
                            ^ ones
                        )
                        g = load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 6)])
                        h = (
                            load_vector(codes, offset + flat_offsets[np.uint64(bit_index + 7)])
                            ^ ones
                        )
                        # Harley and Seal's tree of full adders.
                        (a, b), (d, e) = add_bits(a, b, c), add_bits(d, e, f)
                        a, g = add_bits(a, g, h)
                        (d0, h), (b, e) = add_bits(d0, a, d), add_bits(b, e, g)
                        d1, b = add_bits(d1, b, h)
                        previous_carry, (d2, carry) = carry, add_bits(d2, b, e)
                    d3, carry = add_bits(d3, previous_carry, carry)
                    d4, carry = d4 ^ carry, d4 & carry
                    d5, carry = d5 ^ carry, d5 & carry
                    d6, carry = d6 ^ carry, d6 & carry
                    d7, carry = d7 ^ carry, d7 & carry
                    d8, carry = d8 ^ carry, d8 & carry
                    d9, d10 = d9 ^ carry, d10 | (d9 & carry)
                digits, is_greater = (d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10), zeros
                for index, digit in enumerate(digits):
                    is_greater = is_greater ^ (
                        (is_greater ^ digit)
                        & (digit ^ load_vector(max_digits, index * VECTOR_WIDTH))
                    )
                for index, digit in enumerate(digits):
                    max_digit = load_vector(max_digits, index * VECTOR_WIDTH)
                    store_vector(
                        max_digits,
                        index * VECTOR_WIDTH,
                        max_digit ^ ((max_digit ^ digit) & is_greater),
                    )
            for row in range(32):
                agreement_counts = zeros
                for index in range(_COUNTER_BITS - 1, -1, -1):
                    agreement_counts = (
                        agreement_counts
                        + agreement_counts
                        + ((load_vector(max_digits, index * VECTOR_WIDTH) >> row) & 1)
                    )
                store_vector(out, tile * CODES_PER_TILE + row * LANE_COUNT + lane, agreement_counts)
