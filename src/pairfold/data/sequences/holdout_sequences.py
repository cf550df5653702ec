"""Read a predefined test set of sequences, from the second of a pair of `.ts` files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pairfold.data.io.options import Reading, format_count
from pairfold.data.parsing.target_schema import Target
from pairfold.data.sequences.padded import ParsedSequences
from pairfold.data.sequences.ts_file import read_ts_file
from pairfold.data.tables.partitions import prefix_test_file_errors, read_test_targets
from pairfold.errors import InputError


def append_test_sequences(
    path: Path, reading: Reading, train: ParsedSequences, train_target: Target
) -> tuple[ParsedSequences, Target, list[str]]:
    """Return `train` followed by the sequences at `path`, their targets as `train_target` reads them, and warnings."""
    with prefix_test_file_errors():
        test = read_ts_file(path, reading)
        if test.labels is None:
            raise InputError(f"{path} has no targets to be scored on. For such sequences, use `predict`.")
        if len(test.channels) != len(train.channels):
            raise InputError(
                f"{path} has {format_count(len(test.channels), 'channel')}, and training has {len(train.channels)}."
            )
        test_targets, warnings = read_test_targets(test.labels, train_target, test.decimal)
    combined = replace(
        train,
        values=np.r_[train.values, test.values],
        max_length=max(train.max_length, test.max_length),
        rows=np.r_[train.rows, len(train.rows) + test.rows],
        notes=train.notes + [f"In the test rows: {note}" for note in test.notes] + test_targets.notes,
    )
    return combined, test_targets, warnings
