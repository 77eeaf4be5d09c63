"""The bits at the sampling points, packed for the matcher.

A packed code is uint64 words in groups: one word of mask, then one of each kernel's code. A block
interleaves 16 packed codes word by word, so that one vector instruction processes them all.
"""

import numpy as np

from osiriskit._compute.compiler.jit import jit, to_readonly
from osiriskit.arrays import Array, allocate_aligned_zeros
from osiriskit.encoding.scheme import Scheme

LANE_COUNT = 16


def count_code_words(scheme: Scheme) -> int:
    return (scheme.channels + 1) * -(-len(scheme.points) // 64)


def pack_rotated_codes(
    scheme: Scheme, planes: Array, shifts: Array, shift_masks: bool = True
) -> Array:
    """Return `(templates, shifts, words)` packed codes for the stacked `planes`."""
    out = np.zeros((len(planes), len(shifts), count_code_words(scheme)), np.uint64)
    width = scheme.points.shape[1]
    _gather_bits(to_readonly(planes), scheme.points.cells, width, shifts % width, shift_masks, out)
    return out


def pack_unrotated_codes(scheme: Scheme, planes: Array) -> Array:
    """Return `(templates, words)` packed codes at shift 0, as references need."""
    return pack_rotated_codes(scheme, planes, np.zeros(1, np.int64))[:, 0]


def interleave_codes(packed_codes: Array) -> Array:
    """Return `(blocks, words, 16)` from `packed_codes`. Unused lanes are fully masked."""
    code_count, word_count = packed_codes.shape
    full_block_count, remainder = divmod(code_count, LANE_COUNT)
    out = allocate_blocks(full_block_count + bool(remainder), word_count)
    lanes = out.transpose(0, 2, 1)
    lanes[:full_block_count] = packed_codes[: full_block_count * LANE_COUNT].reshape(
        full_block_count, LANE_COUNT, word_count
    )
    lanes[full_block_count:, :remainder] = packed_codes[full_block_count * LANE_COUNT :]
    return out


def allocate_blocks(block_count: int, word_count: int) -> Array:
    return allocate_aligned_zeros(block_count * word_count * LANE_COUNT, np.uint64).reshape(
        block_count, word_count, LANE_COUNT
    )


def select_blocks(blocks: Array, indices: Array) -> Array:
    """Return new blocks that hold the packed codes at `indices` of `blocks`."""
    out = allocate_blocks(-(-len(indices) // LANE_COUNT), blocks.shape[1])
    _copy_codes(to_readonly(blocks), indices.astype(np.int64, copy=False), out)
    return out


def compute_usable_fractions(scheme: Scheme, planes: Array) -> Array:
    """Return the unmasked fraction of each template's sampled bits."""
    masks = pack_unrotated_codes(scheme, planes)[:, :: scheme.channels + 1]
    return np.asarray(np.bitwise_count(masks).sum(axis=1) / len(scheme.points))


@jit
def _copy_codes(blocks: Array, indices: Array, out: Array) -> None:
    for output_index, source_index in enumerate(indices):
        for word in range(blocks.shape[1]):
            out[output_index // LANE_COUNT, word, output_index % LANE_COUNT] = blocks[
                source_index // LANE_COUNT, word, source_index % LANE_COUNT
            ]


@jit
def _gather_bits(
    planes: Array,
    cells: Array,
    width: int,
    shifts: Array,
    shift_masks: bool,
    out: Array,
) -> None:
    point_count, plane_count = len(cells), planes.shape[1]
    row_bit_count = planes.shape[3] * 8
    bit_offsets = np.empty(point_count, np.uint64)
    flat_planes = planes.reshape(len(planes), plane_count, planes.shape[2] * planes.shape[3])
    for shift_index in range(len(shifts)):
        for plane in range(plane_count):
            is_mask = plane == plane_count - 1
            if plane == 0 or (is_mask and not shift_masks):
                for point in range(point_count):
                    column = cells[point, 1] + (0 if is_mask else shifts[shift_index])
                    bit_offsets[point] = (
                        cells[point, 0] * row_bit_count + column - width * (column >= width)
                    )
            for template in range(len(planes)):
                bits = flat_planes[template, plane]
                for word in range((point_count + 63) // 64):
                    value = np.uint64(0)
                    for point in range(word * 64, min(word * 64 + 64, point_count)):
                        bit_offset = bit_offsets[np.uint64(point)]
                        byte = np.uint64(bits[bit_offset >> np.uint64(3)])
                        value += value + ((byte >> (bit_offset & np.uint64(7))) & np.uint64(1))
                    out[template, shift_index, word * plane_count + (plane + 1) % plane_count] = (
                        value
                    )
