import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import IrisError, KernelBank, Points
from osiriskit.gabor import make_dense_bank, make_stock_bank
from osiriskit.profile import Profile


def test_bundled_banks_equal_their_formulas():
    assert KernelBank.load("stock").digest == make_stock_bank().digest
    assert KernelBank.load("dense").digest == make_dense_bank().digest
    assert np.array_equal(
        Points.load().positions, Points.grid(range(6, 49, 6), range(7, 512, 16)).positions
    )
    assert Profile.load("dense").scheme.bits <= 16_384


@given(st.integers(0, 2**32), st.floats(1e-3, 1e3))
def test_bank_round_trips_with_zero_sum(tmp_path_factory, seed, scale):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("bank") / "filters.txt"
    bank = KernelBank(
        [scale * rng.normal(0.3, 1, rng.integers(2, 12, 2)) for _ in range(3)]
    ).zero_mean()
    bank.save(path)
    assert all(abs(k.sum()) < 1e-9 * scale for k in KernelBank.load(path, zero_mean=False).kernels)
    assert KernelBank.load(path).digest == bank.digest


@pytest.mark.parametrize(
    "text",
    [
        "1\n2 2\n1.5 -1\n-2 1.5\n",
        "\ufeff1\r\n2\t2\r\n1.5\t-1\t\r\n\r\n-2\t1.5\t\r\n",
        "My 2 filters\n1;;\n2;2\n1,5;-1\n-2;1,5\n",
        "1,\n2,2\n1.5,-1\n-2,1.5",
    ],
)
def test_bank_load_accepts_text_variants(tmp_path, text):
    (tmp_path / "f.txt").write_bytes(text.encode())
    assert KernelBank.load(tmp_path / "f.txt").kernels[0].tolist() == [[1.5, -1], [-2, 1.5]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("2\n1 2\n1 -1", "kernel 2"),
        ("1\n1 2\n1 x", "kernel 1"),
        ("1\n1 2\n1 nan", "not a number"),
        ("1\n1 2\n1 -1 5", "more values"),
        ("1\n1 2\n3 3", "flat"),
        ("1000000\n", "number of kernels"),
        ("1\n100000 100000\n", "height"),
    ],
)
def test_bank_load_reports_file_and_cause(tmp_path, text, cause):
    (tmp_path / "f.txt").write_text(text)
    with pytest.raises(IrisError, match=f"f.txt: .*{cause}"):
        KernelBank.load(tmp_path / "f.txt")


def test_points_load_drops_duplicate_and_outside_points(tmp_path, caplog):
    (tmp_path / "p.txt").write_text("4\n1 2\n1 2\n64 0\n0 5\n")
    assert Points.load(tmp_path / "p.txt").positions.tolist() == [[0, 5], [1, 2]]
    assert "skipped 1" in caplog.text


@pytest.mark.slow
def test_kernels_command_lists_exports_and_plots(cli, tmp_path):
    assert {"stock", "dense", "learned"} <= {
        bank["name"] for bank in cli("kernels", "list", "--json").json
    }
    assert cli("kernels", "export", "dense", "-o", "f.txt", "--points", "dense").code == 0
    assert (
        KernelBank.load(tmp_path / "f.txt", zero_mean=False).digest
        == KernelBank.load("dense").digest
    )
    assert len(Points.load(tmp_path / "f.points.txt")) == len(Points.load("dense"))
    assert cli("kernels", "plot", "stock", "f.txt", "-o", "banks.png").code == 0
    assert (tmp_path / "banks.png").read_bytes().startswith(b"\x89PNG")
