"""Load a text dataset from a table: one column of texts and one of targets."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.column_lookup import get_dataset_name, resolve_column_roles
from pairfold.data.dataset import Dataset, NewRows
from pairfold.data.io.cells import extract_raw_columns
from pairfold.data.io.column_names import normalize_name
from pairfold.data.io.notes import get_file_notes, get_non_data_notes
from pairfold.data.io.options import Reading, as_list, format_count
from pairfold.data.io.readers import Source, read_chunks
from pairfold.data.kind import DataKind
from pairfold.data.parsing.free_text import parse_texts
from pairfold.data.parsing.numbers import get_default_decimal_mark, infer_decimal_mark
from pairfold.data.parsing.target import read_target
from pairfold.data.parsing.target_schema import StoredSchema
from pairfold.data.splitting.duplicates import group_duplicates
from pairfold.data.splitting.overlap import get_overlap_warnings
from pairfold.data.splitting.strategy import AUTO, choose_split_strategy
from pairfold.data.tables.leaks import find_suspected_leaks
from pairfold.data.tables.new_rows import assign_training_names
from pairfold.data.tables.partitions import read_partitions
from pairfold.data.tables.split_keys import get_group_column_name, list_group_candidates, read_groups
from pairfold.errors import InputError

log = logging.getLogger(__name__)
TEXTS_PER_CHUNK = 8192  # an encoded text takes far more memory than its source


def load_text(
    *,
    path: Source,
    text: str,
    target: str,
    test: Source | None = None,
    split: str | None = AUTO,
    weight: str | None = None,
    group: str | None = AUTO,
    keep: Sequence[str] = (),
    task: str | None = None,
    positive: str | None = None,
    no_target: Sequence[str] | None = None,
    stored_schema: StoredSchema | None = None,
    **reader_options: Any,
) -> Dataset:
    """Load the columns `text` and `target` of the table at `path`. `reader_options` are the fields of `Reading`.

    `stored_schema` is no setting: a stored run gives it, to get its rows back.
    """
    reading = Reading(**reader_options)
    roles = {"target": target, "text": text, "group": get_group_column_name(group)}
    partitions = read_partitions(
        path,
        [str(text), str(target)],
        reading,
        roles,
        test=test,
        split=split,
        weight=weight,
        stored_schema=stored_schema,
    )
    cells = partitions.cells_to_parse
    role_columns = resolve_column_roles(cells, **roles)
    [text], [target] = role_columns["text"], role_columns["target"]
    if other_names := [name for name in as_list(keep) if normalize_name(name) != normalize_name(text)]:
        raise InputError(f"dataset.keep lists '{other_names[0]}', but the only feature is the text column '{text}'.")
    notes = get_file_notes(cells, target, reading)
    decimal = reading.decimal or infer_decimal_mark([cells.column(target)], get_default_decimal_mark(cells.separator))
    if stored_schema:
        parsed_target = stored_schema.read_target(cells.column(target), decimal)
    else:
        parsed_target = read_target(
            cells.column(target),
            task=task,
            positive=positive,
            decimal=decimal,
            no_target=no_target,
            face_value=reading.face_value,
        )
    cells, partitions = cells[parsed_target.present], partitions.attach_targets(parsed_target, decimal)

    texts = parse_texts(cells.column(text))
    if (n_blank := int((texts == "").sum())) == len(texts):
        raise InputError(f"dataset.text: the column '{text}' is empty.")
    notes += parsed_target.notes + partitions.notes
    if n_blank:
        notes.append(f"The text is blank in {format_count(n_blank, 'row')}.")
    labels, confirmed = parsed_target.task.labels, [text] if as_list(keep) else []
    leaks = find_suspected_leaks(
        pd.DataFrame({text: texts}, dtype=object), parsed_target.targets, target, labels, {}, confirmed
    )
    if partitions.test:
        with partitions.prefix_test_errors():
            texts = np.r_[texts, parse_texts(partitions.test.cells.column(text))]
    # Each blank text gets a unique key, so that blanks do not count as duplicates.
    keys = [document.casefold() or f" {i}" for i, document in enumerate(texts)]
    other_columns = [cells.column(name) for name in cells.names if group == AUTO and name not in (text, target)]
    strategy = choose_split_strategy(
        texts, parsed_target.targets, keys, group=group, group_candidates=list_group_candidates({}, other_columns)
    )
    named_groups = strategy.near_duplicate_groups
    if column := partitions.get_group_column(strategy.group):
        named_groups, note = read_groups(column)
        notes.append(note)
    groups, duplicate_notes = group_duplicates(keys, named_groups, noun="texts")
    schema: dict[str, Any] = {"text": text, "quotes": reading.quotes, "encoding": reading.encoding}
    schema |= partitions.build_schema(parsed_target.schema)
    if not reading.header:
        schema |= {"columns": list(partitions.train.cells.names), "target": target, "separator": cells.separator}
    return Dataset(
        get_dataset_name(path, "text"),
        texts,
        partitions.targets,
        parsed_target.task,
        "text",
        rows=partitions.rows,
        feature_names=[text],
        groups=groups,
        weights=partitions.weights,
        is_test=partitions.is_test,
        notes=notes + duplicate_notes,
        warnings=partitions.warnings + get_overlap_warnings(partitions.is_test, strategy, named_groups, groups),
        schema=schema,
        resolved=strategy.resolved,
        choices=strategy.explanations,
        suspected_leaks=leaks,
        excluded_rows=dict(partitions.excluded_rows),
    )


def read_new_texts(source: Source, schema: dict[str, Any], keep: Sequence[str] = ()) -> Iterator[NewRows]:
    """Yield the text column of `source` in chunks for prediction, with the columns `keep` passed through."""
    # Reuse the training separator: without a header, commas in a single text column would be detected as separators.
    reading = Reading(
        "columns" not in schema, schema.get("separator"), schema["quotes"], encoding=schema.get("encoding")
    )
    n_rows = 0
    for cells in read_chunks(source, [schema["text"]], reading):
        if not reading.header:
            cells = assign_training_names(cells, schema)
        n_rows += len(cells)
        for start in range(0, len(cells), TEXTS_PER_CHUNK):
            chunk = cells[start : start + TEXTS_PER_CHUNK]
            yield NewRows(parse_texts(chunk.column(schema["text"])), extract_raw_columns(chunk, keep))
    if not n_rows:
        raise InputError("The table has a header but no rows.")
    for note in get_non_data_notes(cells):
        log.warning(note)


KIND = DataKind(
    read_new_texts,
    net_encoder="Words",
    baseline_encoder="TfIdf",
    max_repeats=2,
    backbone="sentence-transformers/all-MiniLM-L6-v2",
    backbone_class="TextBackbone",
    noun="texts",
)
