"""The sector alignment, against a reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Pipeline, Template, compare
from osiriskit.matching import alignment
from osiriskit.matching.alignment import (
    ALIGNMENT_COLUMN_COUNT,
    ANGULAR_OFFSETS_COLUMNS,
    NULL_SHIFTS_COLUMNS,
    SECTOR_COUNT,
)
from tests.helpers import make_noisy_copy, make_random_template


def compute_reference_alignment(probe, reference, shift, width):
    """Return the agreement, overlap and null variance of one pair, as `align_sectors` does."""
    columns = np.arange(ALIGNMENT_COLUMN_COUNT) * width // ALIGNMENT_COLUMN_COUNT
    probe_bits, reference_bits = (
        np.unpackbits(p, -1, width, "little")[..., columns] > 0 for p in (probe, reference)
    )
    shift, total_bit_count = round(shift * ALIGNMENT_COLUMN_COUNT / width), probe_bits[:-1].size

    def count_agreement(angular_offset, radial_offset=0):
        """Return each sector's agreement and count of compared bits, as `(2, sectors)`."""
        shifted_bits = np.pad(
            np.roll(probe_bits, -(shift + angular_offset), axis=2), ((0, 0), (1, 1), (0, 0))
        )
        shifted_bits = shifted_bits[:, 1 + radial_offset : 1 + radial_offset + probe_bits.shape[1]]
        compared = np.broadcast_to(shifted_bits[-1] & reference_bits[-1], reference_bits[:-1].shape)
        agreement = np.where(shifted_bits[:-1] == reference_bits[:-1], 1, -1) * compared
        return np.array([agreement, compared]).reshape(2, -1, SECTOR_COUNT, 32).sum(axis=(1, 3))

    agreement, compared = np.stack(
        [count_agreement(null_shift) for null_shift in NULL_SHIFTS_COLUMNS], axis=1
    )
    null_mean = agreement.sum() / (compared.sum() + 1)
    excess = (agreement - null_mean * compared).reshape(-1, 2).sum(axis=1)
    null_variance = (excess**2).sum() / (compared.sum() + 1)

    inner, middle, outer = (
        [[1, -null_mean] @ count_agreement(s, radial_offset) for s in ANGULAR_OFFSETS_COLUMNS]
        for radial_offset in (-1, 0, 1)
    )
    half_rows = alignment.HALF_ROW_WEIGHT * np.array([np.add(inner, middle), np.add(middle, outer)])
    gains = np.array([inner, half_rows[0], middle, half_rows[1], outer]).reshape(-1, SECTOR_COUNT)
    radial_indices, angular_indices = np.indices((5, len(ANGULAR_OFFSETS_COLUMNS))).reshape(2, -1)
    costs = alignment.RADIAL_OFFSET_PENALTY * abs(radial_indices - radial_indices[:, None])
    costs = (
        (costs + alignment.ANGULAR_OFFSET_PENALTY * abs(angular_indices - angular_indices[:, None]))
        * total_bit_count
        / SECTOR_COUNT
    )
    path_scores = np.zeros(len(gains))
    for sector in np.roll(np.arange(SECTOR_COUNT), -SECTOR_COUNT // 4):
        path_scores = (path_scores - costs).max(axis=1) + gains[:, sector]
    return (
        path_scores.max() / total_bit_count,
        count_agreement(0)[1].sum() / total_bit_count,
        null_variance,
    )


@given(st.integers(0, 2**32), st.sampled_from([512, 200, 1024]), st.integers(-70, 70))
def test_align_sectors_matches_reference(seed, width, shift):
    rng = np.random.default_rng(seed)
    shape = 2, int(rng.integers(2, 5)), int(rng.integers(1, 5)), width // 8
    planes = rng.integers(0, 256, shape, np.uint8)
    actual = alignment.align_sectors(planes, planes, np.array([[0, 1]]), np.array([shift]), width)
    assert np.ravel(actual) == pytest.approx(compute_reference_alignment(*planes, shift, width))


@given(st.integers(0, 2**32), st.floats(0, 0.5))
def test_compare_reports_bounded_distance_and_fractional_hamming(seed, flip_fraction):
    rng = np.random.default_rng(seed)
    template = make_random_template(rng, usable=rng.uniform(0.5, 1))
    noisy_copy = make_noisy_copy(rng, template, flip_fraction)
    match, (rows, columns) = compare(template, noisy_copy), template.scheme.points.cells.T
    shift = round(match.rotation_deg * 512 / 360)
    code, mask = (
        np.roll(template.code, -shift, 2),
        np.roll(template.mask, -shift, 1) & noisy_copy.mask,
    )
    differing = (code != noisy_copy.code)[:, rows, columns][:, mask[rows, columns]]
    assert 0 <= match.distance <= 1
    assert match.hamming == pytest.approx(differing.mean(), abs=1e-5)


def test_compare_aligns_warped_sectors(templates):
    template = templates["001_L_01"]
    columns = np.arange(512)
    columns = (columns + np.rint(7 * np.sin(columns * np.pi / 128)).astype(int)) % 512
    warped = Template.from_bits(
        template.scheme, template.code[..., columns], template.mask[:, columns]
    )
    rigid_distance = Pipeline("standard-1").match(warped, template).distance
    assert compare(warped, template).distance < rigid_distance / 2
