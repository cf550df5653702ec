"""The `report` command."""

import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairfold.cli.positionals import parse_overrides, require_allowed_keys, split_positionals
from pairfold.cli.printing import print_across_result, print_results, print_results_table
from pairfold.config.plan import prefix_errors
from pairfold.errors import InputError
from pairfold.files import is_valid_file, write_json
from pairfold.report.across.identity import get_values_fingerprint, has_multiple_datasets
from pairfold.report.writers import write_across_report, write_report
from pairfold.spec.run import check_margin
from pairfold.store.model_sources import get_setting_name
from pairfold.store.run_directory import RunDirectory, create_output_directory, require_unused_directory

if TYPE_CHECKING:
    from pairfold.report.across.aggregate import AcrossReportData
    from pairfold.report.report_data import ReportData

RunLabels = dict[RunDirectory, str]  # each run's label in its sweep, or "" for a run that is in none


def report(arguments: Namespace) -> int:
    """Write and print the reports of the stored runs named in `arguments`. Return the exit status."""
    paths, settings = _parse_positionals(arguments.positionals)
    labels = _find_runs(paths)
    for directory in labels:
        if arguments.table and directory.data["dataset"].get("debug"):
            raise InputError(f"{directory.path} is a debug run, whose scores are not meaningful in a table.")
    groups = [[directory] for directory in labels] if len(paths) == 1 else _group_paired_runs(labels, settings)
    reports = [_load_report_data(group, settings, name_run_in_errors=len(groups) > 1) for group in groups]
    has_across_page = len(groups) > 1 and has_multiple_datasets(list(labels))
    across = _aggregate_reports(reports, labels, settings) if has_across_page or arguments.table else None

    output_directory = Path(settings["output_dir"]).expanduser() if settings.get("output_dir") else None
    destinations = _choose_destinations(output_directory, len(reports))
    if output_directory and has_across_page:
        require_unused_directory(output_directory, [])
    if across and arguments.table:
        print_results_table(across, arguments.table)
        if not output_directory and not arguments.figures:
            return 0

    with redirect_stdout(sys.stderr if arguments.table else sys.stdout):
        pages: dict[RunDirectory, Path] = {}
        for report_data, destination in zip(reports, destinations, strict=True):
            page = _choose_page_path(report_data, destination)
            _write_result_json(report_data, page)
            pages |= dict.fromkeys(report_data.directories, page)
            if not arguments.table:
                print_results([report_data])
            _print_paths(page, write_report(report_data, page, arguments.figures))
        if across and has_across_page:
            if output_directory or len(paths) > 1:
                page = (output_directory or create_output_directory("report")) / "report.html"
            else:  # named like the runs' pages, whose names include a changed metric or margin
                page = RunDirectory(paths[0]).path / max((path.name for path in pages.values()), key=len)
            across.pages = {name: pages[run.directories[0]] for name, run in across.runs.items()}
            if not arguments.table:
                print_across_result(across)
            _print_paths(page, write_across_report(across, page, arguments.figures))
    return 0


def _parse_positionals(positionals: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Split `positionals` into the run paths and the values of the overrides by key."""
    paths, override_arguments, hydra_arguments = split_positionals(positionals)
    overrides = parse_overrides(override_arguments + hydra_arguments)
    allowed = require_allowed_keys(overrides, "metric", "margin", "output_dir")
    settings = {override.key: override.value for override in allowed}
    check_margin(settings.get("margin", "auto"))
    if not paths:
        raise InputError("report needs a run directory: pairfold report RUN")
    return paths, settings


def _find_runs(paths: list[str]) -> RunLabels:
    """Return the distinct runs in `paths`, each of which is a run or a sweep."""
    runs = {}
    for root in map(RunDirectory, paths):
        for label, directory in root.list_runs().items():
            if not directory.path.resolve().is_relative_to(root.path.resolve()):
                raise InputError(f"{directory.path} is a link that leads out of {root.path}. Name that run itself.")
            runs[directory.path.resolve()] = directory, label
    return dict(runs.values())


def _group_paired_runs(labels: RunLabels, settings: dict[str, Any]) -> list[list[RunDirectory]]:
    """Group the runs in `labels` that share their data, folds and metric.

    If all runs are on the same data, those outside a sweep form one group regardless, so that different folds or
    metrics are reported as an error.
    """
    is_single_dataset = len({get_values_fingerprint(directory) for directory in labels}) == 1
    groups = defaultdict(list)
    for directory, label in labels.items():
        folds_id = directory.data["first_repeat_id" if directory.spec.cv.repeats == "auto" else "folds_id"]
        metric = str(settings.get("metric") or directory.spec.metric_info.name)
        design = None if is_single_dataset and not label else (folds_id, metric)
        groups[get_values_fingerprint(directory), design].append(directory)
    return list(groups.values())


def _load_report_data(
    directories: list[RunDirectory], settings: dict[str, Any], *, name_run_in_errors: bool = True
) -> "ReportData":
    """Load the joint report data of `directories`, with the metric and the margin in `settings`."""
    from pairfold.report.report_data import ReportData

    with prefix_errors(str(directories[0].path) if name_run_in_errors else ""):
        return ReportData.from_directories(directories, settings.get("metric"), settings.get("margin"))


def _aggregate_reports(reports: list["ReportData"], labels: RunLabels, settings: dict[str, Any]) -> "AcrossReportData":
    """Compare the models across `reports`.

    Models are matched by name across datasets, so paired runs with different models of one name get a row each.
    """
    from pairfold.report.across.aggregate import AcrossReportData

    rows = []
    for report_data in reports:
        names = [get_setting_name(report_data.sources[jobs[0]]) for jobs in report_data.jobs.values()]
        if len(reports) == 1 or len(set(names)) == len(names):
            rows.append(report_data)
        else:
            rows += [_load_report_data([directory], settings) for directory in report_data.directories]
    return AcrossReportData.from_runs([(labels[row.directories[0]], row) for row in rows])


def _choose_destinations(output_directory: Path | None, n_reports: int) -> list[Path | None]:
    """Return an unused directory in `output_directory` for each of `n_reports`, or None for the default location."""
    if not output_directory:
        return [None] * n_reports
    destinations = [output_directory]
    if n_reports > 1:
        destinations = [output_directory / str(number) for number in range(1, n_reports + 1)]
    for destination in destinations:
        require_unused_directory(destination, [])
    return list(destinations)


def _choose_page_path(report_data: "ReportData", destination: Path | None) -> Path:
    """Return the path of the page: in `destination`, in a new directory for paired runs, or else in the run."""
    if destination or len(report_data.directories) > 1:
        return (destination or create_output_directory("report")) / "report.html"
    changed_values = [str(report_data.result[key]) for key in report_data.result["chosen_afterwards"]]
    return report_data.directories[0].path / f"{'-'.join(['report', *changed_values])}.html"


def _write_result_json(report_data: "ReportData", page: Path) -> None:
    """Write `result.json` beside `page`. Inside a run, only a missing or damaged file is replaced."""
    path = page.with_name("result.json")
    is_inside_run = page.parent == report_data.directories[0].path
    is_run_result = not report_data.result["chosen_afterwards"] and not report_data.failed_models
    if not is_inside_run or (is_run_result and not is_valid_file(path)):
        write_json(path, report_data.result)


def _print_paths(page: Path, figures: list[Path]) -> None:
    """Print where `page` and `figures` were written."""
    print(f"Report: {page}", *(f"Figure: {figure}" for figure in figures), sep="\n")
