import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Encoder, IrisError, KernelBank, Points, Strip, Template, read_image
from tests.helpers import compute_reference_responses, make_random_template


@pytest.mark.parametrize("bank", ["stock", "uneven"])
@pytest.mark.parametrize("name", ["a1", "a2", "a3", "b1", "b2", "b3"])
def test_code_image_equals_osiris_at_nonzero_responses(reference, bank, name):
    kernels = KernelBank.load(reference / f"filters-{bank}.txt", zero_mean=False)
    strip = read_image(reference / f"stock/{name}_imno.bmp")
    is_nonzero = (
        np.abs(np.vstack([compute_reference_responses(strip, k) for k in kernels.kernels])) > 1e-9
    )
    actual = Encoder(kernels).code_image(strip)
    assert is_nonzero.mean() > 0.99
    assert np.array_equal(
        actual[is_nonzero], read_image(reference / bank / f"{name}_code.bmp")[is_nonzero]
    )
    assert not actual[~is_nonzero].any()


@given(st.integers(0, 2**32), st.sampled_from(["repeat", "wrap"]), st.sampled_from([2, 256]))
def test_encoder_equals_reference_implementation(seed, padding, level_count):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, [20, 150]).tolist())
    bank = KernelBank(
        [rng.normal(size=rng.integers(1, 13, 2)).round(1) for _ in range(rng.integers(1, 5))]
    )
    points = Points(rng.integers(0, shape, (9, 2)), shape)
    image, mask = rng.integers(0, level_count, shape, np.uint8), rng.random(shape) < 0.7
    template = Encoder(bank, points, padding).encode(Strip(image, mask))
    expected = np.array(
        [compute_reference_responses(image, k, padding) > 1e-9 for k in bank.kernels]
    )
    assert np.array_equal(template.code, expected[:, points.rows])
    assert np.array_equal(template.mask, mask[points.rows])


@given(st.integers(0, 2**32), st.sampled_from(["repeat", "wrap"]))
def test_encoder_separable_path_gives_same_responses(seed, padding):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 3, rng.integers(1, 10)) / 2
    weights[len(weights) // 2] = 1
    bank = KernelBank([np.outer(weights, rng.integers(-2, 3, size) / 2) for size in (4, 9, 30)])
    image = rng.integers(0, 256, rng.integers(1, [20, 90]), np.uint8)
    expected = [compute_reference_responses(image, kernel, padding) for kernel in bank.kernels]
    assert np.array_equal(Encoder(bank, row_padding=padding).responses(image), expected)


def test_fingerprint_depends_on_every_setting():
    flipped_bank = KernelBank([k[::-1, ::-1] for k in KernelBank.load().kernels])
    wider_points = Points(Points.load().positions, (64, 1024))
    encoders = (
        Encoder(),
        Encoder(flipped_bank),
        Encoder(points=wider_points),
        Encoder(row_padding="wrap"),
    )
    normalizers = "smooth-1", "smooth-plain-1", "osiris-4.1"
    assert len({e.scheme(n).fingerprint for e in encoders for n in normalizers}) == 12


def test_template_file_is_private_small_and_validated(tmp_path):
    template, path = make_random_template(np.random.default_rng(0)), tmp_path / "a.iris"
    template.save(path)
    data = path.read_bytes()
    assert np.array_equal(Template.load(path).planes, template.planes)
    assert len(data) < 4096
    assert path.stat().st_mode & 0o077 == 0
    newer, flipped = data[:6] + b"\x09" + data[7:], data[:900] + bytes([data[900] ^ 1]) + data[901:]
    for invalid_data, cause in (
        (data[:-1], "truncated"),
        (flipped, "corrupt"),
        (newer, "upgrade"),
        (b"x" * 99, "not an"),
    ):
        path.write_bytes(invalid_data)
        with pytest.raises(IrisError, match=f"a.iris: .*{cause}"):
            Template.load(path)
