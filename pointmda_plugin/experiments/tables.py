"""Tables as plain text, Markdown, CSV and LaTeX. Cells are escaped, so they stay text."""

import csv
import io
import re
from collections.abc import Callable, Container, Sequence

from tabulate import tabulate

Rows = Sequence[Sequence[object]]  # the first is the header

_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {character: "\\" + character for character in "&%$#_{}"}
)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>&$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)


def _format_table(rows: Rows, style: str, escape: Callable[[str], str]) -> str:
    cells = [[escape(" ".join(str(cell).split())) for cell in row] for row in rows]
    return tabulate(cells, "firstrow", style, disable_numparse=True)


def format_plain_table(rows: Rows) -> str:
    return _format_table(rows, "plain", str)


def format_markdown_table(rows: Rows) -> str:
    return _format_table(rows, "github", escape_markdown) + "\n"


def format_latex_table(rows: Rows, bold_cells: Container[tuple[int, int]] = ()) -> str:
    """For the package booktabs. `bold_cells` are row and column indices into `rows`."""
    lines = []
    for i, row in enumerate(rows):
        cells = (" ".join(str(cell).split()).translate(_LATEX_ESCAPES) for cell in row)
        marked = (rf"\textbf{{{c}}}" if (i, j) in bold_cells else c for j, c in enumerate(cells))
        lines.append(" & ".join(marked) + r" \\")
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    body = [r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"]
    return "\n".join([start, *body, r"\end{tabular}", ""])


def format_csv_table(rows: Rows) -> str:
    def escape_formula(cell: object) -> object:  # a spreadsheet would evaluate these
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()
