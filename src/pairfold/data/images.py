"""Load images from a directory with one subdirectory per class. Each is decoded once, into one uint8 array."""

import math
import struct
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pairfold.data.class_directories import ClassDirectories, FileListing
from pairfold.data.dataset import Dataset, NewRows
from pairfold.data.high_depth_images import compute_shared_range, read_high_depth_image
from pairfold.data.io.options import check_choice
from pairfold.data.kind import DataKind
from pairfold.data.splitting.strategy import AUTO
from pairfold.errors import InputError

MAX_AUTO_SIDE = 224  # the input size of most pretrained backbones
MEMORY_BUDGET_BYTES = 400_000_000
FILES_PER_CHUNK = 512
THUMBNAIL_SIDE = 64
DECODE_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, IndexError, struct.error, Image.DecompressionBombError)

Ranges = dict[str, list[float]] | None  # [black, white] levels for each dtype with more than 8 bits


def load_images(
    *,
    path: str,
    size: int | str = "auto",
    rescale: bool = True,
    group: str | None = AUTO,
    task: str | None = None,
    positive: str | None = None,
    n_jobs: int = 1,
) -> Dataset:
    """Load the images below `path`, labelled by subdirectory. docs/data-types.md describes the settings."""
    check_choice("rescale", rescale, [True, False])
    if size != "auto" and not (type(size) is int and size > 0):
        raise InputError(f"dataset.size is {size!r}, but must be a number of pixels, or auto.")
    directories = ClassDirectories(path, "images", group=group, task=task, positive=positive)
    paths = directories.paths
    ranges = _measure_ranges(paths, n_jobs) if rescale else None
    side = size if isinstance(size, int) else _choose_side(paths, ranges)
    images = _decode_images(paths, side, ranges, n_jobs)
    notes = [
        f"In images of {name} values, {low:.10g} is black and {high:.10g} is white."
        for name, (low, high) in (ranges or {}).items()
    ]
    notes.append(f"Images are resized to {side} x {side} pixels; dataset.size changes that.")
    return directories.build_dataset(images, images, notes, schema={"side": side, "ranges": ranges})


def read_new_images(source: Any, schema: dict[str, Any], keep: Sequence[str] = ()) -> Iterator[NewRows]:
    """Yield the images in the file or directory `source` in chunks, resized and rescaled as `schema` records."""
    if "side" not in schema:
        raise InputError("This run's images did not come from files, so it cannot predict for files.")
    files = FileListing.from_prediction_source(source, "images", keep)
    paths, ranges = files.paths, schema.get("ranges")
    for start in range(0, len(paths), FILES_PER_CHUNK):
        chunk = slice(start, start + FILES_PER_CHUNK)
        if ranges is not None:
            for path in paths[chunk]:
                _check_bit_depth(path, ranges)
        yield files.make_new_rows(_decode_images(paths[chunk], schema["side"], ranges, n_jobs=1), chunk)


def _make_thumbnails(images: np.ndarray) -> np.ndarray:
    """Downscale `images` for the report."""
    from pairfold.data.encoders.pixels import Pixels  # deferred: imports torch, which `report` does not need

    return Pixels(THUMBNAIL_SIDE).transform(images)


def _measure_ranges(paths: list[Path], n_jobs: int) -> Ranges:
    """Return the black and white levels of each high-depth dtype among `paths`, read on `n_jobs` threads."""

    def measure_image(path: Path) -> tuple[str, list[float]] | None:
        with _wrap_decode_errors(path):
            image = read_high_depth_image(path)
            return (image.dtype_name, image.compute_extremes()) if image else None

    extremes_by_dtype: dict[str, list[list[float]]] = {}
    with ThreadPoolExecutor(n_jobs) as pool:
        for name, extremes in filter(None, pool.map(measure_image, paths)):
            extremes_by_dtype.setdefault(name, []).append(extremes)
    return {name: compute_shared_range(np.array(extremes)) for name, extremes in extremes_by_dtype.items()}


def _check_bit_depth(path: Path, ranges: Any) -> None:
    """Raise InputError if the dtype or the values of the image at `path` do not match the training `ranges`."""
    with _wrap_decode_errors(path):
        if not (high_depth := read_high_depth_image(path)):
            return
        _, lowest, highest, _ = high_depth.compute_extremes()
    if high_depth.dtype_name not in ranges:
        training_dtypes = " or ".join(ranges) or "8-bit"
        raise InputError(
            f"{path} holds {high_depth.dtype_name} values, and the run's images held {training_dtypes} values. "
            "Convert it to that dtype."
        )
    low, high = ranges[high_depth.dtype_name]
    if np.mean(np.abs(high_depth.values - (low + high) / 2) > 1.5 * (high - low)) > 0.5:
        raise InputError(
            f"{path} has values from {lowest:.10g} to {highest:.10g}, and the run's images had {low:.10g} to "
            f"{high:.10g}. Rescale it to that range."
        )


def _choose_side(paths: list[Path], ranges: Ranges) -> int:
    """Return the value of `dataset.size=auto`: the median side in a sample of `paths`, capped by the memory budget."""
    sides = []
    for path in paths[:: len(paths) // 200 + 1]:
        with _open_image(path, ranges) as image:
            sides.append(math.isqrt(image.width * image.height))
    budget_side = max(32, math.isqrt(MEMORY_BUDGET_BYTES // (3 * len(paths))) // 16 * 16)
    return min(int(np.median(sides)), MAX_AUTO_SIDE, budget_side)


def _decode_images(paths: list[Path], side: int, ranges: Ranges, n_jobs: int) -> np.ndarray:
    """Decode `paths` on `n_jobs` threads into a uint8 array of shape (rows, 3, side, side)."""
    images = np.empty((len(paths), 3, side, side), np.uint8)
    # Pillow warns of malformed metadata and of large photographs, and releases the GIL while it decodes.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(n_jobs) as pool:
        for destination, pixels in zip(
            images, pool.map(lambda path: _decode_image(path, side, ranges), paths), strict=True
        ):
            destination[:] = pixels
    return images


def _decode_image(path: Path, side: int, ranges: Ranges) -> np.ndarray:
    """Decode `path` to (3, side, side): apply the EXIF orientation, composite on white, convert to RGB and resize."""
    with _open_image(path, ranges) as image:
        image.draft(None, (side, side))  # a JPEG can skip the detail that shrinking would discard
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey without rescaling, which `convert` would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        square = image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(square).transpose(2, 0, 1)


@contextmanager
def _open_image(path: Path, ranges: Ranges) -> Iterator[Image.Image]:
    """Open the image at `path`, rescaled to 8 bits by `ranges` if it has a higher bit depth."""
    with _wrap_decode_errors(path):
        if ranges and (high_depth := read_high_depth_image(path)):
            yield high_depth.to_8_bit(*ranges[high_depth.dtype_name])
        else:
            with Image.open(path) as image:
                yield image


@contextmanager
def _wrap_decode_errors(path: Path) -> Iterator[None]:
    """Convert decoding errors in the block to an InputError that names `path`."""
    try:
        yield
    except DECODE_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


KIND = DataKind(
    read_new_images,
    net_encoder="Pixels",
    baseline_encoder="FlatPixels",
    backbone="microsoft/resnet-18",
    backbone_class="ImageBackbone",
    has_images=True,
    make_thumbnails=_make_thumbnails,
    noun="images",
    suffixes=(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm"),
)
