"""The statements about the data that accompany a verdict wherever it is shown."""

from collections.abc import Mapping
from typing import Any

from pairfold.report.formatting import format_list

EXCLUSION_REASONS = {
    "missing_target": "without a target",
    "unknown_class": "of a class that no training row has",
    "zero_weight": "of weight 0",
    "missing_time": "without a time",
}


def describe_suspected_leaks(dataset: Mapping[str, Any]) -> str:
    """Return a warning that names the `suspected_leaks` of `dataset`, an entry of data.json, or "" if it has none."""
    return format_leak_warning(list_suspected_leaks(dataset))


def format_leak_warning(leaks: list[str]) -> str:
    """Return the warning about `leaks`, which are phrases from `list_suspected_leaks`, or "" if there are none."""
    if not leaks:
        return ""
    return (
        f"Suspected leak: {'; '.join(leaks)}. The scores hold only for columns that are known at "
        "prediction time: remove the others with dataset.drop, or confirm them with dataset.keep."
    )


def list_suspected_leaks(dataset: Mapping[str, Any]) -> list[str]:
    """Return the columns and the reason of each of the `suspected_leaks` of `dataset`."""
    phrases = []
    for leak in dataset.get("suspected_leaks", ()):
        columns = format_list([f"'{column}'" for column in leak["columns"]])
        phrases.append(f"{columns} ({leak['reason']})")
    return phrases


def describe_excluded_rows(dataset: Mapping[str, Any]) -> str:
    """Return a sentence that counts the `excluded_rows` of `dataset` by reason, or "" if it has none."""
    counts = [
        f"{count:,} {'row' if count == 1 else 'rows'} {EXCLUSION_REASONS.get(reason, reason.replace('_', ' '))}"
        for reason, count in dataset.get("excluded_rows", {}).items()
    ]
    return f"Left out: {'; '.join(counts)}." if counts else ""


def join_sentences(*sentences: str) -> str:
    """Join those of `sentences` that are not empty."""
    return " ".join(filter(None, sentences))
