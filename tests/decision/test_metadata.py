"""Template metadata: its serialization, and its effect on decisions."""

import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import IrisError, Pipeline, Template
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.quality.artifacts import ArtifactLevel
from tests.helpers import make_noisy_copy, make_random_template, render_image

TEMPLATE = make_random_template(np.random.default_rng(0))
ALL_METADATA = [
    TemplateMetadata(level, noisy, restored)
    for level in ArtifactLevel
    for noisy in (False, True)
    for restored in (False, True)
]


def append_checksum(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


@pytest.mark.parametrize("buffer_type", [bytes, bytearray, memoryview])
def test_template_round_trips_metadata(buffer_type):
    for metadata in None, *ALL_METADATA:
        data = buffer_type(replace(TEMPLATE, metadata=metadata).to_bytes())
        assert Template.from_bytes(data).metadata == metadata


@pytest.mark.parametrize("data", [b"\0\1\0\0", b"\1\5\0\0", b"\1\0\2\0", b"\1\0\0"])
def test_metadata_rejects_corrupt_bytes(data):
    with pytest.raises(InvalidInputError):
        TemplateMetadata.from_bytes(data)


@pytest.mark.parametrize(
    "profile", ["standard", "dense", "learned", "osiris", "standard-1", "dense-1"]
)
def test_encode_sets_metadata_for_bundled_profile(profile):
    expected_restored = profile in ("standard", "dense", "learned")
    assert Pipeline(profile).encode(render_image(1)).metadata.restored == expected_restored


@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_guard_is_strictest_without_metadata(profile):
    profile, rng = Pipeline(profile).profile, np.random.default_rng(0)
    reference = replace(make_random_template(rng, profile.scheme), metadata=ALL_METADATA[0])
    probe = make_noisy_copy(rng, reference)
    probes = [replace(probe, metadata=metadata) for metadata in (None, *ALL_METADATA)]
    scorer = profile.matcher.create_scorer(profile.scheme, [reference, *probes])
    indices = np.arange(1, len(probes) + 1)
    scores = scorer.compute_score_matrix(indices, np.array([0])).flatten_pairs()
    margins, _ = scorer.compute_margins(np.column_stack([indices, 0 * indices]), scores)
    assert margins[0] == margins.min()
    assert margins[0] < margins[1]


def test_from_bytes_rejects_oversized_data():
    with pytest.raises(InvalidInputError, match="larger than the limit"):
        Template.from_bytes(TEMPLATE.to_bytes().ljust(limits.MAX_TEMPLATE_BYTES + 1))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, len(TEMPLATE.scheme.packed) + 20), st.integers(0, 8), st.binary(max_size=8))
def test_from_bytes_raises_only_iris_errors(offset, length, replacement):
    body = bytearray(TEMPLATE.to_bytes()[:-4])
    body[offset : offset + length] = replacement
    with suppress(IrisError):
        assert Template.from_bytes(append_checksum(body)).planes.shape == TEMPLATE.planes.shape
