from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.errors import InvalidInputError
from osiriskit.evaluation import evaluate, evaluate_scores
from osiriskit.evaluation.runs.score_files import read_scores

SCORES = [0.31, 0.25, 0.47, 0.45]


def write_scores(path, header, row_format):
    rows = zip("aabb", "bcde", SCORES, [0, 0, 1, 1], [-3, 0, 5, 7], strict=True)
    lines = [
        row_format.format(
            a=probe,
            b=reference,
            score=score,
            comma=str(score).replace(".", ","),
            label=label,
            shift=shift,
        )
        for probe, reference, score, label, shift in rows
    ]
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("", "{a} {b} {score}"),
        ("", "{a} {b} {comma}"),
        ("Scores of spring, 2026", "{a};{b};{comma}"),
        ("Distance scores for 2026", "{a} {b} {score}"),
        ("", '{a},{b},"{comma}"'),
        ("", "{a} {b} {label} {score}"),
        ("", "{a} {b} {score} genuine"),
        ("# probe reference score", "{a} {b} {score}"),
        ("probe,reference,hamming", "{a},{b},{score}"),
        ("score,first,second,shift", "{score},{a},{b},{shift}"),
        (
            "probe,reference,distance,hamming,rotation_deg,bits,decision,reason,reason_code",
            "{a},{b},{score},0.4,{shift},900,match,,",
        ),
    ],
)
def test_read_scores_finds_unambiguous_column(tmp_path, header, row_format, named):
    path = write_scores(tmp_path / "s.txt", header, row_format)
    score_file = read_scores(path, named=named, similarity=False)
    assert score_file.scores.tolist() == SCORES
    assert score_file.pair_list.names == (list("abcde") if named else [])


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("header", "row_format", "expected_columns", "score_column"),
    [
        ("", "{a} {b} {score} {shift}", r"3 \(such as 0.31\) or 4 \(such as -3\)", 3),
        ("", "{a} {b} {score} {label}.0", r"3 \(such as 0.31\) or 4", "3"),
        ("", "{a} {b} {shift} {score}", r"3 \(such as -3\) or 4", 4),
        (
            "probe,reference,hd,impostor",
            "{a},{b},{score},{label}",
            "3 .'hd'. or 4 .'impostor",
            "HD",
        ),
        ("a,b,score,distance", "{a},{b},{score},{shift}", "3 .'score'. or 4 .'distance", "score"),
    ],
)
def test_read_scores_requires_score_column_if_ambiguous(
    tmp_path, header, row_format, expected_columns, score_column, named
):
    path = write_scores(tmp_path / "s.txt", header, row_format)
    with pytest.raises(InvalidInputError, match=rf"s\.txt: .*{expected_columns}.*`score_column`"):
        read_scores(path, named=named, similarity=False)
    score_file = read_scores(path, named=named, similarity=False, score_column=score_column)
    assert score_file.scores.tolist() == SCORES


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a,b,0,31\na,c,0,45\n", "decimal point"),
        ("0,31\n0,45\n3,1e-05\n", "decimal point"),
        ("0.31\n0.2\n0,45\n", "line 3: .*decimal point"),
        ("probe,reference,distance\na,b,0,31\n", "line 2: .*decimal point"),
        ("1,234.5\n2,345.5\n", "decimal point"),
        ("a;b;987\na;c;1,234\n", "line 2: .*thousands"),
        ("a b 1\na c 0\n", "like a label"),
        ("ann bo n/a\nann cy 0.4\n", "line 1: 'n/a' is not a number"),
        ("probe,reference,score\na,b,0.3\nscore,probe,reference\n", "line 3: .*not a number"),
    ],
)
def test_read_scores_rejects_ambiguous_numbers(tmp_path, text, expected_message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=expected_message):
        read_scores(tmp_path / "s.csv", named=False, similarity=False)


@pytest.mark.parametrize(
    ("text", "expected_scores"),
    [
        (",0\n0,0.3\n1,0.4\n2,0.5\n", [0.3, 0.4, 0.5]),
        ("7 8 0.3\n7 9 0.4\nTotal 17 0.7\n", [0.3, 0.4]),
        ("ann bo 1523\nann cy 12\n", [1523, 12]),
        ("ann bo 57\nann cy 1.5\n", [57, 1.5]),
        ("a.png 0.3\nmy b.png 0.4\nc.png 0.5\n", [0.3, 0.4, 0.5]),
        ("score\n0.3\nScore\n0.4\n", [0.3, 0.4]),
    ],
)
def test_read_scores_reads_scores_without_names(tmp_path, text, expected_scores):
    (tmp_path / "s.csv").write_text(text)
    scores = read_scores(tmp_path / "s.csv", named=False, similarity=False).scores
    assert scores.tolist() == expected_scores


@given(
    st.lists(st.integers(1, 999_999).map(lambda value: value / 10**6), min_size=1, max_size=5),
    st.sampled_from(" \t;|"),
    st.sampled_from(".,"),
)
def test_read_scores_is_independent_of_separators(
    tmp_path_factory, scores, delimiter, decimal_separator
):
    path = tmp_path_factory.getbasetemp() / "separators.txt"
    cells = (str(score).replace(".", decimal_separator) for score in scores)
    path.write_text("".join(delimiter.join(["a", "b", cell]) + "\n" for cell in cells))
    assert read_scores(path, named=True, similarity=False).scores.tolist() == scores


def test_evaluate_command_takes_score_column_for_each_run(cli):
    Path("m.csv").write_text("path,subject\na.png,1\nb.png,1\nc.png,1\nd.png,2\ne.png,3\n")
    write_scores(Path("usit.txt"), "", "{a} {b} {score} {shift}")
    write_scores(Path("ours.csv"), "probe,reference,distance", "{a},{b},{score}")
    arguments = ["evaluate", "m.csv", "--scores", "usit=usit.txt", "--scores", "ours.csv"]
    arguments += ["-o", "out", "--json"]
    assert "set --score-column" in cli(*arguments).err
    runs = cli(*arguments, "--score-column", "usit=3").json["runs"]
    assert runs["usit"]["eer"] == 0
    assert runs["usit"]["d_prime"] == runs["ours.csv"]["d_prime"]


@pytest.mark.parametrize(
    ("score_column", "expected_message"),
    [
        (0, "is 0, but the columns are 1 .'probe'., 2"),
        (4, "is 4, but the columns are"),
        ("hd", "is hd, but the columns are"),
        (1.5, "must be a heading or a 1-based column index"),
        ({"other": 3}, "must name one of the runs scores, got 'other'"),
    ],
)
def test_evaluate_rejects_invalid_score_column(tmp_path, score_column, expected_message):
    path = write_scores(tmp_path / "s.csv", "probe,reference,distance", "{a},{b},{score}")
    with pytest.raises(InvalidInputError, match=expected_message):
        evaluate(genuine=path, impostor=path, score_column=score_column)


def test_evaluate_scores_rejects_score_column_for_arrays():
    with pytest.raises(InvalidInputError, match="`score_column` has no effect"):
        evaluate_scores([0.1], [0.5], score_column=1)
