import contextlib
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import IrisError, KernelBank, Pipeline, Points, Template
from osiriskit.datasets import Dataset, PairList, naming_conventions
from osiriskit.datasets.columns import compute_selection_mask, get_column_values
from osiriskit.evaluation import evaluate, evaluate_scores
from osiriskit.io.osiris_files import read_contours
from osiriskit.io.text.tables import format_csv_cell, unescape_cell
from osiriskit.osiris.config import read_config
from osiriskit.profile import Profile
from tests.helpers import make_random_template

FILE_VARIANTS = {
    "unchanged": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,\n\n"),
    "title": lambda text: "Eyes of spring, 2026\n" + text,
    "backslashes": lambda text: text.replace("/", "\\"),
    "upper-case header": lambda text: (
        text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2]
    ),
}


@pytest.fixture(params=FILE_VARIANTS)
def variant_writer(request, tmp_path):
    def write_file(text, name="file.csv"):
        (tmp_path / name).write_bytes(FILE_VARIANTS[request.param](text).encode())
        return tmp_path / name

    return write_file


def test_dataset_load_reads_manifest_variants(variant_writer, tmp_path):
    samples = Dataset.load(
        variant_writer("path,subject,eye\nx/a.png,007,left\nx/b c.png,7,R\n")
    ).samples
    assert [(s.path, s.subject, s.eye) for s in samples] == [
        (tmp_path / "x/a.png", "007", "L"),
        (tmp_path / "x/b c.png", "7", "R"),
    ]


def test_pair_list_read_accepts_variants(variant_writer, tmp_path):
    pair_list = PairList.read(variant_writer("probe,reference\nx/a.png,b.png\nb.png,c.iris\n"))
    assert pair_list.paths == [tmp_path / name for name in ("x/a.png", "b.png", "c.iris")]
    assert pair_list.pairs.tolist() == [[0, 1], [1, 2]]


def test_get_column_values_ignores_letter_case(variant_writer):
    dataset = Dataset.load(
        variant_writer("Session,path,subject\nEnrol,a.png,1\nenrol,b.png,1\n,c.png,2\n")
    )
    assert get_column_values(dataset, "session") == ["Enrol", "Enrol", ""]
    assert compute_selection_mask(dataset, {"SESSION": ["ENROL"]}).tolist() == [True, True, False]


def test_evaluate_reads_score_file_with_decisions(variant_writer):
    rows = "x/a,x/b,0.1,match,\nx/b,x/a,0.2,undecided,blur\n"
    rows += "x/a,c,0.4,no match,\nx/b,c,,not compared,\n"
    path = variant_writer("probe,reference,distance,decision,reason\n" + rows)
    samples = [("x/a.png", "1", ""), ("x/b.png", "1", ""), ("c.png", "2", "")]
    for threshold in None, 0.3:
        metrics = evaluate(samples, scores=path, threshold=threshold).metrics()
        assert metrics["fnmr_at_threshold"] == 0.5
        assert metrics["failed_pairs"] == 1


def test_evaluate_scores_reads_variants(variant_writer):
    genuine = variant_writer("probe,reference,distance\na,b,0.1\na,c,0.45\n", "genuine.csv")
    impostor = variant_writer("probe,reference,distance\na,d,0.4\na,e,0.5\n", "impostor.csv")
    assert evaluate_scores(genuine, impostor).auc == 0.75


@pytest.mark.parametrize("delimiter", ",;")
def test_evaluate_scores_accepts_trailing_delimiter(tmp_path, delimiter):
    for name, scores in ("g.csv", "score 0.1 0.45"), ("i.csv", "0.4 0.5"):
        (tmp_path / name).write_text("".join(f"{cell}{delimiter}\n" for cell in scores.split()))
    assert evaluate_scores(tmp_path / "g.csv", tmp_path / "i.csv").auc == 0.75


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [('{"format": 2,\n}', "JSON: .* line [12]"), ("{}", "'format' is missing")],
)
def test_profile_from_json_reports_cause(text, expected_message):
    with pytest.raises(IrisError, match=expected_message):
        Profile.from_json(text)


@pytest.mark.parametrize("header", ["probe,reference,distance\n", ""])
def test_evaluate_scores_rejects_invalid_first_score(tmp_path, header):
    (tmp_path / "s.csv").write_text(header + "a.png,b.png,n/a\na.png,c.png,0.4\n")
    with pytest.raises(IrisError, match="'n/a' is not a number"):
        evaluate_scores(tmp_path / "s.csv", tmp_path / "s.csv")


