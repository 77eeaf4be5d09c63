import shutil

import cv2
import numpy as np
import pytest

from osiriskit import KernelBank, Pipeline, read_image
from osiriskit.io.images.codecs import write_image
from tests.helpers import compute_reference_responses, render_image

IMAGE_NAMES = ["a1", "a2", "a3", "b1", "b2", "b3"]
ALL_STAGE_SETTINGS = """
Process segmentation = yes
Process normalization = yes
Process encoding = yes
Process matching = yes
List of images = pairs.txt
Load original images = images/
Gabor filters = filters-stock.txt
Save matching scores = new/directory/scores.txt
"""


@pytest.fixture
def copy_reference_files(reference, tmp_path):
    """Return a function that copies the reference inputs, and the outputs that match `patterns`."""

    def copy_files(*patterns):
        for pattern in "*.ini", "*.txt", "images/*", *patterns:
            for path in reference.glob(pattern):
                (tmp_path / path.parent.relative_to(reference)).mkdir(exist_ok=True)
                shutil.copy(path, tmp_path / path.relative_to(reference))

    return copy_files


def read_scores(path):
    return [
        (probe, reference, float(score))
        for probe, reference, score in map(str.split, path.read_text().splitlines())
    ]


def assert_same_codes(actual_directory, expected_directory, bank_path, strip_directory):
    kernels = KernelBank.load(bank_path, zero_mean=False).kernels
    for name in IMAGE_NAMES:
        strip = read_image(strip_directory / f"{name}_imno.bmp")
        is_nonzero_response = (
            np.abs(np.vstack([compute_reference_responses(strip, kernel) for kernel in kernels]))
            > 1e-9
        )
        actual, expected = (
            read_image(directory / f"{name}_code.bmp")
            for directory in (actual_directory, expected_directory)
        )
        assert np.array_equal(actual[is_nonzero_response], expected[is_nonzero_response])


def test_osiris_command_segments_compatibly_with_reference(
    cli, copy_reference_files, reference, tmp_path
):
    copy_reference_files()
    assert cli("osiris", "1-segment.ini").code == 0
    for name in IMAGE_NAMES:
        actual, expected = (
            read_image(directory / f"stock/{name}_mask.bmp") > 0
            for directory in (tmp_path, reference)
        )
        assert (actual & expected).sum() / (actual | expected).sum() > 0.75
    assert cli("osiris", "2-encode.ini").code == 0
    for name in IMAGE_NAMES:  # new probes against the old gallery
        probe = tmp_path / f"stock/{name}_code.bmp"
        assert Pipeline().match(probe, reference / f"stock/{name[0]}1_code.bmp").decision == "match"


@pytest.mark.slow
def test_osiris_command_reproduces_reference_strips_and_codes(
    cli, copy_reference_files, reference, tmp_path
):
    copy_reference_files("stock/*_para.txt", "stock/*_mask.bmp")
    assert cli("osiris", "2-encode.ini").code == 0
    for name in (f"stock/{name}_{kind}.bmp" for name in IMAGE_NAMES for kind in ("imno", "mano")):
        assert np.array_equal(read_image(tmp_path / name), read_image(reference / name))
    assert_same_codes(
        tmp_path / "stock",
        reference / "stock",
        reference / "filters-stock.txt",
        reference / "stock",
    )


def test_osiris_command_reproduces_reference_scores(cli, copy_reference_files, reference, tmp_path):
    copy_reference_files("stock/*_code.bmp", "stock/*_mano.bmp")
    assert cli("osiris", "3-match.ini").code == 0
    assert (tmp_path / "stock/scores.txt").read_text() == (
        reference / "stock/scores.txt"
    ).read_text()


