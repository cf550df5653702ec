"""Fit the schema of the target to the training rows: its task, classes, unit and missing-value codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from pairfold.data.io.cells import NOT_AVAILABLE, SPREADSHEET_ERRORS, Column, match_regex
from pairfold.data.io.column_names import tokenize_name
from pairfold.data.io.limits import MAX_CLASSES, check_limit
from pairfold.data.io.options import as_list, check_choice, format_count, format_list, format_override
from pairfold.data.parsing.categories import (
    FALSE_TOKENS,
    TRUE_TOKENS,
    merge_boolean_labels,
    normalize_labels,
    parse_labels,
)
from pairfold.data.parsing.letter_case import CaseSensitivity
from pairfold.data.parsing.numbers import is_missing
from pairfold.data.parsing.schema import CellFormat, ColumnSchema
from pairfold.data.parsing.sentinels import (
    compute_code_limit,
    find_sentinels,
    match_code_patterns,
    select_column_codes,
    select_target_codes,
)
from pairfold.data.parsing.target_schema import Target, TargetSchema, encode_classes
from pairfold.data.parsing.type_inference import infer_column_schema, is_code_column
from pairfold.data.task import TASKS, Binary, Multiclass, Regression, Task
from pairfold.errors import InputError, format_suggestion

MAX_INTEGER_CLASSES = 10  # up to this many distinct integers are classes, unless they are ratings or counts
CLASS_TOKENS = {"class", "label", "category", "type", "digit", "species"}
ORDINAL_TOKENS = {
    *("rating", "ratings", "star", "stars", "score", "quality", "satisfaction", "grade", "severity", "nps", "likert"),
    *("count", "counts", "cnt", "quantity", "qty", "total", "visits", "claims", "children", "rooms", "goals"),
}


@dataclass(frozen=True)
class TrainingTarget(Target):
    """The parsed target of the training rows, with its evidence on the missing-value codes of the table."""

    numbers: np.ndarray | None = None  # of every row; None if the settings or the column's type rule out codes
    sentinels: Sequence[float] = ()  # what `find_sentinels` finds in `numbers`

    def add_unseen_codes(self, codes: Sequence[float]) -> "TrainingTarget":
        """Return a copy whose schema also reads `codes`, which no `present` row has, as missing."""
        missing_codes = tuple(sorted({*self.schema.missing_codes, *codes}))
        return replace(self, schema=replace(self.schema, missing_codes=missing_codes))


def read_target(
    column: Column,
    *,
    task: str | None = None,
    positive: object = None,
    decimal: str | None = ".",
    no_target: Sequence[str] | None = None,
    case: CaseSensitivity | None = None,
    face_value: bool = False,
    table_codes: Sequence[float] = (),
) -> TrainingTarget:
    """Parse `column` as the target of the training rows, and infer the task unless `task` is given.

    `positive`, `decimal`, `no_target` and `face_value` are the `dataset.` settings of those names. `case` decides
    whether class labels are case-sensitive, and records that decision. `table_codes` are the missing-value codes that
    the table's columns share.
    """
    check_choice("task", task, [None, *TASKS])
    allow_units = task in (None, "regression") and not face_value
    notation = infer_column_schema(column, None, decimal) if allow_units else ColumnSchema(column.name, "number")
    numbers, unparseable = notation.read_numbers(column, CellFormat(decimal))
    has_codes = task != "regression" and (column.is_nominal or (not face_value and is_code_column(column, decimal)))
    detects_codes = no_target is None and task != "multiclass" and not (face_value or has_codes)
    sentinels, codes = find_sentinels(numbers) if detects_codes else [], []
    if no_target is None:
        present = ~_find_missing_targets(column, numbers, unparseable)
    else:
        present = ~is_missing(column.text, [token.lower() for token in as_list(no_target)])
    if detects_codes:
        codes = select_target_codes(sentinels, numbers) + select_column_codes(table_codes, numbers)
    elif not face_value:  # compare as numbers too, so that -999 matches -999.0
        codes = pd.to_numeric(pd.Series(as_list(no_target)), errors="coerce").dropna().astype(float).tolist()
    present &= ~np.isin(numbers, codes)
    if not present.any():
        raise InputError(f"The target '{column.name}' has no values.")
    missing_cells = column[np.flatnonzero(~present)]
    notes = [_describe_missing_targets(missing_cells)] if len(missing_cells) else []
    notes += _describe_possible_codes(column.name, numbers, [value for value in sentinels if value not in codes])
    all_numbers = numbers if detects_codes else None
    column, numbers = column[np.flatnonzero(present)], numbers[present]
    missing_values = missing_cells.dictionary_array.dictionary.to_pylist() + as_list(no_target)
    schema = TargetSchema(
        Regression(),
        missing_values=tuple(sorted({value.lower() for value in missing_values})),
        missing_codes=tuple(sorted({*codes})),
        code_limit=compute_code_limit(numbers) if detects_codes and not np.isnan(numbers).all() else None,
    )
    if task is None and infer_column_schema(column, None, face_value=face_value).kind == "date":
        raise InputError(
            f"The target holds dates or times, such as {column.describe_first_cell(present[present])}. Predict a "
            "number derived from them, such as the days since a start date, or set dataset.task=multiclass to treat "
            "each as a class."
        )

    distinct = np.unique(numbers[~np.isnan(numbers)])
    if task == "regression" or (task is None and not has_codes and _is_regression(column.name, numbers, distinct)):
        _check_regression_target(column, numbers, distinct, positive)
        if task is None and len(distinct) <= min(100, len(numbers) / 5) and (distinct == np.round(distinct)).all():
            notes.append(
                f"'{column.name}' is treated as a regression target; for classes, set dataset.task=multiclass."
            )
        if notation.unit:
            notes.append(f"'{column.name}' is in {notation.unit}.")
        schema = replace(schema, unit=notation.unit, notation=notation)
        return TrainingTarget(schema, numbers, present, notes, numbers=all_numbers, sentinels=sentinels)

    cased = (case or CaseSensitivity()).is_case_sensitive(column)
    labels = raw_labels = parse_labels(column, cased=cased)
    if task != "multiclass" and not cased:
        labels = merge_boolean_labels(raw_labels)
    if len(labels.categories) == 1:
        raise _make_single_class_error(labels[0], missing_cells, case)
    if len(labels.categories) < len(raw_labels.categories):
        notes.append(
            f"{format_list(raw_labels.categories.tolist(), 12)} in '{column.name}' are read as the pair "
            f"{' and '.join(labels.categories)}; to keep them distinct, set dataset.task=multiclass."
        )
    if not np.isnan(numbers).any():  # sort numerically, so that 10 comes after 9
        _, first_rows = np.unique(labels.codes, return_index=True)
        labels = labels.reorder_categories(labels.categories[np.argsort(numbers[first_rows], kind="stable")])
        if task is None and not column.is_nominal and len(distinct) > 2:
            notes.append(
                f"The {len(distinct)} numbers in '{column.name}' are treated as classes; for regression, "
                "set dataset.task=regression."
            )
    classification = _build_classification_task(column.name, labels, task, positive)
    targets = labels.reorder_categories(classification.labels).codes.astype(np.int64)
    if rare := [label for label, count in zip(classification.labels, np.bincount(targets), strict=True) if count < 5]:
        notes.append(f"Classes with fewer than 5 rows: {format_list(rare)}.")
    schema = replace(schema, task=classification, case_sensitive=cased)
    return TrainingTarget(schema, targets, present, notes, numbers=all_numbers, sentinels=sentinels)


def _find_missing_targets(column: Column, numbers: np.ndarray, unparseable: np.ndarray) -> np.ndarray:
    """Return a mask of the missing cells of `column`, given its parsed `numbers` and `unparseable` cells.

    In a non-numeric target, 'None' can be a class, and so can 'NA' among codes such as 'EU'.
    """
    if unparseable.sum() < (~np.isnan(numbers)).sum():
        return np.isnan(numbers) & ~unparseable
    labels = column.text.filter(unparseable).unique()
    tokens = NOT_AVAILABLE + SPREADSHEET_ERRORS
    is_upper_case = match_regex(labels, "^[A-Z]{2,5}$").all()
    if is_upper_case and set(normalize_labels(labels.to_pylist())).isdisjoint(TRUE_TOKENS + FALSE_TOKENS):
        tokens.remove("na")
    return is_missing(column.text, tokens)


def _describe_missing_targets(missing_cells: Column) -> str:
    """Return the summary line for the rows of `missing_cells`, with the values that were read as missing."""
    note = f"Dropped {format_count(len(missing_cells), 'row')} without a target"
    if tokens := missing_cells.text.drop_null().unique().to_pylist():
        note += f" (blank or {format_list(tokens)}; dataset.no_target sets these values)"
    return f"{note}."


def _describe_possible_codes(name: str, numbers: np.ndarray, extremes: list[float]) -> list[str]:
    """Return a summary line if one of `extremes`, which stay among the `numbers` of the target `name`, is like 999."""
    if not (values := np.array(extremes)[match_code_patterns(extremes)].tolist()):
        return []
    texts, row_count = [f"{value:.15g}" for value in values], int(np.isin(numbers, values).sum())
    return [
        f"'{name}' is {format_list(texts)} in {format_count(row_count, 'row')}, far above its other values. "
        f"If that marks a missing target: {format_override('no_target', texts)}"
    ]


def _make_single_class_error(label: str, missing_cells: Column, case: CaseSensitivity | None) -> InputError:
    """Return the error for a target whose only class is `label`.

    The second class may have been read as `missing_cells` or merged by `case`, so the message names both.
    """
    sentences = [f"The target '{missing_cells.name}' has a single class, '{label}', so there is nothing to predict."]
    if len(missing_cells):
        sentences.append(_describe_missing_targets(missing_cells))
        if missing_cells.text.null_count < len(missing_cells):
            sentences.append(f"To make those values classes, set {format_override('no_target', [])}")
        else:
            sentences.append("A blank is never a class: if it means the other one, write a label in those cells.")
    if case:
        sentences += case.get_notes()
    return InputError(" ".join(sentences))


def _is_regression(name: str, numbers: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether the target `name` is numeric, from its `numbers` (NaN for words) and their `distinct` values."""
    is_word = np.isnan(numbers)
    if len(distinct) <= 2 or is_word.mean() > 0.5 or (is_word.any() and len(distinct) <= MAX_INTEGER_CLASSES):
        return False
    if (distinct != np.round(distinct)).any() or 2 * len(distinct) > len(numbers):
        return True
    return not is_class_column_name(name) and (len(distinct) > MAX_INTEGER_CLASSES or _is_ordinal_name(name))


