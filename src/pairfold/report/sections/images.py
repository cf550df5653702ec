"""The section for images and audio: first-layer filters and confident misclassifications, from `pictures.npz`."""

import base64
import io
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from pairfold.report.blocks import Gallery, Section
from pairfold.report.drawing import truncate_text
from pairfold.report.model_styles import ModelStyles

MAX_MODELS = 4
MAX_FILTERS = 32
MAX_MISCLASSIFICATIONS = 12
THUMBNAIL_SIZE = 72  # pixels


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield the galleries of the first featured models in `styles` that stored images."""
    paths = {name: styles.report_data.model_directories[name] / "pictures.npz" for name in styles.featured}
    galleries: list[Gallery] = []
    for name in [name for name, path in paths.items() if path.exists()][:MAX_MODELS]:
        with np.load(paths[name]) as file:
            galleries += _build_galleries(styles.get_display_name(name), dict(file))
    yield Section("Filters and misclassifications", galleries, styles.add_seed_note(""))


def _build_galleries(name: str, arrays: Mapping[str, np.ndarray]) -> Iterator[Gallery]:
    """Yield the galleries of the model `name` from the `arrays` in its `pictures.npz`."""
    if len(filters := arrays.get("filters", ())):
        yield Gallery(
            f"{name}: the first layer's filters",
            [(_to_data_uri(_to_pixels(weights), THUMBNAIL_SIZE // 2), []) for weights in filters[:MAX_FILTERS]],
            f"{min(len(filters), MAX_FILTERS)} of {len(filters)}, each on its own scale. Mid-grey is zero.",
        )
    if len(arrays.get("mistake_images", ())):
        keys = ("images", "rows", "targets", "predictions", "confidence")
        columns = [arrays[f"mistake_{key}"][:MAX_MISCLASSIFICATIONS] for key in keys]
        images = []
        for image, row, target, prediction, confidence in zip(*columns, strict=True):
            label = [
                f"true: {truncate_text(target, 40)}",
                f"predicted: {truncate_text(prediction, 40)}",
                f"{confidence:.0%}, {truncate_text(row, 60)}",
            ]
            images.append((_to_data_uri(image, THUMBNAIL_SIZE), label))
        caption = "A confident misclassification may be a wrong label."
        yield Gallery(f"{name}: most confident misclassifications", images, caption)


def _to_pixels(weights: np.ndarray) -> np.ndarray:
    """Scale `weights` to uint8, with zero at mid-grey."""
    return (127.5 + 127.5 * weights / (np.abs(weights).max() or 1)).astype(np.uint8)


def _to_data_uri(pixels: np.ndarray, max_size: int) -> str:
    """Encode `pixels`, of shape (channels, height, width), as a PNG data URI of at most `max_size` a side.

    Unless there are three channels, they are averaged to greyscale.
    """
    image = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels.mean(0).astype(np.uint8))
    image.thumbnail((max_size, max_size))
    file = io.BytesIO()
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
