"""The output of `pairfold list`, and the comparison with which `pairfold retrain` ends."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pairfold.errors import InputError
from pairfold.report.data_changes import describe_data_changes
from pairfold.report.formatting import format_mean_score, format_score, format_score_label, get_display_name
from pairfold.report.ranking import rank_models, rank_non_leaky_models
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import RunResult, get_settings
from pairfold.report.terminal import escape_unprintable, render_table
from pairfold.store.run_directory import RunDirectory

LIST_COLUMNS = ("directory", "date", "data", "tags", "best model", "score", "verdict")
MISSING = "-"


def render_run_list(root: Path) -> str:
    """Return a table with a line for each run below `root`, oldest first."""
    rows = [_describe_run(RunDirectory(path)) for path in _iter_run_paths(root)]
    if not rows:
        return f"There are no runs below {root}."
    rows.sort(key=lambda row: (row["date"], row["directory"]))
    cells = [[escape_unprintable(" ".join(row[name].splitlines())) for name in LIST_COLUMNS] for row in rows]
    return render_table([list(LIST_COLUMNS), *cells], len(LIST_COLUMNS))


def render_changes(old_directory: RunDirectory, new_run: ReportData) -> str:
    """Return how the data, each model's score and the verdict of `new_run` differ from those in `old_directory`."""
    lines = [
        f"Compared with {old_directory.path}:",
        *describe_data_changes(old_directory.data, new_run.directories[0].data),
    ]
    if test_path := new_run.directories[0].spec.dataset.arguments.get("test"):
        lines.append(f"The test set is {test_path}.")
    new = new_run.result
    try:
        old = ReportData.from_directories([old_directory]).result
    except InputError as error:
        lines.append(f"Its scores cannot be read: {error}")
    else:
        if old["metric"] == new["metric"]:
            lines += render_table(_build_score_rows(old, new)).splitlines()
            lines.append("The runs are scored on their own test rows, so a change is not a paired test.")
        else:
            lines.append(f"The metric was {old['metric']} and is {new['metric']}, so the scores are not comparable.")
        outcomes = {verdict and verdict["outcome"] for verdict in (old["verdict"], new["verdict"])}
        if outcomes == {None}:
            lines.append("Neither run has a verdict, which needs a net and a baseline.")
        else:
            change = "is unchanged" if len(outcomes) == 1 else "changed"
            lines.append(f"The verdict {change}: {_describe_verdict(old)} -> {_describe_verdict(new)}.")
    return "\n  ".join(map(escape_unprintable, lines))


def _iter_run_paths(root: Path) -> Iterator[Path]:
    """Yield each directory at or below `root` that holds a single run, even a damaged one.

    Hidden directories, virtual environments and symbolic links are not searched.
    """
    for parent, subdirectories, files in os.walk(root):
        subdirectories[:] = [] if "pyvenv.cfg" in files else [name for name in subdirectories if name[0] != "."]
        is_run = "folds.parquet" in files or {"config.yaml", ".lock"} <= {*files}
        if "config.yaml" in files:
            with suppress(InputError):  # another program's file, or else a damaged run
                is_run = "" in RunDirectory(parent).list_runs()
        if is_run:
            yield Path(parent)


def _describe_run(directory: RunDirectory) -> dict[str, str]:
    """Return the cells of `directory` by column, as far as its files can be read."""
    row = dict.fromkeys(LIST_COLUMNS, MISSING) | {"directory": str(directory.path)}
    try:
        config_path = directory.path / "config.yaml"  # written once, when the run starts
        start_time = (config_path if config_path.exists() else directory.path).stat().st_mtime
        row["date"] = f"{datetime.fromtimestamp(start_time):%Y-%m-%d %H:%M:%S}"
        spec = directory.spec
        row["tags"] = ",".join(spec.tags) or MISSING
        row["data"] = directory.data["dataset"]["name"]
        if not all(directory.has_all_repeats(model) or directory.read_error(model) for model in spec.models):
            return row | {"verdict": "unfinished"}
        result = ReportData.from_directories([directory]).result
        if best := next(iter(rank_non_leaky_models(result)), None):
            row["best model"] = get_display_name(best, result)
            row["score"] = f"{format_mean_score(best, result)} {result['metric']}"
        return row | {"verdict": "debug run" if spec.debug else _describe_outcome(result)}
    except Exception:  # a file with any damage must not hide the other runs
        return row | {"verdict": "unreadable; see `pairfold report`"}


def _describe_outcome(result: RunResult) -> str:
    """Return the verdict's outcome in `result`, qualified by any suspected leak or failed model."""
    outcome: str = result["verdict"]["outcome"] if result["verdict"] else "no verdict"
    if result["dataset"].get("suspected_leaks"):
        outcome = f"suspected leak; {outcome}"
    n_failed = sum("error" in model for model in result["models"].values())
    return f"{outcome} ({n_failed} of {len(result['models'])} failed)" if n_failed else outcome


def _describe_verdict(result: RunResult) -> str:
    """Return the outcome in `result`, with the net's gain over the baseline if there is a verdict."""
    if not (verdict := result["verdict"]):
        return _describe_outcome(result)
    net, baseline = get_display_name(verdict["net"], result), get_display_name(verdict["baseline"], result)
    return f"{_describe_outcome(result)} ({net} {format_score(verdict['gain'], result, signed=True)} over {baseline})"


def _build_score_rows(old: RunResult, new: RunResult) -> list[list[str]]:
    """Return a header, and a row of the `old` score, the `new` one and their difference for each model and chance."""
    old_means, new_means = (
        {name: model.get("mean") for name, model in get_settings(result).items()} for result in (old, new)
    )
    scores = [
        (get_display_name(name, new), old_means.get(name), new_means[name])
        for name in dict.fromkeys([*rank_models(new), *new_means])
    ]
    rows = [[format_score_label(new), "before", "now", "change"]]
    for name, before, now in [*scores, ("chance", old["chance"], new["chance"])]:
        change = MISSING if before is None or now is None else format_score(now - before, new, signed=True)
        rows.append(
            [name, *(MISSING if score is None else format_score(score, new) for score in (before, now)), change]
        )
    return rows
