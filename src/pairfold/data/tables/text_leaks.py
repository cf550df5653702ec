"""Detect a free-text column that states the target, as opposed to being about it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

MAX_CHARACTERS = 500  # inspected at each end of a text
WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # a Chinese or Japanese character counts as a word
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?", re.ASCII)
MIN_STATED_FRACTION = 0.25  # of the rows, or of a class's rows, whose text holds the target's value
MIN_MARKER_RECALL = 0.9  # for a term other than the class's label
MAX_OTHER_CLASS_RATE = 0.02  # occurrences of a term in other classes, relative to those expected by chance
MIN_EXPECTED_COUNT = 5


def find_text_leak(texts: Sequence[str], targets: np.ndarray, labels: Sequence[str] | None) -> str | None:
    """Return a phrase for how `texts` state `targets`, whose classes are `labels` if they have any, or None.

    The rows must be in random order.
    """
    texts = [
        text if len(text) <= 2 * MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]} {text[-MAX_CHARACTERS:]}"
        for text in texts
    ]
    if labels:
        return _find_class_markers(texts, targets, labels)
    return "the text states the target's value" if _contains_targets(texts, np.abs(targets)) else None


def _contains_targets(texts: Sequence[str], targets: np.ndarray) -> bool:
    """Return whether `texts` hold their own one of `targets`, as rounded there, far more often than another row's."""
    excess_count = 0
    for text, own, other in zip(texts, targets.tolist(), np.roll(targets, 1).tolist(), strict=True):
        numbers = [
            (float(number.replace(",", "")), 0.501 * 0.1 ** len(number.partition(".")[2]))
            for number in NUMBER.findall(text)
        ]
        has_own, has_other = (
            any(abs(number - target) <= tolerance for number, tolerance in numbers) for target in (own, other)
        )
        excess_count += has_own - has_other
    return excess_count >= max(MIN_STATED_FRACTION * len(texts), 3 * np.sqrt(len(texts)))


def _find_class_markers(texts: Sequence[str], classes: np.ndarray, labels: Sequence[str]) -> str | None:
    """Return a phrase that names a term of `texts` which marks one of `classes`, or None unless the terms state them.

    They do if the terms are the classes' own `labels`, or if one term for each class separates nearly all rows.
    """
    class_counts: list[Counter[str]] = [Counter() for _ in labels]
    total_counts: Counter[str] = Counter()
    for text, class_index in zip(texts, classes, strict=True):
        words = WORD.findall(text.casefold())
        terms = {*words, *map(" ".join, pairwise(words))}
        class_counts[class_index].update(terms)
        total_counts.update(terms)
    shares = np.bincount(classes, minlength=len(labels)) / len(classes)

    stated, marked = {}, {}
    for index, (label, counts, share) in enumerate(zip(labels, class_counts, shares, strict=True)):
        size = share * len(classes)
        exclusive = {
            term: count
            for term, count in counts.items()
            if count >= MIN_STATED_FRACTION * size
            and (expected := total_counts[term] * (1 - share)) >= MIN_EXPECTED_COUNT
            and total_counts[term] - count <= MAX_OTHER_CLASS_RATE * expected
        }
        if (label_term := " ".join(WORD.findall(label.casefold())[:2])) in exclusive:
            stated[index] = label_term
        if exclusive and max(exclusive.values()) >= MIN_MARKER_RECALL * size:
            marked[index] = min(exclusive, key=lambda term: (-exclusive[term], len(term), term))
    unmarked_shares = np.sort(np.delete(shares, list(marked)))[
        :-1
    ]  # one class needs no term, since the others have one
    is_separated = unmarked_shares.sum() <= 0.1 * (1 - shares.max())
    markers = stated if shares[list(stated)].sum() >= MIN_STATED_FRACTION else marked if is_separated else {}
    if not markers:
        return None
    index = max(markers, key=lambda index: shares[index])
    return f"the text says '{markers[index]}' only for the class '{labels[index]}'"
