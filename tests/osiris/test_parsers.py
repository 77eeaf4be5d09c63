"""Each parser of OSIRIS's text files returns a result or raises `IrisError`."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from osiriskit import KernelBank, Points
from osiriskit.errors import InvalidInputError, IrisError, call_catching_errors
from osiriskit.io.osiris_files import read_contours
from osiriskit.osiris.config import JobConfig, read_config, read_name_list

CONFIG_TEXT = b"""Process encoding = yes
List of images = a.txt
Load normalized images = strips/
Load iris codes = old/
Save iris codes = new/
Width of normalized image = 512
"""
PARSERS = {
    "config": (read_config, JobConfig, CONFIG_TEXT),
    "list": (read_name_list, list, b"a.png b.png\nc.png d.png\n"),
    "filters": (KernelBank.load, KernelBank, b"2\n1 2\n1 -1\n2 1\n0.5\n-0.5\n"),
    "points": (Points.load, Points, b"3\n6 7\n6 23\n12 7\n"),
    "contours": (read_contours, tuple, b"3\n3\n" + b"9 5 0 4 1 2 4 9 4\n" * 2),
}
TOKENS = [b"\0", b"\xff", b'"', b",", b";", b"\n", b"=", b"#", b"-", b"nan", b"1e999", b"9" * 400]
EDITS = st.tuples(
    st.integers(0, 200), st.integers(0, 4), st.sampled_from(TOKENS) | st.binary(max_size=4)
)


@pytest.mark.parametrize("kind", PARSERS)
@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(edits=st.lists(EDITS, max_size=4))
def test_osiris_file_parser_returns_a_result_or_raises_iris_error(tmp_path, kind, edits):
    parse, result_type, data = PARSERS[kind]
    for offset, length, replacement in edits:
        offset %= len(data) + 1
        data = data[:offset] + replacement + data[offset + length :]
    (tmp_path / "input.txt").write_bytes(data)
    assert isinstance(call_catching_errors(parse, tmp_path / "input.txt"), result_type | IrisError)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (KernelBank, [None]),
        (KernelBank, ["stock"]),
        (KernelBank, [[[[1, 2], [3]]]]),
        (Points, [None]),
        (Points, [[[1, 2], [3]]]),
        (Points, [[[1, float("inf")]]]),
        (Points, [[[1, 2]], 64]),
        (Points.load, ["stock", (64,)]),
        (Points.from_dict, [{"shape": [64, 512], "gaps": [float("inf")]}]),
        (Points.grid, [8, 32]),
    ],
)
def test_kernel_bank_and_points_reject_an_invalid_argument(function, arguments):
    with pytest.raises(InvalidInputError):
        function(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"a = 1\n" * 201, "keys are unknown"), (b"Save iris codes = \0/", "not UTF-8")],
    ids=["unknown-keys", "null-character"],
)
def test_read_config_rejects_a_file_that_is_not_a_configuration(tmp_path, text, message):
    (tmp_path / "process.ini").write_bytes(CONFIG_TEXT + text)
    with pytest.raises(InvalidInputError, match=message):
        read_config(tmp_path)
