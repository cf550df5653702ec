"""Render a run's HTML report, which is one file without scripts or external resources."""

import shlex
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pairfold.report.blocks import Section
from pairfold.report.data_warnings import describe_excluded_rows, describe_suspected_leaks, join_sentences
from pairfold.report.drawing import use_report_style
from pairfold.report.formatting import format_mean_score
from pairfold.report.model_styles import ModelStyles
from pairfold.report.predict_command import build_predict_command
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import Outcome
from pairfold.report.sections import comparison, curves, hyperparameters, images, importance, predictions, probes
from pairfold.report.terminal import describe_data

PARTS = (comparison, curves, predictions, importance, images, hyperparameters, probes)  # in page order
OUTCOME_TITLES: dict[Outcome, str] = {
    "adopt_net": "The net earns its place",
    "baseline_better": "The baseline is better",
    "no_relevant_gain": "No relevant gain",
    "undecided": "Undecided",
    "no_signal": "No model beats chance",
}
_JINJA = Environment(
    loader=PackageLoader("pairfold.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def build_sections(report_data: ReportData) -> list[Section]:
    """Draw the non-empty sections of every module in `PARTS` for `report_data`."""
    styles = ModelStyles(report_data)
    with use_report_style():
        return [section for part in PARTS for section in part.sections(styles) if section.blocks]


def render_page(report_data: ReportData) -> str:
    """Return the HTML report of `report_data`."""
    styles, result = ModelStyles(report_data), report_data.result
    return render_template(
        "page.html",
        result=result,
        outcome=OUTCOME_TITLES[result["verdict"]["outcome"]] if result["verdict"] else "No verdict",
        headline=_format_headline(styles),
        data=describe_data(result["dataset"], result["cv"], result["design"]),
        excluded_rows=describe_excluded_rows(result["dataset"]),
        model_count=len(styles.models),
        failures={styles.get_display_name(name): styles.models[name]["error"] for name in report_data.failed_models},
        sections=build_sections(report_data),
        predict_command=build_predict_command(report_data),
        commands=_list_commands(report_data),
    )


def render_template(template: str, **values: Any) -> str:
    """Render the Jinja `template` with `values` and the inlined style sheet."""
    style = (files("pairfold.report") / "page.css").read_text("utf-8")
    return _JINJA.get_template(template).render(style=style, **values)


def _format_headline(styles: ModelStyles) -> str:
    """Return any suspected leak, and the verdict's recommendation or else the best model of `styles`."""
    if verdict := styles.result["verdict"]:
        return verdict.get("advice", verdict["sentence"])
    return join_sentences(describe_suspected_leaks(styles.result["dataset"]), _describe_best_model(styles))


def _describe_best_model(styles: ModelStyles) -> str:
    """State the best model of `styles` and its score."""
    if not styles.ranked:
        return "No model finished."
    best = styles.report_data.recommended_model or styles.ranked[0]
    prefix = "" if best == styles.ranked[0] else "Leaky models aside, "
    verb = "leads, with" if len(styles.ranked) > 1 else "has"
    score = format_mean_score(best, styles.result)
    return f"{prefix}{styles.get_display_name(best)} {verb} a mean {styles.metric_label} of {score}."


def _list_commands(report_data: ReportData) -> dict[str, list[str]]:
    """Return the command lines that made `report_data` and that reproduce it, by heading."""
    paths = [shlex.quote(str(directory.path)) for directory in report_data.directories]
    commands = {
        "The run was made with": [directory.data["command"] for directory in report_data.directories],
        "To repeat it from its saved config": [f"pairfold reproduce {path}" for path in paths],
    }
    overrides = [f"{key}={report_data.result[key]}" for key in report_data.result["chosen_afterwards"]]
    if overrides or len(paths) > 1:
        commands["To draw this page again"] = [" ".join(["pairfold report", *paths, *overrides])]
    return commands
