import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.deep.train.augmentation import apply_rand_augment

pytestmark = pytest.mark.slow


@given(st.integers(0, 2**32))
def test_apply_rand_augment_is_deterministic_and_preserves_its_input(seed):
    image = np.random.default_rng(seed).integers(0, 256, (112, 112), np.uint8)
    original = image.copy()
    first_result, second_result = (
        apply_rand_augment(np.random.default_rng(seed), image) for _ in range(2)
    )
    assert first_result.shape == image.shape
    assert first_result.dtype == np.uint8
    assert np.array_equal(first_result, second_result)
    assert np.array_equal(image, original)
