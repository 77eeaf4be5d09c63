"""Enroll a million constant templates in GALLERY, with only the API of the first release."""

import sys

import numpy as np

from osiriskit import Gallery, Pipeline, Template

scheme = Pipeline().profile.scheme
planes = np.full(scheme.planes_shape, 255, np.uint8)
samples = (
    (Template(scheme, planes - index % 2), f"{index // 2:07}", "LR"[index % 2])
    for index in range(10**6)
)
Gallery(sys.argv[1]).enroll_all(samples, bulk=True)
