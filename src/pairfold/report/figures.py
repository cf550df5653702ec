"""Save the plots and galleries of a page as separate PDF or SVG files."""

import base64
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.lines import Line2D

from pairfold.errors import InputError
from pairfold.files import atomic_write
from pairfold.report.blocks import Gallery, Plot, Section, Swatch
from pairfold.report.drawing import truncate_text, use_report_style

METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}  # without a date, the same run gives the same bytes
GALLERY_WIDTH = 7.0  # inches
LABELLED_GALLERY_COLUMNS, UNLABELLED_GALLERY_COLUMNS = 6, 16


def save_figures(sections: list[Section], page: Path, file_format: str) -> list[Path]:
    """Save each figure in `sections` in `file_format`, in a directory beside `page`. Return the files' paths.

    The directory is `figures/` for `report.html`, and `figures-roc_auc/` for `report-roc_auc.html`.
    """
    directory = page.with_name(page.stem.replace("report", "figures", 1))
    if directory.is_symlink():
        raise InputError(f"{directory} is a link, and figures are not written through one. Add output_dir=DIR.")
    paths, name_counts = [], Counter[str]()
    with use_report_style(), mpl.rc_context({"svg.hashsalt": ""}):
        for title, figure in _iter_figures(sections):
            name = "-".join(re.findall(r"\w+", title.casefold())).encode()[:120].decode(errors="ignore")
            name_counts[name] += 1
            if name_counts[name] > 1:
                name += f".{name_counts[name]}"
            paths.append(directory / f"{name}.{file_format}")
            with atomic_write(paths[-1]) as file:
                figure.savefig(file, format=file_format, dpi=300, bbox_inches="tight", metadata=METADATA[file_format])
    return paths


def _iter_figures(sections: list[Section]) -> Iterator[tuple[str, Figure]]:
    """Yield the title and a self-contained figure for each plot and gallery in `sections`."""
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Plot):
                if legend := block.legend or section.legend:
                    _add_legend(block.figure, legend)
                yield block.title, block.figure
            elif isinstance(block, Gallery):
                yield block.title, _draw_gallery(block)


def _add_legend(figure: Figure, legend: Sequence[Swatch]) -> None:
    """Draw `legend` below `figure`. On the page it is HTML, and so not part of the figure."""
    handles = [Line2D([], [], color=swatch.colour, marker="o", linestyle="") for swatch in legend]
    labels = [truncate_text(swatch.text, 56) for swatch in legend]
    n_columns = max(1, 56 // (6 + max(map(len, labels))))
    figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=n_columns, handletextpad=0)


def _draw_gallery(gallery: Gallery) -> Figure:
    """Draw the images of `gallery` and their labels in a grid."""
    n_lines = max(len(lines) for _, lines in gallery.images)
    n_columns = LABELLED_GALLERY_COLUMNS if n_lines else UNLABELLED_GALLERY_COLUMNS
    n_rows = math.ceil(len(gallery.images) / n_columns)
    height = n_rows * (GALLERY_WIDTH / n_columns + 0.14 * n_lines)
    figure = Figure(figsize=(GALLERY_WIDTH, height), layout="constrained")
    for position, (uri, lines) in enumerate(gallery.images, 1):
        axes = figure.add_subplot(n_rows, n_columns, position, xticks=[], yticks=[], frame_on=False)
        pixels = imread(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="none")
        axes.set_xlabel("\n".join(truncate_text(line, 20) for line in lines), fontsize=7)
    return figure
