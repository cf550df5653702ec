"""Parse numeric columns with either decimal mark, thousands separators, currency symbols and percentages."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import MISSING_TOKENS, Column, match_regex, to_bool_mask
from pairfold.errors import InputError

INFINITE = r"(?i)^[-+]?(inf|infinity|∞)$"
NO_SIGN = "none"  # the "sign" of numbers without % or a currency symbol


def parse_numbers(
    column: Column, decimal: str | None = ".", unit: str = "", settled: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Parse `column` as floats, ignoring the suffix `unit`. Also return a mask of the unparseable cells.

    Missing values and infinities become NaN. `decimal` matters only for ambiguous cells such as 1,234. Unless
    `settled`, the mark used by the unambiguous cells overrides it.
    """
    if column.is_numeric:
        return _to_floats(column.values), np.zeros(len(column), bool)
    if (numbers := parse_plain_numbers(column, decimal)) is not None:
        return numbers, np.zeros(len(column), bool)
    encoded = pc.utf8_rtrim_whitespace(_strip_unit(column.text, unit)).dictionary_encode(null_encoding="encode")
    row_indices, text = encoded.indices.to_numpy(), _normalize_text(encoded.dictionary)
    valid_with_point, valid_with_comma = _match_numbers(text, "."), _match_numbers(text, ",")
    if not settled:
        decimal = get_majority(_count_unambiguous(valid_with_point, valid_with_comma)) or decimal
    if decimal is None and (ambiguous := valid_with_point & valid_with_comma & match_regex(text, "[.,]")).any():
        raise InputError(
            f"{column.describe_first_cell(ambiguous[row_indices])}, may have a decimal mark or a thousands separator. "
            "Give the decimal mark: dataset.decimal=. or dataset.decimal=,"
        )
    uses_comma = valid_with_comma & ~valid_with_point if decimal == "." else valid_with_comma
    digits = pc.if_else(
        uses_comma, pc.replace_substring(_remove_substring(text, "."), ",", "."), _remove_substring(text, ",")
    )
    digits = pc.replace_substring(_remove_substring(digits, " "), "%", "e-2")
    is_valid = valid_with_point | valid_with_comma
    unparseable = ~(is_valid | is_missing(encoded.dictionary) | match_regex(text, INFINITE))
    return _to_floats(pc.if_else(is_valid, digits, None))[row_indices], unparseable[row_indices]


def infer_decimal_mark(columns: Iterable[Column], default: str | None) -> str | None:
    """Return the decimal mark that most of `columns` use unambiguously, or `default`."""
    votes: Counter[str] = Counter()
    for column in columns:
        if not column.is_numeric:
            text = _normalize_text(column.sample(200).text.drop_null())
            valid_with_point, valid_with_comma = _match_numbers(text, "."), _match_numbers(text, ",")
            is_mostly_numeric = 2 * (valid_with_point | valid_with_comma).sum() > len(text)
            if is_mostly_numeric and (mark := get_majority(_count_unambiguous(valid_with_point, valid_with_comma))):
                votes[mark] += 1
        if votes.total() >= 20:
            break
    return get_majority(votes) or default


def count_decimal_marks(column: Column) -> Counter[str]:
    """Count, for each decimal mark, the cells of `column` that are valid only with that mark. Units are ignored."""
    if column.is_numeric:
        return Counter()
    text = column.values.cast(pa.string())
    valid_with_point, valid_with_comma = _match_numbers(text, "."), _match_numbers(text, ",")
    counts = _count_unambiguous(valid_with_point, valid_with_comma)
    remaining = column[np.flatnonzero(~valid_with_point & ~valid_with_comma)].text.drop_null()
    if len(remaining):
        remaining = pc.replace_substring_regex(_normalize_text(remaining), r" ?[\pL°].*$", "")
        counts += _count_unambiguous(_match_numbers(remaining, "."), _match_numbers(remaining, ","))
    return counts


def get_majority(counts: Counter[str]) -> str | None:
    """Return the most frequent key of `counts`, or None on a tie or if all counts are zero."""
    (key, top_count), (_, second_count), *_ = [*counts.most_common(), (None, 0), (None, 0)]
    return key if top_count > second_count else None


def infer_sign(sample: Column) -> str:
    """Return the most frequent symbol among the non-zero numbers of `sample`: %, a currency symbol or NO_SIGN."""
    text = sample.text.filter(match_regex(sample.text, "[1-9]"))
    signs = pc.extract_regex(text, r"(?P<sign>[%\p{Sc}]|$)").field("sign").to_pylist()
    return max(sorted(set(signs)), key=signs.count, default="") or NO_SIGN


