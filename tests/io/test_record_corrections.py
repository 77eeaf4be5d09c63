import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from osiriskit import Pipeline, compare
from osiriskit.errors import InvalidInputError
from osiriskit.io.images.codecs import decode_image, encode_image
from tests.helpers import render_image
from tests.io.iso import make_record_2005, make_record_2011

INTERLACED_FRAME, INTERLACED_FIELD = 0x20, 0x30
RAMP = np.add.outer(np.arange(40) * 3, np.arange(50)).astype(np.uint8)


@pytest.mark.parametrize("make_record", [make_record_2005, make_record_2011])
@pytest.mark.parametrize("degrees", [-60, 45])
def test_compare_matches_record_with_roll_angle(make_record, degrees):
    rotated_image = np.asarray(Image.fromarray(render_image(seed=1)).rotate(degrees, Image.BICUBIC))
    assert (
        compare(
            make_record(("L", rotated_image), roll_degrees=degrees), render_image(seed=2)
        ).decision
        == "match"
    )


def test_decode_image_treats_roll_angle_as_counter_clockwise():
    assert np.array_equal(
        decode_image(make_record_2011(("L", np.rot90(RAMP)), roll_degrees=90)), RAMP
    )


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_decode_image_interpolates_field_to_frame(repeat_count):
    field = RAMP[::2].repeat(repeat_count, axis=0)
    frame = decode_image(make_record_2005(("L", field), properties=INTERLACED_FIELD))
    assert np.abs(np.diff(frame[4:-4].astype(int), axis=0) - 3).max() <= 1
    assert frame.shape == RAMP.shape


def test_decode_image_deinterlaces_frame_with_combing():
    interlaced_image = RAMP.copy()
    interlaced_image[1::2] += 60
    frame = decode_image(make_record_2005(("L", interlaced_image), properties=INTERLACED_FRAME))
    assert np.abs(frame - RAMP.astype(int)).max() <= 3


def test_decode_image_preserves_frame_without_combing():
    assert np.array_equal(
        decode_image(make_record_2005(("L", RAMP), properties=INTERLACED_FRAME)), RAMP
    )


def test_encode_limits_total_pixel_count_of_record():
    large_png = encode_image(np.zeros((2000, 2000), np.uint8), ".png")
    small_image = np.zeros((1, 1), np.uint8)
    small_png = encode_image(small_image, ".png")
    record = make_record_2011(*[("L", small_image)] * 81).replace(
        len(small_png).to_bytes(4) + small_png, len(large_png).to_bytes(4) + large_png
    )
    with pytest.raises(InvalidInputError, match="total 324 megapixels"):
        Pipeline().encode(record)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 255), st.floats(-180, 180))
def test_decode_image_accepts_any_properties_and_roll_angle(height, width, properties, degrees):
    pixels = np.full((height, width), 77, np.uint8)
    record = make_record_2005(("L", pixels), properties=properties, roll_degrees=degrees)
    assert (decode_image(record) == 77).all()


def test_decode_image_limits_pixel_count_after_rotation():
    record = make_record_2011(("L", np.zeros((1, 60_000), np.uint8)), suffix="raw", roll_degrees=45)
    with pytest.raises(InvalidInputError, match="limit of 64 megapixels"):
        decode_image(record)
