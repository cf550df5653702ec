"""Parse ARFF attribute declarations, and convert cells to the declared type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.cells import Column, match_regex, normalize_arrow, to_bool_mask
from pairfold.errors import InputError

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
VALUE = rf"""(?:{QUOTED}|[^\s,'"{{}}]+)"""
DECLARATION = re.compile(
    rf"@attribute\s+(?P<name>{QUOTED}|[^\s{{'\"][^\s{{]*(?=[\s{{]))\s*(?:"
    rf"(?P<nominal>\{{\s*{VALUE}(?:(?:\s*,\s*| *\t\s*){VALUE})*\s*\}})"
    r"|(?P<numeric>numeric|real|integer)(?:\s*[\[(].*)?"  # a range may follow, which the format does not enforce
    r"|(?P<string>string)"
    r"|(?P<date>date)(?:\s+(?P<pattern>\S.*))?)",
    re.IGNORECASE,
)
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
# Regex for a field of a Java date pattern -> strptime directive.
DATE_DIRECTIVES = {
    "yy": "%y",
    "y+": "%Y",
    "MM?": "%m",
    "MMM": "%b",
    "M+": "%B",
    "d+": "%d",
    "D+": "%j",
    "E{1,3}": "%a",
    "E+": "%A",
    "H+": "%H",
    "h+": "%I",
    "a+": "%p",
    "m+": "%M",
    "s+": "%S",
    "SSS": "%f",
    "Z+|X+": "%z",
    "z+": "%Z",
}


@dataclass(frozen=True)
class Attribute:
    """One column, as declared by an @attribute line."""

    name: str
    kind: str  # nominal, numeric, string or date
    nominal_values: str | None  # the {...} list of a nominal attribute, separated by commas
    date_format: str

    @staticmethod
    def from_declaration(text: str, line: int) -> "Attribute":
        """Parse the @attribute declaration `text`. `line` is its line number, for errors."""
        if not (match := DECLARATION.fullmatch(text)):
            raise InputError(
                f"Line {line} ({text[:60]}) does not declare a column. Write @attribute, a name, and then numeric, "
                "string, date or values such as {low, 'very high'}. Quote a name or a value that has spaces."
            )
        kind = next(kind for kind in ("nominal", "numeric", "string", "date") if match[kind])
        date_format = _translate_date_pattern(_strip_quotes(match["pattern"]), line) if match["pattern"] else "ISO8601"
        values = match["nominal"] and "{" + ",".join(re.findall(VALUE, match["nominal"])) + "}"
        return Attribute(_strip_quotes(match["name"]), kind, values, date_format)

    def parse_values(self, cells: Sequence[str | None], lines: np.ndarray) -> pa.Array:
        """Convert `cells` to an Arrow array of the declared type. `lines` holds their line numbers, for errors."""
        column = Column(self.name, pa.array(cells, pa.string()), lines)
        if self.kind == "numeric":
            _check_cells(match_regex(column.text, NUMBER), column, "a number")
            return normalize_arrow(column.text.cast(pa.float64()))
        if self.kind == "date":
            timestamps = pd.to_datetime(column.text.to_pandas(), format=self.date_format, errors="coerce", utc=True)
            _check_cells(timestamps.notna().to_numpy(), column, f"a date like {self.date_format}")
            return normalize_arrow(pa.array(timestamps))
        return column.values.dictionary_encode() if self.kind == "nominal" else column.values


def _check_cells(is_valid: np.ndarray, column: Column, expected_type: str) -> None:
    """Raise InputError, naming `expected_type`, for the first non-null cell of `column` where `is_valid` is False."""
    invalid = to_bool_mask(column.text.is_valid()) & ~is_valid
    if invalid.any():
        raise InputError(
            f"{column.describe_first_cell(invalid)}, is not {expected_type}, which its @attribute declares. "
            "Correct it, or write ? for a missing value."
        )


def _strip_quotes(text: str) -> str:
    """Remove the quotes and backslash escapes from `text`, if it is quoted."""
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text


def _translate_date_pattern(pattern: str, line: int) -> str:
    """Translate the Java date `pattern` to a strptime format. `line` is its line number, for errors."""

    def translate_token(match: re.Match[str]) -> str:
        """Return the directive for a run of one letter, or the escaped text of a literal."""
        if not match["letter"]:
            return (match[0].strip("'") or "'").replace("%", "%%")
        for java_field, directive in DATE_DIRECTIVES.items():
            if re.fullmatch(java_field, match[0]):
                return directive
        raise InputError(
            f"The date pattern on line {line} has {match[0]}, which is not supported. Declare that column as string."
        )

    date_format = re.sub(r"(?P<letter>[A-Za-z])(?P=letter)*|'[^']*'|%", translate_token, pattern)
    directives = re.findall(r"%[^%]", date_format.replace("%%", ""))
    if len(directives) > len(set(directives)):
        raise InputError(f"The date pattern on line {line} repeats a field. MM is the month, and mm the minute.")
    return date_format
