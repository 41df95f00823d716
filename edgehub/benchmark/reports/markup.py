"""Escapes and encodes report content: tables as CSV, Markdown, LaTeX or HTML, and matplotlib figures.

No cell is ever interpreted as markup or as a formula. Importing this module does not import matplotlib.
"""

import csv
import html
import io
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from edgehub._utils.console import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = Iterable[Sequence[str]]

FIGURE_FORMATS = ("pdf", "png", "jpg", "svg")
_DEFAULT_DPI = 110
_TRUETYPE_FONT_TYPE = 42
_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, [ and * would be parsed as its options
    "*": "{*}",
}


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+\.?\d*", cell))


def format_csv_table(header: Sequence[str], rows: Rows) -> str:
    """Return a table as CSV. A cell that a spreadsheet would evaluate as a formula is prefixed with `'`."""

    def escape_cell(cell: str) -> str:
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not (is_number(cell) or cell == "-")
        return escape_control_characters(f"'{cell}" if is_formula else cell)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_cell, row) for row in (header, *rows))
    return text.getvalue()


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax and control characters."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_control_characters(text))


def format_markdown_table(header: Sequence[str], rows: Rows, numeric_columns: Collection[int] = ()) -> str:
    """Return a table as Markdown, with the columns whose index is in `numeric_columns` right-aligned."""
    alignment = ["---:" if index in numeric_columns else "---" for index in range(len(header))]
    head, *body = ([escape_markdown(cell) for cell in row] for row in (header, *rows))
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, alignment, *body))


def escape_latex(text: str) -> str:
    """Escape LaTeX syntax and control characters."""
    return "".join(_LATEX_ESCAPES.get(character, character) for character in escape_control_characters(text))


def format_latex_table(
    header: Sequence[str],
    rows: Rows,
    numeric_columns: Collection[int] = (),
    notes: Sequence[str] = (),
    bold_cells: Collection[tuple[int, int]] = (),
) -> str:
    """Return a table for LaTeX's booktabs package. `bold_cells` contains (row, column) indices."""

    def format_cell(cell: str, position: tuple[int, int]) -> str:
        return rf"\textbf{{{escape_latex(cell)}}}" if position in bold_cells else escape_latex(cell)

    def format_row(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    alignment = "".join("r" if index in numeric_columns else "l" for index in range(len(header)))
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        format_row(map(escape_latex, header)),
        r"\midrule",
        *(
            format_row([format_cell(cell, (y, x)) for x, cell in enumerate(row)])
            for y, row in enumerate(rows)
        ),
        r"\bottomrule",
        r"\end{tabular}",
        # Inside the tabular, a long note would stretch the last column.
        *(rf"\par{{\footnotesize {escape_latex(note)}\par}}" for note in notes),
    ]
    return "\n".join(lines) + "\n"


def format_html_table(
    header: Sequence[str], rows: Rows, numeric_columns: Collection[int], notes: Sequence[str]
) -> str:
    """Return a table and its notes as an HTML fragment for notebooks."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        elements = []
        for index, cell in enumerate(cells):
            alignment = "right" if index in numeric_columns else "left"
            elements.append(f'<{tag} style="text-align: {alignment}">{html.escape(cell)}</{tag}>')
        return f"<tr>{''.join(elements)}</tr>"

    body = "".join(format_row("td", row) for row in rows)
    table = f"<table><thead>{format_row('th', header)}</thead><tbody>{body}</tbody></table>"
    footer = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # These classes stop MathJax from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{footer}</div>'


def escape_figure_text(text: str) -> str:
    """Escape control characters, and the dollar signs that matplotlib would parse as mathtext."""
    return escape_control_characters(text).replace("$", r"\$")


def encode_figure(figure: "Figure", file_format: str, dpi: int = _DEFAULT_DPI) -> bytes:
    """Return a matplotlib figure as file contents. PDFs embed TrueType fonts, as publishers reject Type 3."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with warnings.catch_warnings(), rc_context({"pdf.fonttype": _TRUETYPE_FONT_TYPE}):
        # A name with glyphs that the font lacks is still readable in the accompanying table.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()
