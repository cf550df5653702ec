"""The `predict` command that a report shows for its advised model."""

import shlex
from typing import NamedTuple

from pairfold.data.kind import get_data_kind
from pairfold.report.report_data import ReportData
from pairfold.store.trust import is_built_in


class PredictCommand(NamedTuple):
    """A shell command, and the words that introduce it."""

    label: str
    line: str


def build_predict_command(report_data: ReportData) -> PredictCommand | None:
    """Return the command that predicts with the advised model of `report_data`, or None if it advises none.

    The command never includes `--trust`, since the report may be that of someone else's run.
    """
    result, model = report_data.result, report_data.recommended_model
    if not model or result["dataset"].get("debug") or not get_data_kind(result["dataset"]["kind"]).read_new_rows:
        return None
    if result["verdict"] and result["verdict"]["outcome"] == "no_signal":
        return None
    directory, job = report_data.sources[report_data.jobs[model][0]]
    path = str(directory.path)
    arguments = ["pairfold", "predict", f"./{path}" if path.startswith("-") else path, "NEW_DATA"]
    if len(report_data.directories) > 1:  # `predict` reads one run, whose own verdict may advise another model
        arguments.append(f"--model={job}")
    elif result["chosen_afterwards"]:
        arguments.append(f"--model={model}")
    label = "To predict new rows"
    if directory.spec.code or not is_built_in(directory.spec):
        label += " (add --trust if you trust the run's custom code)"
    return PredictCommand(label, shlex.join([*arguments, "--out", "predictions.csv"]))
