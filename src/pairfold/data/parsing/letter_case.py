"""Decide whether values that differ only in letter case are one category (Male, male) or several (AA, Aa, aa)."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column
from pairfold.data.io.options import format_list, format_override
from pairfold.data.parsing.categories import FALSE_TOKENS, TRUE_TOKENS, normalize_label_array, parse_labels

CODE = re.compile(r".{1,2}|(?:(\w)\1)+")  # short, or a genotype such as AaBb
# A spelling with fewer rows, or with a smaller fraction of its category's rows, is a typo.
MIN_ROWS = 3
MIN_FRACTION = 0.1


@dataclass
class CaseSensitivity:
    """Decides whether each column is case-sensitive, and records an example for the summary."""

    sensitive: Collection[str] | None = None  # dataset.case_sensitive; None means inferred from the cells
    distinct: dict[str, str] = field(default_factory=dict)  # column name -> spellings that stay distinct
    merged: dict[str, str] = field(default_factory=dict)  # column name -> spellings that are merged

    def is_case_sensitive(self, column: Column) -> bool:
        """Return whether letter case distinguishes the categories of `column`, and record the decision."""
        is_sensitive = column.name in (self.sensitive or ())
        spellings = column.dictionary_array.dictionary
        if len(pc.utf8_lower(spellings).unique()) == len(spellings):
            return is_sensitive
        counts = pd.Series(parse_labels(column, cased=True)).value_counts()
        keys = pd.Index(normalize_label_array(pa.array(counts.index, pa.string())).to_pandas())
        if self.sensitive is None:
            is_sensitive = column.is_nominal or _has_case_sensitive_codes(counts.set_axis(keys))
        if keys.has_duplicates:
            variants = counts.index[keys == keys[keys.duplicated()][0]]
            examples = self.distinct if is_sensitive else self.merged
            examples[column.name] = "/".join(variants[:3])
        return is_sensitive

    def get_notes(self) -> list[str]:
        """Return the summary lines on merged and distinct spellings, each with the override that reverses it."""
        notes = []
        sensitive = list(self.distinct if self.sensitive is None else self.sensitive)
        if self.merged:
            override = format_override("case_sensitive", [*sensitive, next(iter(self.merged))])
            notes.append(
                f"Merged ignoring letter case: {_format_examples(self.merged)}. To keep them distinct: {override}"
            )
        if self.distinct:
            first_name = next(iter(self.distinct))
            override = format_override("case_sensitive", [name for name in sensitive if name != first_name])
            notes.append(f"Case-sensitive categories: {_format_examples(self.distinct)}. To merge them: {override}")
        return notes


def _format_examples(examples: dict[str, str]) -> str:
    """Format `examples` as a list such as 'sex (Male/male)'."""
    return format_list([f"{name} ({example})" for name, example in examples.items()])


def _has_case_sensitive_codes(counts: pd.Series) -> bool:
    """Return whether the case variants in `counts` are distinct codes rather than typos.

    `counts` holds the row count of each spelling in descending order, indexed by its case-insensitive key.
    """
    variants, n_categories = counts[counts.index.duplicated()], counts.index.nunique()
    keys = variants.index.unique()
    if not all(CODE.fullmatch(key) and key not in TRUE_TOKENS + FALSE_TOKENS for key in keys):
        return False
    if n_categories == 1:
        return bool((variants >= MIN_ROWS).any())
    if 2 * len(keys) > n_categories:  # inconsistent typing affects most categories, as in M, m, F, f
        return False
    totals = counts.groupby(level=0).sum()[variants.index].to_numpy()
    return bool((variants >= np.maximum(MIN_ROWS, MIN_FRACTION * totals)).any())
