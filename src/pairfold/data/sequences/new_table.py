"""Read a long table for prediction, with the training file's options.

The whole table is loaded, since the steps of a sequence need not be adjacent.
"""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pairfold.data.io.cells import Cells
from pairfold.data.io.column_names import match_name
from pairfold.data.io.notes import get_non_data_notes
from pairfold.data.io.options import Reading
from pairfold.data.io.readers import Source, read_chunks
from pairfold.data.parsing.numbers import get_default_decimal_mark
from pairfold.data.sequences.long_table import ColumnRoles, read_long_table
from pairfold.data.sequences.padded import ParsedSequences
from pairfold.data.tables.new_rows import assign_training_names
from pairfold.errors import InputError

log = logging.getLogger(__name__)
FILE_SPECIFIC_OPTIONS = {"sheet", "skip_lines", "decimal"}  # the decimal mark is stored separately, as a default


def build_format_schema(cells: Cells, target: str, reading: Reading, decimal: str | None) -> dict[str, Any]:
    """Return the schema entries that record the file format of `cells`, for `read_new_table`."""
    options = {key: getattr(reading, key) for key in sorted(reading.get_explicit_options() - FILE_SPECIFIC_OPTIONS)}
    if not reading.header:  # without column names, a wrongly detected separator would go unnoticed
        options["separator"] = cells.separator
    names = {"columns": list(cells.names), "target": match_name(target, cells.names)}
    return {"reading": options, "separator": cells.separator, "decimal": decimal, **names}


def read_new_table(source: Source, schema: dict[str, Any], keep: list[str], options: dict[str, Any]) -> ParsedSequences:
    """Parse the long table `source` with the training `schema`, overridden by the reader `options`."""
    reading = Reading(**schema.get("reading", {"date_format": schema.get("date_format")}) | options)
    roles = ColumnRoles(schema.get("id", "id"), schema.get("time"), schema["channels"], keep=keep)
    try:
        cells = _read_all_chunks(source, roles, reading, Reading(**options).get_explicit_options())
        if "columns" in schema and not reading.header:
            cells = assign_training_names(cells, schema)
        has_same_format = "decimal" in schema and cells.separator == schema["separator"]
        default_decimal = schema["decimal"] if has_same_format else get_default_decimal_mark(cells.separator)
        parsed = read_long_table(cells, roles, reading, default_decimal)
    except InputError as error:
        inherited = [
            f"dataset.{key}={getattr(reading, key)!r}"
            for key in sorted(reading.get_explicit_options() - options.keys())
        ]
        if not inherited:
            raise
        raise InputError(f"{error} It was read as the training file was, with {', '.join(inherited)}.") from None
    for name, signs, train_signs in zip(parsed.channels, parsed.schema["signs"], schema.get("signs", []), strict=False):
        if signs != train_signs and ("%" in signs + train_signs or (signs and train_signs)):
            raise InputError(
                f"The channel '{name}' is written with {signs or 'no sign'}, "
                f"and in training it had {train_signs or 'none'}. "
                "Use the same sign as in training."
            )
    for note in get_non_data_notes(cells):
        log.warning(note)
    return parsed


def _read_all_chunks(source: Source, roles: ColumnRoles, reading: Reading, explicit_options: set[str]) -> Cells:
    """Read all rows of `source`. Only `explicit_options`, not inherited ones, must apply to its format."""
    chunks = list(read_chunks(source, [roles.id], reading, enforce_limits=True, explicit_options=explicit_options))
    if not sum(map(len, chunks)):
        raise InputError("The table has a header but no rows.")
    table = pa.concat_tables(chunk.table for chunk in chunks)
    return replace(chunks[-1], table=table, lines=np.concatenate([chunk.lines for chunk in chunks]))
