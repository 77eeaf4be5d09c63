"""Enroll 600 subjects: GALLERY FIRST_SEED. After 300, wait for a line on stdin."""

import sys

import numpy as np

from osiriskit import Gallery, Workers
from tests.helpers import make_random_template

HALF_COUNT = 300


def enroll_half(gallery, first_seed):
    seeds = range(first_seed, first_seed + HALF_COUNT)
    result = gallery.enroll_all(
        (make_random_template(np.random.default_rng(seed)), str(seed), "L") for seed in seeds
    )
    print(result.enrolled + result.unchanged, flush=True)


with Gallery(sys.argv[1], workers=Workers(1)) as gallery:
    enroll_half(gallery, int(sys.argv[2]))
    input()
    enroll_half(gallery, int(sys.argv[2]) + HALF_COUNT)
