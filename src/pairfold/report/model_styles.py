"""`ModelStyles`: the order, display name and colour of each model in the HTML report."""

import re
from collections.abc import Iterable

from pairfold.report.blocks import Swatch
from pairfold.report.drawing import GREY
from pairfold.report.formatting import format_score_label, get_display_name
from pairfold.report.ranking import rank_models
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import get_settings

# Okabe and Ito's colour-blind-safe palette. More colours would not be distinguishable, so further models are grey.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MAX_PLOTTED_MODELS = 40  # in a plot that gives each model a row or a column


class ModelStyles:
    """The input of each section of the page: the report data, and one consistent style for each model."""

    def __init__(self, report_data: ReportData) -> None:
        self.report_data = report_data
        self.result = report_data.result
        self.models = get_settings(self.result)
        self.metric_label = self.result["scale"]["label"]
        self.score_label = format_score_label(self.result)
        self.ranked = rank_models(self.result)  # the finished models, best first

        verdict = self.result["verdict"]
        verdict_models = [verdict["net"], verdict["baseline"]] if verdict else []
        self.featured = list(dict.fromkeys(verdict_models + self.ranked))[: len(PALETTE)]  # those with a colour
        self.plotted = [
            name for index, name in enumerate(self.ranked) if index < MAX_PLOTTED_MODELS or name in self.featured
        ]
        colour_order = self.featured
        if len(self.ranked) <= len(PALETTE):  # the config's order keeps the colours when the metric changes
            colour_order = [name for name in self.models if name in self.featured]
        self._colours = dict(zip(colour_order, PALETTE, strict=False))

    def get_display_name(self, model: str) -> str:
        """Return the name that the page shows for `model`."""
        return get_display_name(model, self.result)

    def get_short_name(self, model: str, max_length: int) -> str:
        """Return the display name of `model`. Beyond `max_length`, return its rank and its swept values only."""
        name = self.get_display_name(model)
        if len(name) <= max_length:
            return name
        return f"#{self.format_rank(model)} " + re.sub(r"[^,=]*=", "", name).replace(",", ", ")

    def format_rank(self, model: str) -> str:
        """Return the position of `model` in the table of models, from 1."""
        return str(self.ranked.index(model) + 1)

    def add_seed_note(self, lead: str) -> str:
        """Return the introductory text `lead` of a section that shows only the first seed of each model."""
        return f"{lead} Each model is shown with its first seed.".lstrip() if self.result.get("replicates") else lead

    def colour(self, model: str) -> str:
        """Return the colour of `model`, which is grey unless it is featured."""
        return self._colours.get(model, GREY)

    def get_linestyle(self, model: str) -> str:
        """Return the matplotlib line style of `model`, which is dashed if it is leaky."""
        return "--" if self.models[model].get("leaky") else "-"

    def make_swatch(self, model: str) -> Swatch:
        """Return the display name of `model` with its colour."""
        return Swatch(self.get_display_name(model), self.colour(model))

    def legend(self, models: Iterable[str]) -> list[Swatch]:
        """Return a swatch for each featured model in `models`, best first, and a grey one that counts the others."""
        names = set(models)
        swatches = [self.make_swatch(name) for name in self.ranked if name in names and name in self.featured]
        others = names.difference(self.featured)
        if n_grey := len(others.intersection(self.ranked)):
            has_leaky = any(self.models[name].get("leaky") for name in others)
            swatches.append(Swatch(f"{n_grey} more, with LEAKY among them" if has_leaky else f"{n_grey} more", GREY))
        return swatches

    def sort_for_drawing(self, models: Iterable[str]) -> list[str]:
        """Return the finished `models` from back to front: grey before coloured, and worse before better."""
        names = set(models)
        return sorted((name for name in reversed(self.ranked) if name in names), key=lambda name: name in self.featured)
