"""Load multichannel sequences of unequal length, from a long table or a `.ts` file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.column_lookup import get_dataset_name
from pairfold.data.dataset import Dataset, NewRows
from pairfold.data.encoders.padding import Ragged
from pairfold.data.io.column_names import tokenize_name
from pairfold.data.io.options import Reading, as_list, check_choice, format_count, format_list, format_override
from pairfold.data.io.readers import Source, read_cells
from pairfold.data.kind import DataKind
from pairfold.data.parsing.numbers import get_default_decimal_mark
from pairfold.data.parsing.target import read_target
from pairfold.data.parsing.target_schema import SCHEMA_KEY, StoredSchema
from pairfold.data.sequences.holdout_sequences import append_test_sequences
from pairfold.data.sequences.long_table import ColumnRoles, read_long_table
from pairfold.data.sequences.new_table import build_format_schema, read_new_table
from pairfold.data.sequences.padded import ParsedSequences, to_features
from pairfold.data.sequences.ts_file import read_ts_file
from pairfold.data.splitting.duplicates import group_duplicates, hash_rows
from pairfold.data.splitting.overlap import get_overlap_warnings
from pairfold.data.splitting.strategy import AUTO, choose_split_strategy, is_near_setting
from pairfold.data.tables.split_keys import (
    extract_group_column,
    get_group_column_name,
    list_group_candidates,
    read_groups,
)
from pairfold.errors import InputError


def load_sequences(
    *,
    path: Source,
    test: Source | None = None,
    id: str | None = None,
    time: str | None = None,
    target: str | None = None,
    channels: Sequence[str] = (),
    drop: Sequence[str] = (),
    group: str | None = AUTO,
    task: str | None = None,
    positive: str | None = None,
    no_target: Sequence[str] | None = None,
    padded: bool = False,
    stored_schema: StoredSchema | None = None,
    **reader_options: Any,
) -> Dataset:
    """Load the labelled sequences at `path`. docs/data-types.md describes the settings.

    `reader_options` are the fields of `Reading`. `stored_schema` is no setting: a stored run gives it, to get its
    rows back.
    """
    check_choice("padded", padded, [False, True])
    reading = Reading(**reader_options)
    if test is not None and not (_is_ts_file(path) and _is_ts_file(test)):
        raise InputError("For sequences, dataset.path and dataset.test must both be .ts files.")
    if _is_ts_file(path):
        if id or time or channels or drop or not (group in (AUTO, None) or is_near_setting(group)):
            raise InputError("A .ts file has no columns for dataset.id, time, channels, drop or group to name.")
        parsed = read_ts_file(Path(str(path)).expanduser(), reading)
    else:
        roles = ColumnRoles(
            id or "id", time, as_list(channels), target or "label", get_group_column_name(group), as_list(drop)
        )
        parsed = _read_training_table(path, roles, reading, stored_schema)
    if parsed.labels is None:
        raise InputError(f"{path} has no targets: it says neither @classLabel true nor @targetLabel true.")
    if stored_schema:
        parsed_target = stored_schema.read_target(parsed.labels, parsed.decimal)
    else:
        parsed_target = read_target(
            parsed.labels,
            task=task or parsed.task,
            positive=positive,
            decimal=parsed.decimal,
            no_target=no_target,
            face_value=reading.face_value,
        )
    present, targets, is_test = np.flatnonzero(parsed_target.present), parsed_target.targets, None
    excluded_rows = Counter(parsed_target.excluded_rows)
    warnings: list[str] = []
    if test is not None:
        test_path = Path(str(test)).expanduser()
        parsed, test_targets, warnings = append_test_sequences(test_path, reading, parsed, parsed_target)
        present = np.flatnonzero(np.r_[parsed_target.present, test_targets.present])
        targets, is_test = np.r_[targets, test_targets.targets], present >= len(parsed_target.present)
        excluded_rows += Counter(test_targets.excluded_rows)
    values = to_features(parsed.values[present], parsed.max_length if padded else None)
    constant_columns, candidate_columns = parsed.constant_columns, []
    if constant_columns and group == AUTO:
        candidate_columns = [constant_columns.column(name)[present] for name in constant_columns.names]
    strategy = choose_split_strategy(
        values,
        parsed_target.targets,
        hash_rows(values),
        group=group,
        group_candidates=list_group_candidates({}, candidate_columns),
    )
    if get_group_column_name(strategy.resolved.get("group")):  # reread with the resolved group, which is not a channel
        parsed = _read_training_table(path, replace(roles, group=strategy.group), reading, stored_schema)
        values = to_features(parsed.values[present], parsed.max_length if padded else None)
    groups, notes = strategy.near_duplicate_groups, parsed.notes + parsed_target.notes
    if column := parsed.groups or (constant_columns and extract_group_column(constant_columns, strategy.group)):
        groups, note = read_groups(column[present])
        notes.append(note)
    groups, duplicate_notes = group_duplicates(hash_rows(values), groups, noun="sequences")
    if _is_ts_file(path) or channels:
        warnings = warnings + get_overlap_warnings(is_test, strategy, strategy.near_duplicate_groups, groups)
    else:
        warnings = _get_channel_warnings(
            Ragged.from_features(values), parsed.channels, has_time=bool(parsed.schema["time"])
        )
    return Dataset(
        get_dataset_name(path, "sequences"),
        values,
        targets,
        parsed_target.task,
        "sequences",
        rows=parsed.rows[present],
        feature_names=parsed.channels,
        groups=groups,
        is_test=is_test,
        notes=[f"Channels ({len(parsed.channels)}): {format_list(parsed.channels)}.", *notes, *duplicate_notes],
        warnings=warnings,
        schema={
            "channels": parsed.channels,
            "padded": padded,
            SCHEMA_KEY: parsed_target.schema.to_dict(),
            **parsed.schema,
        },
        resolved=strategy.resolved,
        choices=strategy.explanations,
        excluded_rows=dict(excluded_rows),
    )


def read_new_sequences(
    source: Source, schema: dict[str, Any], keep: Sequence[str] = (), **reader_options: Any
) -> Iterator[NewRows]:
    """Yield the sequences in `source` as one chunk for prediction, with the columns `keep` passed through.

    `reader_options` are fields of `Reading`, for a file whose format differs from the training file's.
    """
    if _is_ts_file(source):
        if set(keep) - {"id"}:
            raise InputError("A .ts file has no columns to keep.")
        parsed = read_ts_file(Path(str(source)).expanduser(), Reading(**reader_options))
    else:
        parsed = read_new_table(source, schema, as_list(keep), reader_options)
    if len(parsed.channels) != len(schema["channels"]):
        raise InputError(
            f"{source} has {format_count(len(parsed.channels), 'channel')}, "
            f"and the run's data has {len(schema['channels'])}."
        )
    yield NewRows(
        to_features(parsed.values, parsed.max_length if schema.get("padded", True) else None), parsed.passthrough
    )


def _read_training_table(
    path: Source, roles: ColumnRoles, reading: Reading, stored_schema: StoredSchema | None
) -> ParsedSequences:
    """Read the long table at `path`, and record its file format in the schema."""
    keep_non_data_rows = bool(stored_schema and stored_schema.keeps_non_data_rows)
    cells = read_cells(path, [str(roles.id), str(roles.target)], reading, keep_non_data_rows=keep_non_data_rows)
    parsed = read_long_table(cells, roles, reading, get_default_decimal_mark(cells.separator))
    parsed.schema |= build_format_schema(cells, str(roles.target), reading, parsed.decimal)
    return parsed


def _get_channel_warnings(sequences: Ragged, names: list[str], *, has_time: bool) -> list[str]:
    """Return warnings about inferred channels of `sequences` that look like a group or a time column."""
    warnings = []
    for name, channel in zip(names, sequences.values.T, strict=True):
        lowest, highest = np.fmin.reduceat(channel, sequences.starts), np.fmax.reduceat(channel, sequences.starts)
        if not (lowest < highest).any() and 2 < len(np.unique(lowest)) <= len(sequences) / 2:
            warnings.append(
                f"The channel '{name}' is constant within each sequence. If it identifies a subject or another group, "
                f"the scores are optimistic: set {format_override('group', name)}"
            )
        elif not has_time and {"time", "timestamp", "step", "t", "date"} & set(tokenize_name(name)):
            warnings.append(
                f"The channel '{name}' looks like a time. To order the steps: {format_override('time', name)}"
            )
    return warnings


def _is_ts_file(source: Source) -> bool:
    """Return whether `source` is the path of a `.ts` file."""
    return not isinstance(source, pd.DataFrame) and str(source).lower().endswith((".ts", ".ts.gz"))


KIND = DataKind(
    read_new_sequences, net_encoder="Steps", baseline_encoder="Summaries", noun="sequences", suffixes=(".ts",)
)
