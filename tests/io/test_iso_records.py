from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Eye, Gallery, IrisError, Pipeline, Template, check, compare, read_image
from osiriskit.datasets import Dataset
from osiriskit.errors import NoEyeError, TwoEyesError, call_catching_errors
from osiriskit.io.images.codecs import decode_image, write_image
from osiriskit.io.records.iso_19794 import parse_record
from tests import helpers
from tests.helpers import read_csv_rows
from tests.io.iso import make_record_2005, make_record_2011

render_eye = cache(helpers.render_image)
parametrize_editions = pytest.mark.parametrize("make_record", [make_record_2005, make_record_2011])
SMALL_IMAGE = np.random.default_rng(0).integers(0, 256, (34, 40), np.uint8)
BLANK_IMAGE = np.full((280, 320), 128, np.uint8)


@pytest.mark.parametrize(
    ("data", "max_mean_error"),
    [
        (make_record_2011(("L", SMALL_IMAGE)), 0),
        (make_record_2011(("L", SMALL_IMAGE, 80, 255), suffix="raw"), 0),
        (make_record_2011(("L", SMALL_IMAGE.astype(np.uint16) << 4), suffix="raw"), 0),
        (make_record_2011(("L", SMALL_IMAGE[:, ::-1]), properties=0b0110), 0),
        (make_record_2011(("L", SMALL_IMAGE[::-1]), properties=0b1001), 0),
        (make_record_2011(("L", SMALL_IMAGE)) + bytes(7), 0),
        (make_record_2005(("R", SMALL_IMAGE)), 0),
        (make_record_2005(("R", np.dstack([SMALL_IMAGE, SMALL_IMAGE * 0, SMALL_IMAGE * 0]))), 0),
        (make_record_2005(("R", SMALL_IMAGE[::-1, ::-1]), properties=0b011010), 0),
        (make_record_2005(("R", SMALL_IMAGE), suffix=".jpg"), 4),
    ],
    ids=range(10),
)
def test_read_image_returns_oriented_record_pixels(data, max_mean_error, tmp_path):
    (tmp_path / "eye.iso").write_bytes(data)
    assert (
        np.abs(read_image(tmp_path / "eye.iso") - SMALL_IMAGE.astype(int)).mean() <= max_mean_error
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (make_record_2011(("L", SMALL_IMAGE))[:-1], "truncated"),
        (make_record_2011(), "contains no image"),
        (make_record_2011(("L", SMALL_IMAGE)).replace(b"020", b"030", 1), "version '030'"),
        (make_record_2005(("L", SMALL_IMAGE), polar=1), "polar image"),
        (make_record_2005(("L", SMALL_IMAGE), ("R", SMALL_IMAGE)), "2 images"),
        (make_record_2005(("L", *[SMALL_IMAGE[:1, :1]] * 1001)), "limit of 1000 images"),
        (
            make_record_2005(("L", SMALL_IMAGE)).replace(b"\0\x28\0\x22", b"\0\x28\0\x11", 1),
            "not 40x17",
        ),
        (
            make_record_2005(("L", SMALL_IMAGE)).replace(b"\0\x28\0\x22", b"\xff" * 4, 1),
            "megapixels",
        ),
        (
            make_record_2005(("L", SMALL_IMAGE), ("R", SMALL_IMAGE)).replace(
                b"\2\0\x2d", b"\1\0\x2d", 1
            ),
            "its images end at",
        ),
    ],
    ids=range(9),
)
def test_decode_image_reports_cause_of_invalid_record(data, message):
    with pytest.raises(IrisError, match=message):
        decode_image(data)


VALID_RECORDS = [
    make_record_2011(("L", SMALL_IMAGE, 50), ("R", SMALL_IMAGE)),
    make_record_2011(("", SMALL_IMAGE), suffix="raw"),
    make_record_2011(("R", SMALL_IMAGE), suffix=".jp2"),
    make_record_2005(("L", SMALL_IMAGE, SMALL_IMAGE), ("R", SMALL_IMAGE)),
    make_record_2005(("L", SMALL_IMAGE), suffix=".jpg"),
]


