import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.datasets import Dataset, PairList
from osiriskit.errors import InvalidInputError
from osiriskit.evaluation.runs.score_files import read_scores
from osiriskit.io.text.number_stream import NumberStream
from osiriskit.io.text.tables import Table, format_csv_table
from osiriskit.osiris.config import read_name_list


def count_samples(path):
    return len(Dataset.load(path))


def count_pairs(path):
    return len(PairList.read(path).pairs)


def count_scores(path):
    return len(read_scores(path, named=True, similarity=False).scores)


TABLES = {
    count_samples: ("path,subject,eye,note", "a{0}.png,{0},L,{1}"),
    count_pairs: ("probe,reference,note", "a{0}.png,b{0}.png,{1}"),
    count_scores: ("probe,reference,distance,note", "a{0}.png,b{0}.png,0.{0},{1}"),
}


@pytest.fixture(params=TABLES, ids=lambda count_rows: count_rows.__name__)
def row_counter(request, tmp_path):
    def count_rows(notes, delimiter=","):
        header, row = (text.replace(",", delimiter) for text in TABLES[request.param])
        lines = [header, *(row.format(index, note) for index, note in enumerate(notes))]
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        return request.param(tmp_path / "table.csv")

    return count_rows


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize(
    "notes",
    [
        ["ok", '"dry', "ok", "ok"],
        ["ok", '"dry', "ok", '"wet'],
        ["ok", '"dry', "ok", '5"'],
        ["ok", '"', '"', "ok"],
        ["ok", '"dry'],
    ],
)
def test_table_rejects_stray_quotes(row_counter, notes, delimiter):
    with pytest.raises(InvalidInputError, match=r"table\.csv: line 3: a quote"):
        row_counter(notes, delimiter)


@pytest.mark.parametrize("note", ['"dry,\nred"', '"a ""b"""', '5" lens', '"a,b" ', '""'])
def test_table_accepts_valid_quotes(row_counter, note):
    assert row_counter(["ok", note, "ok", note]) == 4


def test_dataset_load_rejects_unquoted_delimiter(tmp_path):
    (tmp_path / "m.csv").write_text("path,subject\na.png,Lee, Ann\nb.png,Lee, Bo\n")
    with pytest.raises(InvalidInputError, match="line 2: the row has 3 cells"):
        Dataset.load(tmp_path / "m.csv")


@given(st.lists(st.lists(st.text("ab \"'=,;|\té", max_size=6), min_size=3, max_size=3)))
def test_table_reads_output_of_format_csv_table(rows):
    rows = [[f"{cell.strip()}x" for cell in row] for row in rows]
    assert list(Table(format_csv_table("abc", rows)))[1:] == rows


@given(st.lists(st.text('a"', max_size=3), min_size=1, max_size=6))
def test_table_never_drops_a_row(notes):
    text = "".join(f"a.png,{index},{note}\n" for index, note in enumerate(notes))
    try:
        rows = list(Table(text))
    except InvalidInputError:
        assert '"' in text
    else:
        assert rows == list(csv.reader(io.StringIO(text)))
        assert len(rows) == len(notes)


@pytest.mark.parametrize(
    "text",
    [
        "2\n0.5 -1.5\n",
        "2\r\n0,5 -1,5\r\n",
        "Bank of spring, 2026\n2;\n0,5;-1,5\n",
        '2,\n"0,5","-1,5"\n',
        '# a 5" sensor\n2 # values\n0.5,\t\N{MINUS SIGN}1.5\n',
    ],
)
def test_number_stream_reads_any_delimiter(tmp_path, text):
    (tmp_path / "bank.txt").write_text(text)
    assert NumberStream(tmp_path / "bank.txt").read_values(3, "values").tolist() == [2, 0.5, -1.5]


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("a.png b.png\tc.png\nd.png\n", ["a.png", "b.png", "c.png", "d.png"]),
        ("a,1.png b,2.png\n", ["a,1.png", "b,2.png"]),
        ('My pairs, 2026\n"a.png";"b.png";1\n;;\n', ["a.png", "b.png"]),
        ("a.png,\nb.png,\n", ["a.png", "b.png"]),
        ("a b\nc\n", ["a", "b", "c"]),
    ],
)
def test_read_name_list_returns_names_in_order(tmp_path, text, expected_names):
    (tmp_path / "list.txt").write_text(text)
    assert read_name_list(tmp_path / "list.txt") == expected_names


def test_format_csv_table_quotes_every_spreadsheet_delimiter():
    row = ["a;=1", "b\tc", 'd"', "e\r", "=1+1", None, -1.5]
    assert format_csv_table(["x"], [row]) == 'x\n"a;=1","b\tc","d""","e\r",\'=1+1,,-1.5\n'
