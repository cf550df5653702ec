"""Describe, for the summary, how a file was read."""

import codecs

from pairfold.data.io.cells import Cells
from pairfold.data.io.column_names import NUMBER
from pairfold.data.io.options import Reading, as_list, format_count, format_list


def get_file_notes(cells: Cells, target: str, reading: Reading) -> list[str]:
    """Return the summary lines on how `cells` was read: the encoding, the header, and lines that are not rows."""
    notes = get_encoding_notes(cells, reading)
    if cells.header_line > 1:
        notes.append(f"The header is on {cells.line_label} {cells.header_line}.")
    n_numeric_names = sum(bool(NUMBER.fullmatch(name)) for name in cells.names)
    header_may_be_data = reading.header and cells.separator and cells.nominal_columns is None
    if header_may_be_data and (target.isdecimal() or 2 * n_numeric_names > len(cells.names)):
        notes.append("The header holds numbers. If that line is data, set dataset.header=false.")
    if cells.n_multiline_rows:
        notes.append(f"A quoted cell spans several lines in {format_count(cells.n_multiline_rows, 'row')}.")
    if reading.skip_lines:
        notes.append(f"Skipped by dataset.skip_lines: {format_list(as_list(reading.skip_lines))}.")
    return notes + get_non_data_notes(cells)


def get_encoding_notes(cells: Cells, reading: Reading) -> list[str]:
    """Return a summary line if `cells` was not decoded as UTF-8."""
    if codecs.lookup(cells.encoding).name == "utf-8":
        return []
    remedy = "" if cells.encoding == reading.encoding else " If its characters look wrong, set dataset.encoding."
    return [f"The file is read as {cells.encoding}, not UTF-8.{remedy}"]


def get_non_data_notes(cells: Cells) -> list[str]:
    """Return a summary line if the file had non-data rows up to the end of the chunk `cells`."""
    if not cells.non_data_lines:
        return []
    count, lines = format_count(len(cells.non_data_lines), cells.line_label), format_list(as_list(cells.non_data_lines))
    return [f"Skipped {count} of headers, units, titles, totals or footnotes: {lines}."]