def has_other_sign(column: Column, sign: str) -> np.ndarray:
    """Return a mask of the cells of `column` that are incompatible with `sign`.

    45 may stand for $45 but not for 45%, and €45 stands for neither.
    """
    if sign == "%":
        return ~match_regex(column.text, "%") & match_regex(column.text, "[1-9]")
    if column.is_numeric or not sign:
        return np.zeros(len(column), bool)
    text = column.values.cast(pa.string())
    if sign == NO_SIGN:  # one scan of the bytes is much faster than a search in each cell
        has_percent = (np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord("%")).any()
        return to_bool_mask(pc.match_substring(text, "%")) if has_percent else np.zeros(len(column), bool)
    return match_regex(text, rf"%|[^\P{{Sc}}{sign}]")


def get_default_decimal_mark(separator: str | None) -> str | None:
    """Return the decimal mark implied by a file's `separator`, or None if either mark is common with it."""
    return None if separator in (";", "\t", "|") else "."


def is_missing(text: pa.Array, tokens: Iterable[str] = MISSING_TOKENS) -> np.ndarray:
    """Return a mask of the strings in `text` that are null or, in lower case, among `tokens`."""
    return to_bool_mask(pc.is_in(pc.utf8_lower(text), pa.array([None, *tokens], pa.string())))


def parse_plain_numbers(column: Column, decimal: str | None) -> np.ndarray | None:
    """Cast `column` directly to floats, or return None if a cell needs more. This fast path avoids regexes."""
    if decimal is None or not pa.types.is_string(column.values.type):
        return None

    def cast(text: pa.Array) -> np.ndarray:
        """Cast `text` to floats, or raise ArrowInvalid."""
        if decimal == ",":  # a point must make the cast fail
            text = pc.replace_substring(pc.replace_substring(text, ".", "x"), ",", ".")
        pc.cast(text[:50], pa.float64())  # a failing cast is slow, so fail early
        return _to_floats(text)

    with suppress(pa.ArrowInvalid):
        return cast(column.values)
    with suppress(pa.ArrowInvalid):
        return cast(pc.if_else(is_missing(column.text), None, column.text))
    return None


def _to_floats(values: pa.Array) -> np.ndarray:
    """Cast `values` to float64, with NaN for nulls and infinities."""
    # Adding 0.0 turns -0.0 into 0.0, which would otherwise hash differently.
    floats = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0
    floats[np.isinf(floats)] = np.nan
    return floats


def _normalize_text(text: pa.Array) -> pa.Array:
    """Remove currency symbols from `text`, and standardize its minus signs and apostrophe thousands separators."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    text = pc.replace_substring_regex(text, r" ?\p{Sc} ?", "")
    text = pc.replace_substring_regex(text, "['\u2019]", " ")
    return pc.replace_substring_regex(text, r"^\((\d.*)\)$", r"-\1")  # accounting notation: (15) is -15


def _match_numbers(text: pa.Array, decimal: str) -> np.ndarray:
    """Return a mask of the strings in `text` that are valid numbers with the mark `decimal`."""
    groups = r"([, ]\d{2,3})*[, ]\d{3}" if decimal == "." else r"([. ]\d{3})+"  # Indian grouping has pairs: 1,23,456
    integer = r"\d+|[1-9]\d{0,2}" + groups
    return match_regex(text, rf"^[-+]?(({integer})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+| ?%)?$")


def _count_unambiguous(valid_with_point: np.ndarray, valid_with_comma: np.ndarray) -> Counter[str]:
    """Count, for each decimal mark, the cells that are valid only with that mark."""
    only_point, only_comma = valid_with_point & ~valid_with_comma, valid_with_comma & ~valid_with_point
    return Counter({".": int(only_point.sum()), ",": int(only_comma.sum())})


def _remove_substring(text: pa.Array, substring: str) -> pa.Array:
    """Remove every occurrence of `substring` from `text`."""
    return pc.replace_substring(text, substring, "")


def _strip_unit(text: pa.Array, unit: str) -> pa.Array:
    """Remove the suffix `unit` from `text`, ignoring letter case."""
    return pc.replace_substring_regex(text, rf"(?i)\Q{unit}\E$", "") if unit else text
