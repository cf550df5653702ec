"""Read a predefined split from a column that labels each row as train, validation or test."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from pairfold.data.io.cells import Cells, Column, to_bool_mask
from pairfold.data.io.column_names import normalize_name, tokenize_name
from pairfold.data.io.options import format_count
from pairfold.data.parsing.categories import parse_booleans
from pairfold.errors import InputError

ROLE_BY_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "valid"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
HEAD_ROWS = 20


def read_split(column: Column, target: Column) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the test rows in `column`, and notes. Without test rows, the validation rows are used.

    A row needs a valid role only if it has a `target`.
    """
    roles = _parse_roles(column)
    if (unknown := (roles == "") & to_bool_mask(target.text.is_valid())).any():
        raise InputError(
            "dataset.split: every row must say train, valid or test, but there is "
            f"{column.describe_first_cell(unknown)}. Booleans are accepted in a column with a name like is_test."
        )
    n_train, n_valid, n_test = (int(np.sum(roles == role)) for role in ("train", "valid", "test"))
    if not n_train or not n_valid + n_test:
        raise InputError(f"dataset.split: no row says {'test' if n_train else 'train'} in '{column.name}'.")
    if not n_test:
        return roles == "valid", [f"No row says test in '{column.name}', so the validation rows are scored."]
    if not n_valid:
        return roles == "test", []
    return roles == "test", [
        f"The training rows include {format_count(n_valid, 'validation row')}; "
        "early stopping uses 15 % of the combined rows."
    ]


def find_split_columns(cells: Cells, excluded: Collection[str]) -> Iterator[str]:
    """Yield the columns of `cells`, except `excluded`, that hold only split roles: train and at least one other."""
    for name, head in zip(cells.names, cells.table[:HEAD_ROWS].columns, strict=True):
        is_string = pa.types.is_string(head.type) or pa.types.is_dictionary(head.type)
        if not is_string or name in excluded:
            continue
        if all(_parse_role(cell) for cell in head.to_pylist() if (cell or "").strip()):
            roles = set(map(_parse_role, cells.column(name).dictionary_array.dictionary.to_pylist()))
            if "train" in roles and len(roles) > 1 and "" not in roles:
                yield name


def _parse_role(value: str) -> str:
    """Return the role that `value` names: 'train', 'valid' or 'test', or else ''."""
    return ROLE_BY_NAME.get(normalize_name(value).replace("-", "").rstrip(".").removesuffix("set"), "")


def _parse_roles(column: Column) -> np.ndarray:
    """Return the role of each row of `column`, or '' where it has none."""
    values = column.dictionary_array.dictionary.to_pylist()
    roles = [*map(_parse_role, values)]
    roles_in_name = {*map(_parse_role, tokenize_name(column.name))} - {""}
    if len(roles_in_name) == 1 and not any(roles):  # booleans, in a column such as is_test
        true_role = roles_in_name.pop()
        role_by_flag = {1: true_role, 0: "test" if true_role == "train" else "train"}
        roles = [role_by_flag.get(flag, "") for flag in parse_booleans(values)]
    return np.array([*roles, ""])[column.dictionary_array.indices.fill_null(-1).to_numpy()]
