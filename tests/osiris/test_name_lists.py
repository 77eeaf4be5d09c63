"""The list of images of a process.ini job."""

import pytest

from osiriskit.osiris.config import read_name_list


@pytest.mark.parametrize(
    "line", ["a.png b.png", "a.png;b.png;", "a.png , b.png", '"a.png","b.png"']
)
def test_read_name_list_accepts_spreadsheet_separators(tmp_path, line):
    (tmp_path / "list.txt").write_text(f"{line}\r\n{line}\r\n")
    assert read_name_list(str(tmp_path / "list.txt")) == ["a.png", "b.png"] * 2


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a.png b.png 1\nc.png d.png 0.25\n", "a.png b.png c.png d.png"),
        ("probe;reference;same\na.png;b.png;yes\n\nc.png;d.png;no\n", "a.png b.png c.png d.png"),
        ("a.png,1,L\nb.png,2,R\n", "a.png b.png"),
        ("a.png b.png c.png\nd.png\n", "a.png b.png c.png d.png"),
        ("a.png b\nc d.png\n", "a.png b c d.png"),
        ("a b c\nd e f\n", "a b c d e f"),
    ],
)
def test_read_name_list_skips_label_columns(tmp_path, text, names):
    (tmp_path / "list.txt").write_text(text)
    assert read_name_list(str(tmp_path / "list.txt")) == names.split()
