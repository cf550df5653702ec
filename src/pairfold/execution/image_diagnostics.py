"""Report data for image and audio models: first-layer filters and the most confident misclassifications."""

from pathlib import Path

import numpy as np

from pairfold.data.dataset import Dataset
from pairfold.data.kind import get_data_kind
from pairfold.files import atomic_write
from pairfold.training.base import Model

MAX_FILTERS = 32
MAX_MISCLASSIFIED = 16


def extract_first_filters(model: Model) -> dict[str, np.ndarray]:
    """Return the weights of the first `Conv2d` layer of `model` under "filters", or an empty dict if it has none."""
    if hasattr(model, "net"):
        from torch import nn

        for layer in model.net.modules():
            if isinstance(layer, nn.Conv2d):
                return {"filters": layer.weight[:MAX_FILTERS].detach().cpu().contiguous().numpy()}
    return {}


def save_image_diagnostics(
    path: Path, dataset: Dataset, rows: np.ndarray, probabilities: np.ndarray, filters: np.ndarray | None
) -> None:
    """Save `filters` and thumbnails of the most confidently misclassified `rows` to `path`.

    `rows` are the concatenated test rows of the folds. A row that several repeats misclassify is saved once.
    """
    if not (make_thumbnails := get_data_kind(dataset.kind).make_thumbnails):
        return
    predicted, confidence = probabilities.argmax(1), probabilities.max(1)
    misclassified = np.flatnonzero(predicted != dataset.targets[rows])
    misclassified = misclassified[np.argsort(-confidence[misclassified], kind="stable")]
    first_occurrences = np.sort(np.unique(rows[misclassified], return_index=True)[1])
    selected = misclassified[first_occurrences][:MAX_MISCLASSIFIED]
    thumbnails = make_thumbnails(dataset.features[rows[selected]])
    row_names = [dataset.row_names[i] if dataset.row_names else f"row {dataset.rows[i]}" for i in rows[selected]]
    labels = np.array(dataset.task.labels)
    arrays = {
        "mistake_images": (255 * thumbnails.clip(0, 1)).round().astype(np.uint8),
        "mistake_rows": np.array(row_names, str),
        "mistake_targets": labels[dataset.targets[rows[selected]]],
        "mistake_predictions": labels[predicted[selected]],
        "mistake_confidence": confidence[selected],
    }
    if filters is not None:
        arrays["filters"] = filters
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
