"""Read the `.ts` format of sktime and aeon: `@` header lines, then one line per sequence, as `1,2,3:4,5,6:label`."""

import re
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.cells import Column
from pairfold.data.io.options import Reading, format_count
from pairfold.data.io.text_files import open_text
from pairfold.data.sequences.padded import ParsedSequences, interpolate_missing_values
from pairfold.errors import InputError

TIMESTAMPED_VALUE = re.compile(r"\([^()]*,([^(),]*)\)")  # (time,value), where the time may hold colons
TABLE_ONLY_OPTIONS = {"header", "separator", "quotes", "sheet", "skip_lines", "decimal", "date_format"}


def read_ts_file(path: Path, reading: Reading) -> ParsedSequences:
    """Parse the `.ts` file at `path`. The table format options of `reading` are rejected."""
    if inapplicable := reading.get_explicit_options() & TABLE_ONLY_OPTIONS:
        raise InputError(f"dataset.{min(inapplicable)} does not apply to a .ts file. Remove the setting.")
    header, lines = _read_header_and_lines(path, reading.encoding)
    classes = header["classlabel"][1:] if header.get("classlabel", [])[:1] == ["true"] else None
    is_regression = header.get("targetlabel") == ["true"]
    is_labelled = classes is not None or is_regression
    sequences: list[np.ndarray] = []
    labels = []
    for line_number, line in lines.items():
        channels = TIMESTAMPED_VALUE.sub(r"\1", line).split(":")
        if is_labelled:
            labels.append(label := channels.pop().strip())
            if not channels or (classes and label.lower() not in (*classes, "?", "")):
                raise InputError(f"Line {line_number} of {path} does not end in ':' and a declared label.")
        elif len(channels) > 1 and not channels[-1].strip():  # aeon writes a trailing colon without a label
            channels.pop()
        if sequences and len(channels) != sequences[0].shape[1]:
            raise InputError(
                f"Line {line_number} of {path} has {format_count(len(channels), 'channel')}, and the first sequence "
                f"has {sequences[0].shape[1]}."
            )
        try:
            values = [
                [float(cell.strip().replace("?", "") or "nan") for cell in channel.split(",")] for channel in channels
            ]
        except ValueError as error:
            raise InputError(f"Line {line_number} of {path} has a non-numeric value: {error}") from None
        sequences.append(np.array(list(zip_longest(*values, fillvalue=np.nan))))

    filled, notes = interpolate_missing_values(
        sequences, [f"the sequence on line {line_number}" for line_number in lines]
    )
    task = None
    if is_regression:
        task = "regression"
    elif len(set(labels) - {"?", ""}) > 2:
        task = "multiclass"
    return ParsedSequences(
        filled,
        max(map(len, sequences)),
        [f"channel_{i + 1}" for i in range(sequences[0].shape[1])],
        np.arange(len(filled)),
        pd.DataFrame({"id": np.arange(len(filled)).astype(str)}),
        notes,
        Column("label", pa.array(labels), np.array(list(lines))) if is_labelled else None,
        task=task,
    )


def _read_header_and_lines(path: Path, encoding: str | None) -> tuple[dict[str, list[str]], dict[int, str]]:
    """Return the lower-cased header fields of the file at `path`, and its data lines keyed by line number."""
    header, lines = {}, {}
    try:
        with open_text(path, enforce_limits=True, encoding=encoding) as file:
            for line_number, line in enumerate(map(str.strip, file), 1):
                if "data" not in header and line.startswith("@"):
                    name, *values = line.lower().split()
                    header[name[1:]] = values
                elif "data" in header and line and not line.startswith(("#", "%")):
                    lines[line_number] = line
    except (OSError, EOFError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not lines:
        raise InputError(f"{path} has no sequences. In a .ts file they follow a line that says @data.")
    return header, lines