def _check_regression_target(column: Column, numbers: np.ndarray, distinct: np.ndarray, positive: object) -> None:
    """Raise InputError if `column` has a non-numeric cell or one `distinct` value, or if `positive` is set."""
    if (is_word := np.isnan(numbers)).any():
        raise InputError(
            f"The target is not a number at {column.describe_first_cell(is_word)}. Correct it, list such values in "
            "dataset.no_target, or set dataset.task=multiclass."
        )
    if positive is not None:
        raise InputError(f"dataset.positive needs two classes, but '{column.name}' is a regression target.")
    if len(distinct) == 1:
        raise InputError(f"The target '{column.name}' has a single value, so there is nothing to predict.")


def is_class_column_name(name: str) -> bool:
    """Return whether the column `name` ends in a word such as class or label."""
    return tokenize_name(name)[-1] in CLASS_TOKENS


def _is_ordinal_name(name: str) -> bool:
    """Return whether `name` suggests a rating or a count: `stars` and `n_calls` do, and `line_number` does not."""
    tokens = tokenize_name(name)
    is_count = len(tokens) > 1 and tokens[0] in ("n", "nb", "number", "num")
    return is_count or (bool(ORDINAL_TOKENS & {tokens[0], tokens[-1]}) and tokens[-1] not in ("id", "code"))


