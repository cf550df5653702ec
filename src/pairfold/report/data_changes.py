"""Describe how two runs read their data differently, from the `data.json` of each."""

from typing import Any

MAX_COLUMN_LINES = 10


def describe_data_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a sentence for each difference in rows, task and columns between `old` and `new`, two data.json."""
    old_dataset, new_dataset = old["dataset"], new["dataset"]
    lines = []
    if old_dataset["rows"] != new_dataset["rows"]:
        lines.append(f"The data had {old_dataset['rows']:,} usable rows and has {new_dataset['rows']:,}.")
    if (old_task := _describe_task(old_dataset)) != (new_task := _describe_task(new_dataset)):
        lines.append(f"The task was {old_task} and is {new_task}.")
    old_columns, new_columns = (
        {field["name"]: field for field in data["schema"].get("fields", ())} for data in (old, new)
    )
    column_lines = []
    for name in old_columns | new_columns:
        old_reading, new_reading = (_describe_column(columns.get(name)) for columns in (old_columns, new_columns))
        if old_reading != new_reading:
            column_lines.append(f"'{name}' was {old_reading} and is {new_reading}.")
    lines += column_lines[:MAX_COLUMN_LINES]
    if len(column_lines) > MAX_COLUMN_LINES:
        lines.append(f"Other columns that are read differently: {len(column_lines) - MAX_COLUMN_LINES:,}.")
    if not lines and old_dataset["fingerprint"] not in new_dataset["fingerprint"]:
        lines.append("The parsed values differ.")
    return lines


def _describe_task(dataset: dict[str, Any]) -> str:
    """Return the task in `dataset`, an entry of data.json, with its positive class or its number of classes."""
    if dataset["task"] == "binary":
        return f"binary with the positive class '{dataset['positive']}'"
    return f"multiclass with {len(dataset['labels']):,} classes" if dataset["labels"] else str(dataset["task"])


def _describe_column(field: dict[str, Any] | None) -> str:
    """Return how a column is read, from `field`, its entry in a stored schema. None means that it is no feature."""
    if field is None:
        return "no feature"
    description = f"a {field['kind']}" + (f" in {field['unit']}" if field.get("unit") else "")
    if sentinels := field.get("wild"):
        description += f" with {', '.join(f'{value:.15g}' for value in sentinels)} as missing"
    return description


def describe_untested_calendars(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a sentence for each date in calendar columns that only `new` recognises, unless it is split by time."""
    old_calendars, new_calendars = (
        [field["calendar"] for field in data["schema"].get("fields", ()) if field.get("calendar")]
        for data in (old, new)
    )
    return [
        f"The columns {', '.join(map(repr, calendar.values()))} now form a date, but the saved folds ignore time. "
        "A new run splits in time order if its residuals are autocorrelated in that date."
        for calendar in new_calendars
        if calendar not in old_calendars and not new["design"]["by_time"]
    ]
