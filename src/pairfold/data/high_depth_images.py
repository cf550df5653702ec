"""Read images with more than 8 bits per value: TIFFs of any dtype, and PNGs and PGMs of up to 16 bits.

The dtype does not determine the white level, since a camera may store 10 bits in 16. All files of one dtype share one
range, which preserves relative brightness.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

STANDARD_WHITE_LEVELS = [2.0**bits - 1 for bits in (1, 8, 10, 12, 14, 16, 24, 31, 32)]


@dataclass
class HighDepthImage:
    """The pixel values of an image at their original bit depth, with the metadata needed to display them."""

    values: np.ndarray  # (height, width, 1 or 3)
    alpha: np.ndarray | None = None
    orientation: int = 1
    inverted: bool = False  # the lowest value is white

    @property
    def dtype_name(self) -> str:
        return self.values.dtype.name

    def compute_extremes(self) -> list[float]:
        """Return [minimum, minimum without outlier pixels, maximum without outlier pixels, maximum]."""
        values = np.sort(self.values[np.isfinite(self.values)])
        if not len(values):
            raise ValueError("it has no finite value")
        n_trimmed = min(len(values) // 1000 + 2 * self.values.shape[2], len(values) // 4)
        return values[[0, n_trimmed, -1 - n_trimmed, -1]].astype(np.float64).tolist()

    def to_8_bit(self, low: float, high: float) -> Image.Image:
        """Convert to an 8-bit image, mapping `low` to black and `high` to white."""
        scaled = np.nan_to_num((self.values.astype(np.float64) - low) / (high - low)).clip(0, 1)
        bands = [*np.moveaxis(1 - scaled if self.inverted else scaled, 2, 0)]
        if self.alpha is not None:
            bands.append(self.alpha / (1 if self.alpha.dtype.kind == "f" else np.iinfo(self.alpha.dtype).max))
        planes = [Image.fromarray((255 * band).round().astype(np.uint8)) for band in bands]
        image = Image.merge(["L", "LA", "RGB", "RGBA"][len(planes) - 1], planes)
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image


def read_high_depth_image(path: Path) -> HighDepthImage | None:
    """Read `path` at full bit depth, or return None if Pillow can read it without loss.

    Pillow keeps only 8 bits per color channel, and rejects many TIFFs.
    """
    with path.open("rb") as file:
        header = file.read(26)
    if header.startswith((b"II", b"MM")):
        return _read_tiff(path)
    if header.startswith(b"\x89PNG") and header[24:25] == b"\x10":  # the bit depth field
        from imagecodecs import png_decode

        Image.open(path).close()  # applies Pillow's decompression bomb check
        values = np.atleast_3d(png_decode(path.read_bytes()))
        return HighDepthImage(values) if values.shape[2] % 2 else HighDepthImage(values[..., :-1], values[..., -1])
    if header.startswith((b"P2", b"P5")):
        with Image.open(path) as image:
            return HighDepthImage(np.atleast_3d(np.asarray(image, np.uint16))) if image.mode == "I" else None
    return None


def compute_shared_range(extremes: np.ndarray) -> list[float]:
    """Return the [black, white] levels for images with the given `extremes`, one row per image.

    This is a standard bit depth's range if the values span a quarter of it, and otherwise the range of the values.
    """
    low, high = np.quantile(extremes[:, 1], 0.02, method="higher"), np.quantile(extremes[:, 2], 0.98, method="lower")
    # A few outlier pixels, or one outlier image, must not compress all other values to black.
    spread = high - low or np.inf
    inliers = extremes[(extremes >= low - 2 * spread) & (extremes <= high + 2 * spread)]
    low, high = float(inliers.min()), float(inliers.max())
    white = next((white for white in STANDARD_WHITE_LEVELS if white >= high), np.inf)
    if low >= 0 and high - low >= white / 4:
        return [0.0, white]
    return [low, high] if high > low else [low, low + max(1.0, abs(low))]


def _read_tiff(path: Path) -> HighDepthImage | None:
    """Read the first page of the TIFF at `path`, or return None if it is 8-bit or neither grey nor RGB."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_grey_or_rgb = page.photometric in (0, 1, 2)
        if not is_grey_or_rgb or page.dtype is None or page.dtype.name in ("bool", "uint8"):
            return None
        if page.size > 6 * (Image.MAX_IMAGE_PIXELS or page.size):
            raise ValueError(f"it holds {page.size:,} values, which is above the limit")
        # (planes, depth, height, width, samples), where the bands are either the planes or the samples
        values = np.concatenate(page.asarray(squeeze=False, maxworkers=1)[:, 0], axis=2)
        has_alpha = any(page.extrasamples[-1:])
        values, alpha = (values[..., :-1], values[..., -1]) if has_alpha else (values, None)
        values = values[..., :3] if page.photometric == 2 else values
        if values.shape[2] not in (1, 3) or values.dtype.kind == "c":
            raise ValueError(f"it has {values.shape[2]} bands of {values.dtype}, and is neither grey nor RGB")
        return HighDepthImage(values, alpha, int(page.tags.valueof("Orientation", 1)), page.photometric == 0)