def _build_classification_task(name: str, labels: pd.Categorical, task: str | None, positive: object) -> Task:
    """Return the binary or multiclass task for `labels`, the target `name`, and validate `task` and `positive`."""
    n_classes = len(labels.categories)
    check_limit(MAX_CLASSES, n_classes, f"classes in '{name}'", "Is that the right target?")
    classes = tuple(labels.categories)
    if n_classes == len(labels) > 2:
        raise InputError(f"Every row has a different class in '{name}'. Is that the right target?")
    if n_classes > 2 and (task == "binary" or positive is not None):
        setting = "dataset.task=binary" if task == "binary" else "dataset.positive"
        raise InputError(f"{setting} needs two classes, but '{name}' has {n_classes}: {format_list(classes)}.")
    if n_classes > 2 or (task == "multiclass" and positive is None):
        return Multiclass(classes)
    index = _find_positive_index(classes, np.bincount(labels.codes), positive)
    return Binary((classes[1 - index], classes[index]))


def _find_positive_index(classes: tuple[str, ...], counts: np.ndarray, positive: object) -> int:
    """Return the index in `classes` of `positive`, or else of the class that means true, or else of the rarer one."""
    if positive is not None:
        [index] = encode_classes(Column("positive", pa.array([str(positive)]), np.ones(1, int)), classes).tolist()
        if index < 0:
            suggestion = format_suggestion(str(positive), classes)
            raise InputError(f"dataset.positive: there is no class '{positive}'. {suggestion}")
        return int(index)
    keys = normalize_labels(classes)
    values = pd.to_numeric(pd.Series(keys), errors="coerce")  # 1.0E+00 is 1
    keys = [key if np.isnan(value) else f"{value:g}" for key, value in zip(keys, values, strict=True)]
    for index in (0, 1):
        if keys[index] in TRUE_TOKENS and keys[1 - index] in FALSE_TOKENS:
            return index
    return int(counts[1] <= counts[0])
