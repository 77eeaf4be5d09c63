"""Check that the installed package gives the pinned templates. The argument is `tests/`."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import osiriskit
from osiriskit.geometry import Contour

if not Path(osiriskit.__file__).is_relative_to(sys.prefix):
    sys.exit(f"osiriskit was imported from {osiriskit.__file__}, outside {sys.prefix}")
if find_spec("torch"):
    sys.exit("torch was installed without the `learn` extra")

tests_directory = Path(sys.argv[1])
image = osiriskit.read_image(tests_directory / "reference/images/a1.png")
arrays = np.load(tests_directory / "stored/pins/segmentation.npz")
for name in "standard", "dense", "learned", "osiris":
    kind = "osiris" if name == "osiris" else "smooth"
    pupil, iris = (
        Contour(arrays[f"{kind}_{part}"], arrays[f"{kind}_{part}_angles"])
        for part in ("pupil", "iris")
    )
    segmentation = osiriskit.Segmentation(pupil, iris, arrays[f"{kind}_mask"], kind)
    profile = osiriskit.Pipeline(name).profile
    template = profile.encoder.encode(profile.normalizer(image, segmentation))
    expected = np.load(tests_directory / f"stored/pins/{template.fingerprint}.npz")["sharp"]
    if not np.array_equal(template.planes, expected):
        sys.exit(f"the template of profile {name} differs from the pinned one")
