import io

import numpy as np
import pytest
from PIL import Image

from osiriskit import Eye, Pipeline, Strip, Template, Workers
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.io.images.codecs import encode_image
from osiriskit.sources.loading import load_source, snapshot_source
from tests.helpers import make_random_template, render_image

PIXELS = np.random.default_rng(0).integers(1, 256, (64, 512), np.uint8)


@pytest.mark.parametrize(
    "wrap_buffer",
    [
        np.asarray,
        Image.fromarray,
        lambda array: Eye(array, "L"),
        lambda array: np.broadcast_to(array, array.shape),
    ],
)
def test_snapshot_source_copies_image(wrap_buffer):
    buffer = PIXELS.copy()
    snapshot = snapshot_source(wrap_buffer(buffer))
    buffer[:] = 0
    assert np.array_equal(load_source(snapshot).to_gray(luminance=False), PIXELS)


@pytest.mark.parametrize("wrap_buffer", [lambda buffer: buffer, memoryview])
def test_snapshot_source_copies_bytes(wrap_buffer):
    buffer = bytearray(b"first")
    snapshot = snapshot_source(wrap_buffer(buffer))
    buffer[:] = b"other"
    assert snapshot == b"first"


def test_snapshot_source_copies_strip():
    strip = Strip(PIXELS.copy(), PIXELS > 0)
    snapshot = snapshot_source(strip)
    strip.image[:], strip.mask[:] = 0, False
    assert np.array_equal(snapshot.image, PIXELS)
    assert snapshot.mask.all()


def test_snapshot_source_copies_template():
    template = make_random_template(np.random.default_rng(0))
    planes = template.planes.copy()
    snapshot = snapshot_source(Template(template.scheme, planes))
    planes[:] = 0
    assert np.array_equal(snapshot.planes, template.planes)


def test_snapshot_source_defers_decoding_error():
    snapshot = snapshot_source(Image.open(io.BytesIO(encode_image(PIXELS, ".png")[:2000])))
    with pytest.raises(InvalidInputError, match="truncated"):
        load_source(snapshot)


def test_encode_all_accepts_reused_buffer():
    images, pipeline = [render_image(identity) for identity in (1, 2, 3)], Pipeline()

    def read_camera():
        buffer = np.empty_like(images[0])
        for image in images:
            buffer[:] = image
            yield buffer

    with Workers(2) as workers:
        actual = [template.to_bytes() for template in pipeline.encode_all(read_camera(), workers)]
    assert actual == [pipeline.encode(image).to_bytes() for image in images]


def test_load_source_applies_template_size_limit(tmp_path):
    data = make_random_template(np.random.default_rng(0)).to_bytes() + bytes(
        limits.MAX_TEMPLATE_BYTES
    )
    (tmp_path / "large.bin").write_bytes(data)
    for source in data, tmp_path / "large.bin":
        with pytest.raises(InvalidInputError, match="limit of 32 MB"):
            load_source(source)


def test_encode_all_rejects_single_path():
    with pytest.raises(InvalidInputError, match="must be an iterable of sources"):
        Pipeline().encode_all("eye.png", Workers(1))
