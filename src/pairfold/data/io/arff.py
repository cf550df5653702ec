"""Read Weka's ARFF files one block at a time.

liac-arff splits the rows, dense or sparse. It does not support dates, truncates the decimals of an `integer` and
fails on some quoted names. It therefore gets a generated header with plain names, in which every non-nominal
attribute is a string.
"""

import csv
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa

from pairfold.data.io.arff_attributes import QUOTED, VALUE, Attribute
from pairfold.data.io.cells import Cells, count_string_bytes
from pairfold.data.io.column_names import make_unique_names
from pairfold.data.io.limits import MAX_LINE_LENGTH, check_bytes, check_line_length, check_shape
from pairfold.data.io.options import InvalidLineError, Reading, format_count
from pairfold.errors import InputError

BLOCK_SIZE = 4_000_000  # characters, plus a few for each cell, since a sparse row omits most cells
BEFORE_COMMENT = re.compile(rf"""(?:{QUOTED}|[^'"%]|(?<=\S)%)*(?=(?<!\S)%)""")
SEPARATOR = re.compile(rf"(?P<quoted>{QUOTED})|\s*,\s*|\s+")  # between values; quoted text is matched to skip it
Line = tuple[int, str]  # line number and text


def is_arff(file: TextIO) -> bool:
    """Return whether `file` starts with an ARFF header. The file position is restored."""
    start = file.tell()
    has_header = any(re.match(r"(?i)@attribute\s|@data$", text) for _, text in islice(_iter_lines(file), 2))
    file.seek(start)
    return has_header


def read_arff(file: TextIO, reading: Reading, enforce_limits: bool) -> Iterator[Cells]:
    """Yield the rows of the ARFF `file` in chunks, with each column in its declared type."""
    start, skip_lines = file.tell(), set(reading.skip_lines)
    if enforce_limits:  # before sparse rows are expanded
        lines = _iter_lines(file, skip_lines)
        n_columns = len(_read_attributes(lines))
        check_shape(sum(1 for _ in lines), n_columns)
        file.seek(start)
    lines, n_bytes = _iter_lines(file, skip_lines), 0
    attributes = _read_attributes(lines)
    names = make_unique_names([attribute.name for attribute in attributes])
    nominal = frozenset(name for name, attribute in zip(names, attributes, strict=True) if attribute.kind == "nominal")
    for block in _iter_blocks(lines, len(names)):
        line_numbers = np.array([number for number, _ in block])
        columns = zip(*_parse_rows(block, attributes, reading), strict=True)
        arrays = [
            attribute.parse_values(cells, line_numbers) for attribute, cells in zip(attributes, columns, strict=True)
        ]
        if enforce_limits:
            n_bytes += count_string_bytes(arrays)
            check_bytes(n_bytes)
        yield Cells(
            pa.table(arrays, names), line_numbers, ",", encoding=file.encoding, nominal_columns=nominal, is_typed=True
        )


def _iter_lines(file: TextIO, skip_lines: Collection[int] = ()) -> Iterator[Line]:
    """Yield the non-empty lines of `file` that are not in `skip_lines`, without comments or a trailing comma."""
    for number, text in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
        check_line_length(text)
        if "%" in text and (match := BEFORE_COMMENT.match(text)):
            text = match[0]
        if (text := text.strip().rstrip(", \t")) and number not in skip_lines:
            yield number, text


def _read_attributes(lines: Iterator[Line]) -> list[Attribute]:
    """Consume `lines` through the @data line, and return the declared attributes."""
    attributes: list[Attribute] = []
    for number, text in lines:
        if text.lower() == "@data" and attributes:
            return attributes
        if attributes and not text.startswith("@"):
            break
        if not text.lower().startswith("@relation"):
            attributes.append(Attribute.from_declaration(text, number))
            check_shape(0, len(attributes))
    raise InputError("This ARFF file has no @data line right after its @attribute lines.")


def _iter_blocks(lines: Iterator[Line], n_columns: int) -> Iterator[list[Line]]:
    """Group `lines` into blocks of about BLOCK_SIZE characters once expanded to `n_columns` cells."""
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line[1]) + 4 * n_columns
        if size > BLOCK_SIZE:
            yield block
            block, size = [], 0
    if block:
        yield block


def _separate_with_commas(text: str, uses_spaces: bool) -> str:
    """Rewrite the row `text` with commas if tabs separate its values, or spaces if `uses_spaces`, as Weka allows."""
    if text.startswith("{"):  # sparse: an index and a value alternate
        if "\t" not in text or not text.endswith("}") or len(tokens := re.findall(VALUE, text)) % 2:
            return text
        return "{" + ",".join(map(" ".join, zip(tokens[::2], tokens[1::2], strict=True))) + "}"
    if "\t" not in text and not uses_spaces:
        return text
    return SEPARATOR.sub(lambda match: match["quoted"] or ",", text)


def _parse_rows(block: list[Line], attributes: list[Attribute], reading: Reading) -> list[list[str | None]]:
    """Split each line of `block` into one string for each of `attributes`, with None for a missing value."""
    import arff

    declarations = [f"@attribute a{i} {attribute.nominal_values or 'string'}" for i, attribute in enumerate(attributes)]
    uses_spaces = len(attributes) > 1 and "," not in re.sub(QUOTED, "", block[0][1])
    texts = (_separate_with_commas(text, uses_spaces) for _, text in block)
    document = ["@relation table", *declarations, "@data", *texts]
    try:
        decoded = arff.load(document, return_type=arff.DENSE_GEN)
    except arff.ArffException as error:
        raise InputError(f"The values declared for '{attributes[error.line - 2].name}' cannot be read.") from None
    rows: list[list[str | None]] = []
    try:
        for row in decoded["data"]:
            rows.append(row)
    except (arff.ArffException, ValueError, csv.Error) as error:
        number, text = block[len(rows)]
        if isinstance(error, arff.BadNominalValue):
            cause = error.message.removesuffix(", at line %d.")
        elif isinstance(error, arff.BadDataFormat):
            cause = f"The file declares {format_count(len(attributes), 'column')}, and this row has more or fewer"
        else:
            cause = "A row needs commas or tabs between its values, quotes around any with spaces, and no weight"
        problem = f"Line {number} ({text[:60]}) cannot be read. {cause}."
        raise InvalidLineError(problem, number, reading.skip_lines) from None
    return rows
