"""The building blocks of a page. `page.html` lays them out, and escapes every field except a plot's `svg`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Swatch:
    """A name with its colour, in a legend or a table cell."""

    text: str
    colour: str


@dataclass(frozen=True)
class Cell:
    """A table cell with markup: a highlighted score, or a link."""

    text: str
    is_best: bool = False
    is_comparable_to_best: bool = False  # not significantly worse than the best, by the paired test
    link: str = ""


@dataclass
class Plot:
    """A plot as inline SVG."""

    title: str
    svg: str
    caption: str = ""
    legend: Sequence[Swatch] = ()
    figure: Any = None  # the matplotlib Figure, for `--figures`


@dataclass
class Table:
    """A table, for the page or for `markup.py`."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Swatch | Cell]]
    caption: str = ""
    text_columns: Sequence[int] = (0,)  # indices of the left-aligned columns that wrap; the others hold numbers
    is_wide: bool = False  # span the page's width, as a table with many columns always does
    warning: str = ""  # opens the table in LaTeX and Markdown, which are read without the verdict


@dataclass
class Gallery:
    """A grid of images."""

    title: str
    images: Sequence[tuple[str, Sequence[str]]]  # each image's data URI, and the lines of its label
    caption: str = ""


Block = Plot | Table | Gallery


@dataclass
class Section:
    """A titled group of blocks."""

    title: str
    blocks: Sequence[Block]
    lead: str = ""  # introductory text
    legend: Sequence[Swatch] = ()
    folded: bool = False  # collapsed at the end of the previous section
