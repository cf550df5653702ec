"""Column lookup and dataset naming, shared by the text and sequence loaders."""

from pathlib import Path

import pandas as pd

from pairfold.data.io.cells import Cells
from pairfold.data.io.column_names import match_name
from pairfold.data.io.options import as_list
from pairfold.data.io.readers import Source
from pairfold.errors import InputError


def resolve_column_roles(cells: Cells, **roles: object) -> dict[str, list[str]]:
    """Map each setting in `roles` to the columns of `cells` that it names. No column may have two roles."""
    role_by_column: dict[str, str] = {}
    for role, setting in roles.items():
        for requested_name in as_list(setting):
            try:
                name = match_name(requested_name, cells.names)
            except InputError as error:
                raise InputError(f"dataset.{role}: {error}") from None
            if role_by_column.setdefault(name, role) != role:
                raise InputError(f"'{name}' cannot be both dataset.{role_by_column[name]} and dataset.{role}.")
    return {role: [name for name in role_by_column if role_by_column[name] == role] for role in roles}


def get_dataset_name(source: Source, kind: str) -> str:
    """Return the file stem of `source`, or `kind` if `source` is a DataFrame."""
    return kind if isinstance(source, pd.DataFrame) else Path(str(source).removesuffix(".gz")).stem