@given(
    st.sampled_from(VALID_RECORDS),
    st.lists(st.tuples(st.integers(4, 130), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(4, 3000),
)
def test_parse_record_returns_images_or_error_for_corrupt_data(data, changes, length):
    data = bytearray(data)
    for offset, value in changes:
        data[offset] = value
    result = call_catching_errors(
        lambda: [decode_image(image) for image in parse_record(bytes(data[:length]))]
    )
    assert isinstance(result, IrisError) or {(i.ndim, i.dtype.name) for i in result} == {
        (2, "uint8")
    }


@parametrize_editions
def test_pipeline_preserves_side_labels_of_two_eye_record(make_record):
    record_data, pipeline = make_record(("R", render_eye(1)), ("L", render_eye(2))), Pipeline()
    templates = pipeline.encode_eyes(record_data)
    assert list(templates) == ["L", "R"]
    assert templates["L"].to_bytes() == pipeline.encode(render_eye(2)).to_bytes()
    assert templates["R"].to_bytes() == pipeline.encode(Eye(record_data, "right")).to_bytes()
    assert pipeline.match(templates["R"], record_data).decision == "match"
    swapped_match = pipeline.match(
        record_data, make_record(("L", render_eye(1)), ("R", render_eye(2)))
    )
    assert swapped_match.decision == "undecided"
    assert swapped_match.reason_code == "sides_swapped"
    with pytest.raises(TwoEyesError):
        pipeline.encode(record_data)


@parametrize_editions
def test_pipeline_preserves_side_label_of_single_eye_record(make_record):
    record_data = make_record(("R", render_eye(1)))
    assert list(Pipeline().encode_eyes(record_data)) == ["R"]
    assert compare(record_data, render_eye(1, seed=2)).decision == "match"
    with pytest.raises(NoEyeError, match="holds a right eye, and no left eye"):
        Pipeline().encode(Eye(record_data, "left"))


def test_compare_allows_match_but_no_rejection_if_one_eye_fails():
    record_data = make_record_2011(("R", render_eye(1)), ("L", BLANK_IMAGE))
    assert compare(record_data, render_eye(1, seed=2)).decision == "match"
    assert compare(record_data, render_eye(2)).decision == "not compared"


def test_encode_selects_highest_quality_usable_record_image():
    data = make_record_2011(
        ("L", render_eye(1), 20), ("L", BLANK_IMAGE, 90), ("L", render_eye(1, seed=2), 70)
    )
    assert Pipeline().encode(data).to_bytes() == Pipeline().encode(render_eye(1, seed=2)).to_bytes()


def test_commands_detect_records_by_content_and_process_every_eye(cli):
    Path("in").mkdir()
    Path("in/both.raw").write_bytes(make_record_2005(("R", render_eye(1)), ("L", render_eye(2))))
    Path("in/bare.iso").write_bytes(make_record_2011(("", render_eye(1)), ("", render_eye(2))))
    Path("in/finger.iso").write_bytes(b"FIR\0" + bytes(99))
    assert cli("encode", "in", "-o", "out", "-j", 1).code == 0
    template_bytes = {
        path.stem: Template.load(path).to_bytes() for path in Path("out").glob("*.iris")
    }
    assert set(template_bytes) == {"both_L", "both_R", "bare_1", "bare_2"}
    assert template_bytes["both_R"] == template_bytes["bare_1"]
    assert template_bytes["both_L"] == template_bytes["bare_2"]
    assert template_bytes["bare_1"] != template_bytes["bare_2"]
    assert [(result.frame, result.eye) for result in check("in")] == [
        (1, ""),
        (2, ""),
        (1, "R"),
        (2, "L"),
    ]
    assert "does not label the side" in cli("match", "in/bare.iso", "out/bare_2.iris").err
    assert cli("inspect", "in/both.raw").code == 3
    assert cli("inspect", "in/both.raw", "--eye", "left").code == 0


@pytest.mark.slow
def test_commands_accept_records_in_datasets_pair_lists_and_galleries(cli):
    for name, seed in ("a", 1), ("b", 2):
        Path(f"{name}.iso").write_bytes(
            make_record_2011(("R", render_eye(1, seed=seed)), ("L", render_eye(2, seed=seed)))
        )
        Path(f"{name}3.iso").write_bytes(make_record_2005(("L", render_eye(3, seed=seed))))
    write_image("probe.png", render_eye(2, seed=3))
    Path("set.csv").write_text(
        "path,subject,eye\na.iso,1,\nb.iso,1,L\nb.iso,1,R\na3.iso,2,\nb3.iso,2,\n"
    )
    assert [sample.eye for sample in Dataset.load("set.csv").samples] == list("LRLRLL")
    assert cli("evaluate", "set.csv", "-o", "report", "-j", 1).code == 0
    assert cli("encode", "set.csv", "-o", "out", "-j", 1).code == 0
    assert sorted(row["eye"] for row in read_csv_rows("out/templates.csv")) == list("LLLLRR")

    Path("pairs.txt").write_text("a probe\na3.iso b3.iso\na a3.iso\n")
    assert cli("match", "--pairs", "pairs.txt", "-o", "scores.csv", "-j", 1).code == 0
    assert [row["decision"] for row in read_csv_rows("scores.csv")] == [
        "match",
        "match",
        "no match",
    ]

    assert cli("gallery", "enroll", "g.db", "a.iso", "--subject", "one").code == 0
    assert cli("gallery", "enroll", "g.db", "a3.iso", "--subject", "two").code == 0
    with Gallery("g.db") as gallery:
        assert gallery.verify("b3.iso", "two").eye == "L"
        assert gallery.verify(Eye("b.iso", "R"), "one").eye == "R"
