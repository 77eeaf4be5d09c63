"""Random iris codes for the gallery benchmarks."""

import numpy as np

from osiriskit.profile import Profile

PROFILE = Profile.load()


def make_random_planes(rng, record_count):
    """Return `record_count` random planes, with three quarters of each mask valid."""
    planes = rng.integers(0, 256, (record_count, *PROFILE.scheme.planes_shape), np.uint8)
    planes[:, -1] |= planes[:, 0, ::-1]
    return planes