def test_read_config_accepts_variants(variant_writer, tmp_path):
    text = (
        "Process segmentation = yes\nLoad List of images = x/list.txt\nLoad original images = in/\n"
    )
    config = read_config(variant_writer(text, "process.ini"))
    assert config.is_enabled("segmentation")
    assert config.files["list"] == f"{tmp_path}/x/list.txt"
    assert config.input_prefixes == {"image": f"{tmp_path}/in/"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.png,1,L\n", "no header"),
        ("path,subject,eye\na.png,1,up\n", "line 2: the eye"),
        ("path,subject\na.png,\n", "line 2: the subject is empty"),
        ("path,subject\na.png,1\na.png,2\n", "line 3: .* other labels"),
    ],
)
def test_dataset_load_reports_manifest_error(tmp_path, text, expected_message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(IrisError, match=f"m.csv: {expected_message}"):
        Dataset.load(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("name", "pattern", "expected_label"),
    [
        ("001/L/S1001L01", None, ("001", "L")),
        ("S2011R05", None, ("2011", "R")),
        ("012/03_L", None, ("012", "L")),
        ("7/right/aevar1", None, ("7", "R")),
        ("C3_S1_I10", None, ("2", "R")),
        ("Sessao_1/5/Img_5_1_2", None, ("5", "")),
        ("x/left-ann-3", "{eye}-{subject}-*.png", ("ann", "L")),
    ],
)
def test_infer_labels_recognizes_conventions(name, pattern, expected_label):
    assert naming_conventions.infer_labels([name], pattern)[1] == {0: expected_label}


@pytest.mark.parametrize("names", [["ann/1", "ann/2"], ["a/1/L/x", "b/1/L/x"]])
def test_infer_labels_rejects_ambiguous_names(names):
    with pytest.raises(IrisError, match="`pattern`"):
        naming_conventions.infer_labels(names)


@given(st.text("=+-@' a\t", min_size=1).map(str.strip))
def test_format_csv_cell_escapes_formula_reversibly(name):
    cell = format_csv_cell(name).strip('"')
    assert not cell.startswith(tuple("=+-@"))
    assert unescape_cell(cell) == name


VALID_CONTENT_BY_PARSER = {
    KernelBank.load: b"2\n1 2\n1 -1\n2 2\n.5 -.5\n1e0 -1\n",
    Points.load: b"3\n1 2\n3 4\n5 6\n",
    read_contours: b"3\n3\n1 2 0 3 4 2 5 6 4\n1 2 0 3 4 2 5 6 4\n",
    read_config: (
        b"Process matching = yes\nList of images = a\nLoad iris codes = b/\n"
        b"Width of normalized image = 9\n"
    ),
    Dataset.load: b"path,subject,eye\na.png,1,L\n",
    PairList.read: b"a.png b.png\nc.png d.png\n",
    Profile.load: Pipeline(kernels=KernelBank([[[1, -1]]]), points=Points([[1, 2]]))
    .profile.to_json()
    .encode(),
    Template.load: make_random_template(np.random.default_rng(0)).to_bytes()[:-3588],
}
FRAGMENTS = [
    b"",
    b"-",
    b"0",
    b"9" * 12,
    b"1e999",
    b"nan",
    b"\n",
    b"\0",
    b"\xff",
    b'"',
    b"=",
    b",",
    b".5",
    b"[]",
    b"null",
]


@pytest.mark.parametrize("parser", VALID_CONTENT_BY_PARSER, ids=lambda parser: parser.__qualname__)
@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1), st.integers(0, 4), st.sampled_from(FRAGMENTS) | st.binary(max_size=3)
        ),
        max_size=4,
    )
)
@pytest.mark.slow
def test_parsers_raise_only_iris_errors(tmp_path_factory, parser, edits):
    data, path = VALID_CONTENT_BY_PARSER[parser], tmp_path_factory.getbasetemp() / "fuzzed"
    for position_fraction, length, fragment in edits:
        offset = int(position_fraction * len(data))
        data = data[:offset] + fragment + data[offset + length :]
    if parser == Template.load:  # add a valid checksum, so that the header is parsed
        data += bytes(3584)
        data += zlib.crc32(data).to_bytes(4, "little")
    path.write_bytes(data)
    with contextlib.suppress(IrisError):
        assert parser(path) is not None
