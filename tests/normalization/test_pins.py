"""From a stored segmentation, each scheme gives its pinned bits.

A pin is named by its scheme's fingerprint. A new scheme adds a file; none is ever rewritten.
"""

from dataclasses import replace

import numpy as np
import pytest

from osiriskit import Pipeline, Segmentation, read_image
from osiriskit.encoding.legacy_metadata import derive_metadata
from osiriskit.geometry import Contour
from tests.helpers import REFERENCE, STORED

PINS = STORED / "pins"
SHARP_IMAGE = REFERENCE / "images/a1.png"
# Each image and its scale. The blurred ones reach both stages of the whitening, and the large one
# is supersampled.
CASES = {
    "sharp": (SHARP_IMAGE, 1),
    "blurred": (PINS / "blurred.png", 1),
    "smeared": (PINS / "smeared.png", 1),
    "large": (SHARP_IMAGE, 2),
}
RESTORED_PROFILES = "standard", "dense", "learned"
# OpenCV's Fourier transform and cubic resizing round differently with AVX2 and with AVX-512.
# Only the notch filter uses their results, and only "smeared" has a pattern to filter out.
NOTCH_FILTER_TOLERANCE = 3e-4


def load_eye(case, kind="smooth"):
    path, scale = CASES[case]
    stored = np.load(PINS / "segmentation.npz")
    pupil, iris = (
        Contour(scale * stored[f"{kind}_{part}"], stored[f"{kind}_{part}_angles"])
        for part in ("pupil", "iris")
    )
    image, mask = (
        pixels.repeat(scale, 0).repeat(scale, 1)
        for pixels in (read_image(path), stored[f"{kind}_mask"])
    )
    return image, Segmentation(pupil, iris, mask, kind)


def load_small_eye():
    """Keep every eighth pixel, since interpolation would round differently between libraries."""
    image, segmentation = load_eye("blurred")
    pupil, iris = (
        Contour(contour.points / 8, contour.angles)
        for contour in (segmentation.pupil, segmentation.iris)
    )
    return image[::8, ::8].copy(), Segmentation(pupil, iris, segmentation.mask[::8, ::8].copy())


def encode_eye(profile_name, eye):
    profile = Pipeline(profile_name).profile
    return profile.encoder.encode(profile.normalizer(*eye))


def load_pinned_planes(scheme, case):
    return np.load(PINS / f"{scheme.fingerprint}.npz")[case]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("profile", [*RESTORED_PROFILES, "osiris", "standard-1", "dense-1"])
def test_encode_gives_pinned_planes(profile, case):
    template = encode_eye(profile, load_eye(case, "osiris" if profile == "osiris" else "smooth"))
    differences = np.unpackbits(template.planes ^ load_pinned_planes(template.scheme, case))
    is_filtered = case == "smeared" and profile in RESTORED_PROFILES
    assert differences.mean() <= (NOTCH_FILTER_TOLERANCE if is_filtered else 0)


@pytest.mark.parametrize("profile", ["standard", "dense"])
def test_encode_gives_pinned_planes_for_small_iris(profile):
    template = encode_eye(profile, load_small_eye())
    assert np.array_equal(template.planes, load_pinned_planes(template.scheme, "small"))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("profile", RESTORED_PROFILES)
def test_restored_2_differs_from_restored_1_only_in_even_mask_columns(profile, case):
    template = encode_eye(profile, load_eye(case))
    old_planes = load_pinned_planes(replace(template.scheme, normalizer="restored-1"), case)
    differences = np.unpackbits(template.planes ^ old_planes, axis=-1, bitorder="little")
    differences[-1, :, ::2] = 0
    assert differences.mean() <= (NOTCH_FILTER_TOLERANCE if case == "smeared" else 0)


@pytest.mark.parametrize("case", CASES)
def test_derive_metadata_reads_the_flags_of_restored_1(case):
    template = encode_eye("standard", load_eye(case))
    old_scheme = replace(template.scheme, normalizer="restored-1")
    actual = derive_metadata(old_scheme, load_pinned_planes(old_scheme, case)[None])
    assert actual.tobytes() == template.metadata.to_bytes()


@pytest.mark.parametrize("case", CASES)
def test_restored_2_masks_no_flag_columns(case):
    template = encode_eye("standard", load_eye(case))
    assert not derive_metadata(template.scheme, template.planes[None])[0, 1:].any()
