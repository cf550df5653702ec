"""File-reading options, validation of dataset settings, and helpers that format error messages."""

import io
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pairfold.errors import InputError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass
class Reading:
    """Options for reading a table file, named as the `dataset.` settings. None means inferred from the file."""

    header: bool = True
    separator: str | None = None
    quotes: bool | None = None
    sheet: str | None = None
    skip_lines: Sequence[int] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    face_value: bool = False  # True disables the inference of codes, periods, units and sentinel values

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Reading":
        """Build an instance from the reading options in `settings`, ignoring its other keys."""
        return cls(**{key: value for key, value in settings.items() if key in cls.__dataclass_fields__})

    def __post_init__(self) -> None:
        check_choice("header", self.header, [True, False])
        check_choice("quotes", self.quotes, [None, True, False])
        check_choice("face_value", self.face_value, [True, False])
        check_choice("decimal", self.decimal, [None, ".", ","])
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if not re.fullmatch(r'[^\w"\r\n]', self.separator) or not self.separator.isascii():
                raise InputError(
                    f"dataset.separator must be one punctuation character, tab or space, not '{self.separator}'."
                )
        lines = as_list(self.skip_lines)
        if not all(line.isdecimal() and int(line) > 0 for line in lines):
            raise InputError(f"dataset.skip_lines must list line numbers from 1, not {format_list(lines)}.")
        self.skip_lines = sorted(map(int, lines))
        if self.date_format is not None:
            self._check_date_format()
        if self.encoding is not None:
            try:
                self.encoding = io.TextIOWrapper(io.BytesIO(), str(self.encoding)).encoding
            except LookupError:
                raise InputError(f"dataset.encoding must be a name like cp1251, not '{self.encoding}'.") from None

    def _check_date_format(self) -> None:
        """Raise InputError unless `date_format` is a valid strptime format."""
        try:
            pd.to_datetime(["-"], format=self.date_format, errors="coerce")
            is_valid = "%" in str(self.date_format)
        except (ValueError, TypeError, re.error):
            is_valid = False
        if not is_valid:
            raise InputError(f"dataset.date_format must be a pattern like %d/%m/%Y, not '{self.date_format}'.")

    def get_explicit_options(self) -> set[str]:
        """Return the names of the options that differ from their defaults."""
        return {key for key, default in vars(Reading()).items() if getattr(self, key) != default}


class InvalidLineError(InputError):
    """Line number `line` of a file is not a valid data row, for the reason given in `problem`.

    The message suggests adding the line to `skip_lines`, the current value of dataset.skip_lines. If that is None,
    the setting does not apply to the file. `alternative` is a further remedy, such as "set dataset.separator".
    """

    def __init__(self, problem: str, line: int, skip_lines: Sequence[int] | None, alternative: str = "") -> None:
        super().__init__(problem, line, skip_lines, alternative)  # pickle rebuilds an exception from `args`
        self.problem, self.line, self.skip_lines, self.alternative = problem, line, skip_lines, alternative

    def __str__(self) -> str:
        removal = "remove it"
        if self.skip_lines is not None:
            removal = f"skip it with {format_override('skip_lines', [*self.skip_lines, self.line])}"
        remedies = f"{removal}, or {self.alternative}." if self.alternative else f"or {removal}"
        return f"{self.problem} Correct it, {remedies}"

    def without_skip_hint(self) -> "InvalidLineError":
        """Return the same error for a file to which dataset.skip_lines does not apply."""
        return InvalidLineError(self.problem, self.line, None, self.alternative)


def check_choice(key: str, value: Any, choices: Sequence[Any]) -> None:
    """Raise InputError unless `value`, the setting dataset.`key`, equals one of `choices` and has its type."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"dataset.{key} must be one of {', '.join(map(json.dumps, choices))}, not {value!r}.")


def as_list(value: Any) -> list[str]:
    """Convert `value`, which is None, a scalar or an iterable, to a list of strings.

    A list setting may be given as a single item, and a DataFrame's column names need not be strings.
    """
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(item) for item in value]
    return [str(value)]


def format_override(key: str, value: str | Sequence[object]) -> str:
    """Format the override dataset.`key`=`value`, quoted so that it can be pasted into a shell."""
    if not isinstance(value, str):
        items = (
            json.dumps(item, ensure_ascii=False) if re.search(r"[][,'\"]", item) else item for item in as_list(value)
        )
        value = f"[{','.join(items)}]"
    return shlex.quote(f"dataset.{key}={value}")


def format_list(names: Sequence[str], max_items: int = 8) -> str:
    """Join the first `max_items` of `names` with commas, followed by a count of the rest."""
    text = ", ".join(names[:max_items])
    return f"{text} and {len(names) - max_items:,} more" if len(names) > max_items else text


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: '1 row', '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