def test_osiris_command_keeps_nonzero_kernel_means(cli, copy_reference_files, reference, tmp_path):
    copy_reference_files("stock/*_imno.bmp", "stock/*_mano.bmp")
    assert cli("osiris", "4-uneven-bank.ini").code == 0
    assert_same_codes(
        tmp_path / "uneven",
        reference / "uneven",
        reference / "filters-uneven.txt",
        reference / "stock",
    )
    assert read_scores(tmp_path / "uneven/scores.txt") == read_scores(
        reference / "uneven/scores.txt"
    )


def test_osiris_command_keeps_pairs_aligned_after_a_failed_image(
    cli, copy_reference_files, tmp_path
):
    copy_reference_files()
    write_image(tmp_path / "images/flat.png", np.full((240, 320), 99, np.uint8))
    (tmp_path / "pairs.txt").write_text(
        "My three pairs\nflat.png a1.png a1.png a2.png\nb1.png gone.png\na1.png b1.png"
    )
    (tmp_path / "all.ini").write_text(ALL_STAGE_SETTINGS + "Procss encodng = yes\n")
    result = cli("osiris", "all.ini")
    lines = read_scores(tmp_path / "new/directory/scores.txt")
    assert result.code == 3
    assert result.err.count("Failed") == 2
    assert "Did you mean 'Process encoding'" in result.err
    assert [line[:2] for line in lines[1::2]] == [("a1.png", "a2.png"), ("a1.png", "b1.png")]
    assert lines[0][2] == 1
    assert lines[2][2] == 1
    assert lines[1][2] < 0.3
    assert 0.3 < lines[3][2] < 0.55


def test_osiris_command_refuses_to_overwrite_unmanaged_files(
    cli, copy_reference_files, reference, tmp_path
):
    copy_reference_files("stock/b3_para.txt")
    result = cli("osiris", "1-segment.ini")
    assert result.code == 2
    assert "Load parameters" in result.err
    assert "--force" in result.err
    assert [path.name for path in (tmp_path / "stock").iterdir()] == ["b3_para.txt"]
    assert cli("osiris", "1-segment.ini", "--force").code == 0
    assert cli("osiris", "1-segment.ini").code == 0
    shutil.copy(reference / "stock/a1_para.txt", tmp_path / "stock")
    assert cli("osiris", "1-segment.ini").code == 2


def test_osiris_command_rejects_colliding_output_paths(cli, copy_reference_files, tmp_path):
    copy_reference_files()
    (tmp_path / "images.txt").write_text("b1.png\na1.png\nother/a1.jpg\n")
    result = cli("osiris", "1-segment.ini")
    assert result.code == 2
    assert "other/a1.jpg" in result.err
    assert not (tmp_path / "stock").exists()


def test_osiris_command_accepts_a_directory_and_custom_sizes_and_suffixes(
    cli, copy_reference_files, tmp_path, monkeypatch
):
    copy_reference_files()
    size_settings = (
        "Width of normalized image = 300\nHeight of normalized image = 50\n"
        "Suffix for iris codes = .png\n"
    )
    save_settings = (
        "Save iris codes = c/\nSave segmented images = c/\n"
        "Use the mask provided by osiris = no\nSave masks of iris = c/"
    )
    (tmp_path / "process.ini").write_text(ALL_STAGE_SETTINGS + size_settings + save_settings)
    monkeypatch.chdir(tmp_path / "images")
    assert cli("osiris", tmp_path).code == 0
    assert read_image(tmp_path / "c/a1.png").shape == (6 * 50, 300)
    assert read_image(tmp_path / "c/a1_mask.bmp").all()
    assert (
        read_image(tmp_path / "c/a1_segm.bmp").shape == read_image(tmp_path / "images/a1.png").shape
    )


