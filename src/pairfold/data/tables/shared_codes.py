"""Find the missing-value codes that a training table's columns share, and apply them to its features."""

import numpy as np

from pairfold.data.io.options import format_list, format_override
from pairfold.data.parsing.features import FeatureColumns
from pairfold.data.parsing.schema import ColumnSchema
from pairfold.data.parsing.sentinels import find_table_codes, select_column_codes
from pairfold.data.parsing.target import TrainingTarget


def find_shared_codes(columns: FeatureColumns, target: TrainingTarget) -> list[float]:
    """Return the missing-value codes that several of the numeric `columns` and `target` share."""
    evidence = [(numbers, schema.sentinels) for schema, numbers in _list_code_columns(columns)]
    return find_table_codes(evidence if target.numbers is None else [(target.numbers, target.sentinels), *evidence])


def apply_shared_codes(columns: FeatureColumns, table_codes: list[float]) -> None:
    """Make `table_codes` missing values in each of the numeric `columns` where they cannot be real, in place."""
    names, found_codes = [], set()
    for schema, numbers in _list_code_columns(columns):
        codes = select_column_codes(table_codes, numbers)
        schema.sentinels = sorted({*schema.sentinels, *codes})
        if (is_code := np.isin(numbers, codes)).any():
            columns.values[schema.name] = np.where(is_code, np.nan, numbers)
            schema.record_statistics(numbers)
            names.append(schema.name)
            found_codes.update(np.unique(numbers[is_code]).tolist())
    if names:
        texts = [f"{code:.15g}" for code in sorted(found_codes)]
        columns.cell_notes.insert(
            0,
            f"Read as missing values (a code that several columns share): {format_list(texts)} in "
            f"{format_list(names)}. To keep them: {format_override('numbers', names[:1])}",
        )


def _list_code_columns(columns: FeatureColumns) -> list[tuple[ColumnSchema, np.ndarray]]:
    """Return the schema and the values of each of the numeric `columns` that may have missing-value codes."""
    return [
        (schema, np.asarray(columns.values[schema.name]))
        for schema in columns.column_schemas
        if schema.kind == "number" and not columns.face_value and schema.name not in columns.sentinel_exempt
    ]
