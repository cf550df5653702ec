"""The fingerprint by which a stored run recognises its training data."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any


def add_column_fingerprint(value_fingerprint: str, columns: Sequence[Any]) -> str:
    """Append a hash of the names in `columns` to `value_fingerprint`.

    A fitted model looks its columns up by name, so the names are part of the data.
    """
    return f"{value_fingerprint}-{hashlib.sha256(json.dumps([*map(str, columns)]).encode()).hexdigest()[:6]}"