def test_match_command_accepts_osiris_files(cli, copy_reference_files, tmp_path):
    copy_reference_files()
    assert cli("encode", "images", "-o", "out", "--format", "osiris").code == 0
    expected = cli("match", "images/a1.png", "images/a2.png", "--profile", "osiris", "--json").json[
        "distance"
    ]
    for pair in (
        ("out/a1_code.bmp", "out/a2_code.bmp"),
        ("out/a1_imno.bmp", "out/a2_imno.bmp"),
        ("images/a1.png", "out/a2_code.bmp"),
        ("images/a1.png", "images/a2.png", "--contours", "out", "--profile", "osiris"),
    ):
        assert cli("match", *pair, "--json").json["distance"] == expected
    (tmp_path / "out/a2_mano.bmp").unlink()
    result = cli("match", "out/a1_code.bmp", "out/a2_code.bmp")
    assert result.code == 2
    assert "a2_mano.bmp" in result.err


@pytest.mark.parametrize("row_count", [200, 300])
def test_osiris_command_treats_pixels_outside_a_mask_as_occluded(
    cli, copy_reference_files, tmp_path, row_count
):
    copy_reference_files("stock/*_para.txt", "stock/*_mask.bmp")
    mask = read_image(tmp_path / "stock/a1_mask.bmp")
    write_image(tmp_path / "stock/a1_mask.bmp", mask * (np.arange(len(mask)) < row_count)[:, None])
    assert cli("osiris", "2-encode.ini").code == 0
    expected = read_image(tmp_path / "stock/a1_mano.bmp")
    write_image(tmp_path / "stock/a1_mask.bmp", np.pad(mask, ((0, 99), (0, 3)))[:row_count])
    assert cli("osiris", "2-encode.ini").code == 0
    assert np.array_equal(read_image(tmp_path / "stock/a1_mano.bmp"), expected)


def test_match_command_finds_a_code_mask_in_a_sibling_directory(cli, reference, tmp_path):
    def copy_to_directory(name, directory):
        (tmp_path / directory).mkdir()
        shutil.copy(reference / "stock" / name, tmp_path / directory)

    copy_to_directory("a1_code.bmp", "IrisCodes")
    copy_to_directory("a1_mano.bmp", "NormalizedMasks")
    arguments = "match", reference / "images/a2.png", "IrisCodes/a1_code.bmp"
    assert cli(*arguments).code == 0
    copy_to_directory("a1_mano.bmp", "OlderMasks")
    assert cli(*arguments).code == 2
    assert "OlderMasks" in cli(*arguments).err


def test_osiris_command_pads_even_width_kernels_as_the_reference(
    cli, copy_reference_files, reference, tmp_path
):
    copy_reference_files("stock/*_imno.bmp", "stock/*_mano.bmp")
    text = (tmp_path / "4-uneven-bank.ini").read_text()
    (tmp_path / "even.ini").write_text(text.replace("uneven", "even"))
    assert cli("osiris", "even.ini").code == 0
    expected = read_image(reference / "even/a1_code.bmp")
    assert np.array_equal(read_image(tmp_path / "even/a1_code.bmp")[:, 0], expected[:, 0])
    pipeline = Pipeline("osiris", kernels=reference / "filters-even.txt")
    code, rows = pipeline.encode("stock/a1_imno.bmp").code, pipeline.profile.scheme.points.rows
    assert np.array_equal(code[..., 0], expected.reshape(4, 64, 512)[:, rows, 0] > 0)


def test_osiris_command_empties_the_mask_of_a_severely_blurred_iris(cli, tmp_path):
    for name, sigma in ("sharp", 0.5), ("blurred", 10):
        write_image(
            tmp_path / f"images/{name}.png", cv2.GaussianBlur(render_image(), (0, 0), sigma)
        )
    (tmp_path / "list.txt").write_text("sharp.png blurred.png\n")
    (tmp_path / "process.ini").write_text(
        "Process segmentation = yes\nList of images = list.txt\n"
        "Load original images = images/\nSave masks of iris = masks/\n"
    )
    result = cli("osiris", "process.ini", "--json")
    assert result.code == 3
    assert [failure["path"] for failure in result.json["failures"]] == ["blurred.png"]
    masks = (read_image(tmp_path / f"masks/{name}_mask.bmp") for name in ("sharp", "blurred"))
    assert [mask.any() for mask in masks] == [True, False]
