"""Render the result tables as LaTeX that needs no package."""

import re
from collections.abc import Iterable, Iterator, Sequence

from osiriskit.evaluation.report.tables import Cell, Table

LATEX_SIGNATURE = "% Results from osiriskit evaluate."
_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    # These would be parsed as arguments of the \\ that ends the previous row.
    **{character: "{" + character + "}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def render_latex(tables: Iterable[Table], notes: Sequence[str]) -> str:
    """Return a float for each of `tables`, with `notes` in the first caption."""
    lines = [LATEX_SIGNATURE]
    for table_index, table in enumerate(tables):
        caption = [table.title + ".", table.note, *(() if table_index else notes)]
        column_spec = "l" * table.label_count + "r" * (len(table.headings) - table.label_count)
        lines += [
            "",
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
            r"\renewcommand{\arraystretch}{1.2}",
            rf"\caption{{{escape_latex(' '.join(caption))}}}\smallskip",
            rf"\begin{{tabular}}{{{column_spec}}}",
            r"\hline",
            *_render_row(
                [Cell(*text.partition(" ")[::2]) for text in table.headings], len(column_spec)
            ),
            r"\hline",
            *(line for row in table.rows for line in _render_row(row, table.label_count)),
            r"\hline",
            r"\end{tabular}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text` literally."""
    characters = (
        _ESCAPES.get(character, character) if character.isprintable() else " " for character in text
    )
    return re.sub(r"([-'])(?=\1)", r"\1{}", "".join(characters))  # -- and '' are ligatures


def _render_row(cells: Sequence[Cell], label_count: int) -> Iterator[str]:
    """Yield a line with the text of `cells`, then one with their intervals, to save width."""
    for texts in filter(any, zip(*cells, strict=True)):
        value_texts = (
            re.sub(r"-(?=\d)", "$-$", escape_latex(text)) for text in texts[label_count:]
        )
        yield " & ".join([*map(escape_latex, texts[:label_count]), *value_texts]) + r" \\"
