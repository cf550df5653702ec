"""Score predictions that may be larger than memory, such as many rows' probabilities for many classes."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from pairfold.stats.metrics import Metric, apply_thresholds

RANKING_METRICS = ("average_precision", "roc_auc")  # the mean of a one-vs-rest score for each class


class PredictionSpool:
    """Stores chunks of predictions in the binary `file`, and reads them back one chunk or one class at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.shapes: list[tuple[int, ...]] = []  # of the chunks: (rows, classes), or (rows,) for regression

    def append(self, predictions: np.ndarray) -> None:
        """Write the chunk `predictions`, with each class's values contiguous."""
        self.file.write(predictions.astype(np.float64, copy=False).tobytes("F"))
        self.shapes.append(predictions.shape)

    def iter_chunks(self) -> Iterator[np.ndarray]:
        """Yield the chunks in order."""
        self.file.seek(0)
        for shape in self.shapes:
            yield np.frombuffer(self.file.read(8 * int(np.prod(shape)))).reshape(shape, order="F")

    def read_class(self, class_index: int) -> np.ndarray:
        """Return every row's probability of the class `class_index`."""
        parts, offset = [], 0
        for row_count, class_count in self.shapes:
            self.file.seek(offset + 8 * row_count * class_index)
            parts.append(self.file.read(8 * row_count))
            offset += 8 * row_count * class_count
        return np.frombuffer(b"".join(parts))


def compute_score(
    metric: Metric,
    predictions: np.ndarray | PredictionSpool,
    has_target: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    thresholds: np.ndarray | None,
) -> float:
    """Return `metric` on the rows `has_target` of `predictions`. `targets` and `weights` cover only those rows.

    A built-in metric over more than two classes never holds all of a spool's probabilities in memory.
    """
    if isinstance(predictions, np.ndarray):
        return metric(predictions[has_target], targets, weights, thresholds)
    shape = predictions.shapes[0]
    if metric.is_custom or len(shape) == 1 or shape[1] == 2:
        return metric(np.concatenate([*predictions.iter_chunks()])[has_target], targets, weights, thresholds)
    weights = np.ones(len(targets)) if weights is None else weights
    if metric.name in RANKING_METRICS:
        scores = []
        for class_index in np.unique(targets):
            probabilities = predictions.read_class(class_index)[has_target]
            scores.append(
                metric(np.c_[1 - probabilities, probabilities], (targets == class_index).astype(int), weights)
            )
        return float(np.nan if np.isnan(scores).all() else np.nanmean(scores))
    if metric.scores_labels:
        labels = np.concatenate([apply_thresholds(thresholds, chunk) for chunk in predictions.iter_chunks()])
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(metric.formula(labels[has_target], targets, weights[None])[0])
    # The other metrics are weighted means of a loss for each row.
    total, start = 0.0, 0
    masks = np.split(has_target, np.cumsum([shape[0] for shape in predictions.shapes[:-1]], dtype=int))
    for chunk, mask in zip(predictions.iter_chunks(), masks, strict=True):
        rows = slice(start, start := start + int(mask.sum()))
        if chunk_weight := weights[rows].sum():
            total += chunk_weight * metric(chunk[mask], targets[rows], weights[rows])
    return float(total / weights.sum())
