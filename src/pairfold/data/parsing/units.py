"""Parse numbers with units: 12 kg, mixed units such as 500 g and 2 kg, and sums such as 2h 50m or 5 ft 11 in."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column, match_regex, to_bool_mask
from pairfold.data.parsing.numbers import is_missing, parse_numbers

DAY = 86_400
# One dict for each dimension (time, mass, length, volume, data size): space-separated unit names -> size.
UNIT_SIZES: list[dict[str, float]] = [
    {
        "ms": 0.001,
        "s sec second": 1,
        "m min minute": 60,
        "h hr hour": 3600,
        "d day": DAY,
        "w wk week": 7 * DAY,
        "mo month": 30.4375 * DAY,
        "y yr year": 365.25 * DAY,
    },
    {"mg": 0.001, "g gram": 1, "kg kilo": 1000, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1, "cm": 10, "m metre meter": 1000, "km": 1e6, "in": 25.4, "ft feet": 304.8, "mi mile": 1_609_344},
    {"ml cc": 1, "cl": 10, "l litre liter": 1000},
    {prefix + unit: size * 1024**n for n, prefix in enumerate("kmgt") for unit, size in (("b", 8), ("bit", 1))},
]
# The same, with one key for each spelling, including plurals and abbreviations with a full stop.
UNIT_FAMILIES = [
    {
        name + ending: size
        for names, size in sizes.items()
        for name in names.split()
        for ending in (("", ".", "s", "s.") if len(name) > 1 else ("", "."))
    }
    for sizes in UNIT_SIZES
]
MULTIPLES = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9, "bn": 1e9}  # used only if k occurs: 10m alone may be metres
TERM = r"^(?P<number>[-+\p{Sc}]*\d[\d.,'%\p{Sc}\pZ]*?)\pZ*(?P<unit>[\pL°][\pL/²³ .]*)?$"
MIN_UNIT_COVERAGE = 0.75  # the fraction of cells that a single unit must cover
MIN_FAMILY_COVERAGE = 0.9  # higher, since three of the playing cards 7h, 7d, 7s and 7c look like durations


def find_units(sample: Column, forced: bool = False) -> tuple[str, dict[str, float | None]]:
    """Return the most frequent unit in `sample` and, if several units apply, the factor that converts each to it.

    A factor of None leaves the number unconverted. If `forced`, the column is known to be numeric, so no minimum
    fraction of its cells has to share a unit.
    """
    text = sample.text.filter(~is_missing(sample.text))
    cell_indices, _, units = _split_terms(text)
    counts = Counter(units.drop_null().sort().to_pylist())
    if not set(counts) - {""}:
        return "", {}

    def compute_coverage(family: Mapping[str, float]) -> float:
        """Return the fraction of cells whose units all belong to `family`."""
        in_family = to_bool_mask(pc.is_in(units, pa.array(list(family))))
        return 1 - len(np.unique(cell_indices[~in_family])) / len(text)

    [(top_unit, _)] = counts.most_common(1)
    families = [{top_unit: 1.0}, *UNIT_FAMILIES]
    if "k" in counts:
        families.append(MULTIPLES)
    if not forced:
        families = [
            family
            for family in families
            if compute_coverage(family) >= (MIN_FAMILY_COVERAGE if len(family) > 1 else MIN_UNIT_COVERAGE)
        ]
    if not families:
        return "", {}
    family = max(families, key=compute_coverage)
    base_unit = max((unit for unit in counts if unit in family), key=counts.__getitem__, default="")
    scales: dict[str, float | None] = {unit: size / family.get(base_unit, 1) for unit, size in family.items()}
    if forced:
        single_term_units = units.filter(np.bincount(cell_indices)[cell_indices] == 1).drop_null()
        scales = dict.fromkeys(single_term_units.sort().to_pylist()) | scales
    return base_unit, scales if len(scales) > 1 else {}


def parse_in_units(
    column: Column, scales: Mapping[str, float | None], decimal: str | None, settled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Parse each cell of `column` as a sum of terms in the units of `scales`. Otherwise like `parse_numbers`."""
    encoded = column.text.dictionary_encode(null_encoding="encode")
    row_indices, distinct = encoded.indices.to_numpy(), encoded.dictionary
    cell_indices, digits, units = _split_terms(distinct)
    first_lines = column.lines[np.unique(row_indices, return_index=True)[1]]
    terms = Column(column.name, digits, first_lines[cell_indices], column.line_label)
    numbers, _ = parse_numbers(terms, decimal, settled=settled)
    factors = units.to_pandas().map({unit: factor or 1.0 for unit, factor in scales.items()}).to_numpy(float)
    amounts = np.where(numbers == 0, 0, np.abs(numbers) * factors)
    is_negative = match_regex(distinct, r"^\p{Sc}?-")
    sums = np.where(is_negative, -1, 1) * np.bincount(cell_indices, amounts, len(distinct)) + 0.0  # no -0.0
    return sums[row_indices], (np.isnan(sums) & ~is_missing(distinct))[row_indices]


def has_unit(column: Column, units: list[str]) -> np.ndarray:
    """Return a mask of the cells of `column` that have a term in one of `units`."""
    cell_indices, _, term_units = _split_terms(column.text)
    return np.bincount(cell_indices, to_bool_mask(pc.is_in(term_units, pa.array(units))), len(column)) > 0


def normalize_bit_units(text: pa.Array) -> pa.Array:
    """Rewrite Mb as Mbit and MBps as MB/s in `text`, so that case-insensitive matching tells bits from bytes."""
    text = pc.replace_substring_regex(text, r"(\d\pZ*[KMGT])b\b", r"\1bit")
    return pc.replace_substring_regex(text, r"(\d\pZ*[kKMGT]B)ps\b", r"\1/s")


def _split_terms(text: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """Split `text` into terms, and return each term's cell index, number and unit. A non-numeric term has nulls."""
    text = pc.utf8_lower(normalize_bit_units(text.fill_null("")))
    text = pc.replace_substring_regex(text, r"^p(?:t|(\d+d)t?)", r"\1")  # an ISO 8601 duration: PT2H50M
    text = pc.replace_substring_regex(text, r"(days?,? \d+):(\d\d):(\d\d[.\d]*)$", r"\1h\2m\3s")  # a pandas Timedelta
    text = pc.replace_substring_regex(text, r"^(\d+h ?\d\d)$", r"\1m")
    terms = pc.split_pattern(pc.replace_substring_regex(text, r"(\pL\.?)[ ,]*(\d)", "\\1\n\\2"), "\n")
    groups = pc.extract_regex(terms.flatten(), TERM)
    return pc.list_parent_indices(terms).to_numpy(), pc.struct_field(groups, "number"), pc.struct_field(groups, "unit")
