"""Render a `Table` as LaTeX, Markdown or plain text, escaping the special characters of each."""

import re
from collections.abc import Callable, Container

from rich.cells import cell_len

from pairfold.report.blocks import Cell, Swatch, Table
from pairfold.report.terminal import escape_unprintable

LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[*"},  # at the start of a row, the preceding `\\` would consume them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "²": r"\textsuperscript{2}",
    "±": r"$\pm$",
    "↓": r"$\downarrow$",
}
# An underscore inside a word starts no emphasis, so it stays unescaped and readable.
MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]<>|~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")

CellFormatter = Callable[[Cell, bool], str]  # takes a cell and whether it is in a text column


def render_latex(table: Table) -> str:
    """Return `table` as a `tabular` environment that needs no package, after a paragraph with any warning."""

    def format_cell(cell: Cell, is_text: bool) -> str:
        text = re.sub("-(?=-)", "-{}", cell.text.translate(str.maketrans(LATEX_ESCAPES)))  # `--` would be a dash
        if not is_text:
            text = re.sub(r"^-(?=\d)", "$-$", text)
        if cell.is_best:
            text = rf"\textbf{{{text}}}"
        return text + r"\rlap{$^\dagger$}" if cell.is_comparable_to_best else text

    cells = _pad_cells(_format_cells(table, format_cell), table.text_columns)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    alignment = "".join("l" if column in table.text_columns else "r" for column in range(len(table.header)))
    lines = [r"\hline", header, r"\hline", *rows[:-1], r"\hline", *rows[-1:], r"\hline"]
    warning = [rf"\noindent {format_cell(_normalize_cell(table.warning), True)}\par"] if table.warning else []
    return "\n".join([*warning, rf"\begin{{tabular}}{{{alignment}}}", *lines, r"\end{tabular}"])


def render_markdown(table: Table) -> str:
    """Return `table` as a Markdown pipe table, after a paragraph with any warning."""

    def format_cell(cell: Cell, is_text: bool) -> str:
        text = MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", cell.text)
        if cell.is_best:
            text = f"**{text}**"
        return f"{text}†" if cell.is_comparable_to_best else text

    header, *rows = _format_cells(table, format_cell)
    rule = ["---" if column in table.text_columns else "---:" for column in range(len(header))]
    lines = [f"| {' | '.join(row)} |" for row in _pad_cells([header, rule, *rows], table.text_columns)]
    warning = [format_cell(_normalize_cell(table.warning), True), ""] if table.warning else []
    return "\n".join([*warning, *lines])


def render_plain_text(table: Table, width: int) -> str:
    """Return `table` as aligned text. It is transposed if it exceeds `width` and transposing makes it narrower."""

    def format_cell(cell: Cell, is_text: bool) -> str:
        if is_text:
            return cell.text
        if cell.is_best:
            return f"{cell.text}*"
        return f"{cell.text}†" if cell.is_comparable_to_best else f"{cell.text} "

    cells = _format_cells(table, format_cell)
    original = _pad_cells(cells, table.text_columns)
    transposed = _pad_cells([list(column) for column in zip(*cells, strict=True)], [0])
    rows = min(original, transposed, key=lambda rows: max(width, cell_len("  ".join(rows[0]))))
    return "\n".join("  ".join(row).rstrip() for row in rows)


def to_single_line(text: str) -> str:
    """Replace the line breaks in `text` with spaces, and escape its other unprintable characters."""
    return escape_unprintable(text.replace("\n", " "))


def _format_cells(table: Table, format_cell: CellFormatter) -> list[list[str]]:
    """Apply `format_cell` to the header and the rows of `table`."""
    return [
        [format_cell(_normalize_cell(cell), column in table.text_columns) for column, cell in enumerate(row)]
        for row in (table.header, *table.rows)
    ]


def _normalize_cell(cell: str | Swatch | Cell) -> Cell:
    """Convert `cell` to a `Cell` with a single line of text."""
    text = to_single_line(cell if isinstance(cell, str) else cell.text)
    return Cell(text, cell.is_best, cell.is_comparable_to_best) if isinstance(cell, Cell) else Cell(text)


def _pad_cells(rows: list[list[str]], text_columns: Container[int]) -> list[list[str]]:
    """Pad each column of `rows` to one display width, aligning `text_columns` left and the others right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in text_columns else padding + cell

    return [[pad(cell, column) for column, cell in enumerate(row)] for row in rows]
