import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from osiriskit import IrisError, Pipeline, read_image
from osiriskit.errors import NoEyeError
from tests.helpers import render_image

PIXELS = render_image()
PIL_IMAGE = Image.fromarray(PIXELS)


def make_16_bit_image(bit_depth):
    return Image.fromarray(PIXELS.astype(np.uint16) << (bit_depth - 8))


def make_palette_image():
    pil_image = Image.fromarray(255 - PIXELS).convert("P")
    pil_image.putpalette([255 - index for index in range(256) for _ in "rgb"])
    return pil_image


LOSSLESS_IMAGES = {
    **{f"gray.{suffix}": PIL_IMAGE for suffix in ("png", "bmp", "tif", "pgm", "jp2", "webp")},
    **{f"{mode}.png": PIL_IMAGE.convert(mode) for mode in ("RGB", "RGBA", "LA")},
    **{
        f"{bit_depth}.{suffix}": make_16_bit_image(bit_depth)
        for bit_depth in (10, 12, 16)
        for suffix in ("png", "tif")
    },
    "16.pgm": make_16_bit_image(16),
    "palette.png": make_palette_image(),
    "Œil gauche 目.BMP": make_palette_image(),
}


@pytest.mark.parametrize("name", LOSSLESS_IMAGES)
def test_read_image_decodes_lossless_formats_exactly(tmp_path, name):
    LOSSLESS_IMAGES[name].save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), PIXELS)
    assert np.array_equal(read_image(tmp_path / name, luminance=True), PIXELS)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_pipeline_matches_lossy_file(tmp_path, name):
    PIL_IMAGE.convert("RGB").save(tmp_path / name, quality=80)
    assert Pipeline().match(tmp_path / name, PIXELS).distance < 0.2


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "rotation_count"), [(3, 2), (6, 1), (8, 3)])
def test_read_image_applies_exif_rotation(tmp_path, suffix, orientation, rotation_count):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(PIXELS, rotation_count)).convert("RGB").save(
        tmp_path / f"a.{suffix}", exif=exif
    )
    for luminance in False, True:
        assert np.array_equal(read_image(tmp_path / f"a.{suffix}", luminance=luminance), PIXELS)


@pytest.mark.parametrize(
    "array",
    [
        PIXELS[..., None],
        np.dstack([PIXELS] * 3),
        PIXELS / 255,
        np.asfortranarray(PIXELS),
        np.repeat(PIXELS, 2, 1)[:, ::2],
        PIXELS.astype(int),
    ],
)
def test_encode_ignores_array_layout_and_dtype(array):
    assert np.array_equal(Pipeline().encode(array).planes, Pipeline().encode(PIXELS).planes)


@pytest.mark.parametrize(
    "array",
    [PIXELS[0], PIXELS * 1.0, np.stack([PIXELS] * 3), PIXELS > 9, PIXELS * np.nan, PIXELS[:0]],
)
def test_encode_rejects_unsupported_array(array):
    with pytest.raises(IrisError, match="HxW"):
        Pipeline().encode(array)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "pgm", "webp", "jp2"])
def test_read_image_rejects_truncated_file(tmp_path, suffix):
    PIL_IMAGE.save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(IrisError, match=f"a.{suffix}: .*(truncated|not an image)"):
        read_image(path)


@pytest.mark.parametrize("side_pixels", [9_000, 60_000])
def test_read_image_rejects_oversized_header_dimensions(tmp_path, side_pixels):
    PIL_IMAGE.save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side_pixels, side_pixels) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(IrisError, match="64 megapixels"):
        read_image(path)


@pytest.mark.parametrize("luminance", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.slow
def test_read_image_infers_bit_depth_of_color_file(tmp_path, bit_depth, suffix, luminance):
    cv2.imwrite(
        str(path := tmp_path / f"a.{suffix}"),
        np.dstack([np.asarray(make_16_bit_image(bit_depth))] * 3),
    )
    assert np.array_equal(read_image(path, luminance=luminance), PIXELS)


@pytest.mark.parametrize("hot_index", [np.s_[7, 9], np.s_[:, 9]], ids=["pixel", "column"])
def test_read_image_ignores_hot_pixels_for_bit_depth(tmp_path, hot_index):
    pixels, expected = np.array(make_16_bit_image(10)), PIXELS.copy()
    pixels[hot_index], expected[hot_index] = 65535, 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), expected)


@pytest.mark.parametrize(
    ("white_level", "bit_depth"), [(65535, 16), (65535, 10), (1023, 10), (255, 8)]
)
def test_read_image_inverts_white_is_zero_tiff(tmp_path, white_level, bit_depth):
    pixels = (white_level - np.asarray(make_16_bit_image(bit_depth))).astype(
        np.uint16 if white_level > 255 else np.uint8
    )
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="miniswhite")
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)


def test_read_image_rejects_multipage_tiff(tmp_path):
    PIL_IMAGE.save(tmp_path / "a.tif", save_all=True, append_images=[PIL_IMAGE] * 2)
    with pytest.raises(IrisError, match=r"a\.tif: the file has 3 pages"):
        read_image(tmp_path / "a.tif")


def test_read_image_ignores_tiff_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "b.tif") as file:
        file.write(PIXELS)
        file.write(PIXELS[::8, ::8], subfiletype=1)
    assert np.array_equal(read_image(tmp_path / "b.tif"), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("metadata_type", ["exif", "xmp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_every_orientation(tmp_path, suffix, metadata_type, orientation):
    exif, png_info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], xmp = orientation, f'<x tiff:Orientation="{orientation}"/>'
    png_info.add_itxt("XML:com.adobe.xmp", xmp)
    options = (
        {"pnginfo": png_info, "tiffinfo": {700: xmp.encode()}}
        if metadata_type == "xmp"
        else {"exif": exif}
    )
    PIL_IMAGE.convert("RGB").save(tmp_path / f"a.{suffix}", **options)
    (tagged_image := PIL_IMAGE.copy()).getexif()[0x0112] = orientation
    for luminance in False, True:
        pixels = read_image(tmp_path / f"a.{suffix}", luminance=luminance)
        assert np.array_equal(pixels, ImageOps.exif_transpose(tagged_image))


@pytest.mark.parametrize("shape", [(280, 60_000), (60_000, 280)])
@pytest.mark.slow
def test_encode_bounds_memory_for_extreme_aspect_ratio(shape):
    tracemalloc.start()
    with pytest.raises(NoEyeError):
        Pipeline().encode(np.full(shape, 99, np.uint8))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 * 2**20
