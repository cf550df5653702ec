"""The commands `compare`, `train`, `resume`, `reproduce`, `retrain` and `list`. Each returns its exit status.

Heavy libraries are imported only after the arguments have been validated.
"""

import shlex
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from pairfold.cli.completion import print_completion_output
from pairfold.cli.positionals import parse_overrides, require_allowed_keys, split_positionals
from pairfold.cli.printing import print_across_result, print_results
from pairfold.config import suite
from pairfold.config.info import render_info, render_job_configs
from pairfold.config.launcher import Launcher, parse_hydra_arguments
from pairfold.config.overrides import Override, make_override, parse_override
from pairfold.config.plan import DatasetOverrides, Plan, plan_runs, prefix_errors
from pairfold.config.saved_overrides import SCORE_NEUTRAL_KEYS
from pairfold.config.saved_runs import open_saved_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.errors import InputError
from pairfold.report.reproduction import describe_differences
from pairfold.store import code_snapshot
from pairfold.store.run_directory import RunDirectory

if TYPE_CHECKING:
    from pairfold.workflow import WorkflowResult

RESUMABLE_KEYS = ("dataset.path", "dataset.test", "n_jobs", "checkpoint_seconds")  # the overrides that `resume` accepts


def compare(arguments: Namespace) -> int:
    """Plan and train the runs that `arguments` describe, or with `--cfg` or `--info`, only print their configs."""
    if (arguments.cfg and arguments.info) or (arguments.package and not arguments.cfg):
        raise InputError("Give either --cfg job, with an optional --package, or --info.")
    search_path = ConfigSearchPath(arguments.config_dir, arguments.config_name)
    code_snapshot.allow_imports_from(search_path.config_dir, Path.cwd())
    files, override_arguments, hydra_arguments = split_positionals(arguments.positionals)
    suite_settings, axes = {}, []
    for argument in override_arguments:
        key, _, value = argument.partition("=")
        if key in suite.SUITE_KEYS:
            suite_settings[key] = value
        else:
            axes.append(parse_override(argument, search_path, sweep=arguments.multirun))
    target_axes = [[make_override("dataset.target", arguments.target)]] if arguments.target else []
    keys = [axis[0].key for axis in [*axes, *target_axes] if axis]
    datasets = _select_datasets(files, suite_settings, keys, search_path)
    hydra_overrides, launcher = parse_hydra_arguments(hydra_arguments, search_path)
    hydra_axes = [[override] for override in hydra_overrides]
    plan = plan_runs(arguments.command, [*target_axes, *hydra_axes, *axes], search_path, datasets)
    if arguments.cfg:
        print(render_job_configs(plan, arguments.command, arguments.package), end="")
        return 0
    if arguments.info:
        print(render_info(arguments.info, plan, arguments.command, search_path), end="")
        return 0

    from pairfold.workflow import start_runs

    return _report_results(start_runs(plan, search_path, arguments.command_line, launcher=launcher))


train = compare  # `plan_runs` tells them apart by `arguments.command`


def resume(arguments: Namespace) -> int:
    """Finish the interrupted run or sweep that `arguments` name."""
    root, _, overrides, launcher = _parse_run_arguments(arguments, "RUN")
    plan = open_saved_runs(root, require_allowed_keys(overrides, *RESUMABLE_KEYS), trust=arguments.trust)

    from pairfold.workflow import resume_runs

    return _report_results(resume_runs(root, plan, trust=arguments.trust, launcher=launcher))


def reproduce(arguments: Namespace) -> int:
    """Retrain the stored run that `arguments` name, and compare the scores unless an override changes them."""
    root, _, overrides, launcher = _parse_run_arguments(arguments, "RUN")
    plan = open_saved_runs(root, overrides, trust=arguments.trust, read_only=True)

    workflow_result, status = _rerun_plan(root, plan, arguments.command_line, launcher)
    if changes := [override.argument for override in overrides if override.key not in SCORE_NEUTRAL_KEYS]:
        print(f"This is {root.path} with {' '.join(changes)}.")
        return status
    return _report_reproduction(root, workflow_result) or status


def retrain(arguments: Namespace) -> int:
    """Run the settings of the stored run that `arguments` name on a new file, and compare the results."""
    root, [file], overrides, launcher = _parse_run_arguments(arguments, "RUN", "FILE")
    if any(override.key == "dataset.path" for override in overrides):
        raise InputError(f"dataset.path would replace {file}. Give the new data only as FILE.")
    overrides.append(make_override("dataset.path", file))
    plan = open_saved_runs(root, overrides, trust=arguments.trust, read_only=True, for_new_data=True)
    workflow_result, status = _rerun_plan(root, plan, arguments.command_line, launcher)

    from pairfold.cli.run_history import render_changes

    for directory, run_data in zip(root.list_runs().values(), workflow_result.report_data, strict=True):
        print(f"\n{render_changes(directory, run_data)}")
    return status


def list_runs(arguments: Namespace) -> int:
    """Print a line for each run below the directory in `arguments`: by default outputs/, or else the current one."""
    if len(arguments.positionals) > 1:
        raise InputError("list takes one directory: pairfold list [DIRECTORY]")
    [directory] = arguments.positionals or ["outputs" if Path("outputs").is_dir() else "."]
    if not (root := Path(directory).expanduser()).is_dir():
        raise InputError(f"{directory} is not a directory.")

    from pairfold.cli.run_history import render_run_list

    print(render_run_list(root))
    return 0


def run_shell_completion(arguments: Namespace) -> int:
    """Perform the `-sc` action in `arguments`."""
    print_completion_output(arguments.action)
    return 0


def _rerun_plan(
    root: RunDirectory, plan: Plan, command_line: str, launcher: Launcher | None
) -> tuple["WorkflowResult", int]:
    """Train and print `plan`, which derives from the runs under `root`. Return its result and the exit status."""
    from pairfold.execution.dataset_loading import verify_stored_data
    from pairfold.workflow import start_runs

    changed_files = sorted(
        {name for run in root.list_runs().values() for name in code_snapshot.find_changed_files(run, run.spec)}
    )
    with ExitStack() as stack:
        for label, directory in root.list_runs().items():
            stack.enter_context(code_snapshot.use_code_snapshot(directory, directory.spec, prefer_edited=True))
            with prefix_errors(label):
                plan.runs[label] = verify_stored_data(plan.runs[label], directory)
        workflow_result = start_runs(plan, ConfigSearchPath(), command_line, launcher=launcher)
    status = _report_results(workflow_result)
    if changed_files:
        print(f"The code changed since {root.path} was made, and the new version ran: {', '.join(changed_files)}.")
    return workflow_result, status


def _parse_run_arguments(
    arguments: Namespace, *path_names: str
) -> tuple[RunDirectory, list[str], list[Override], Launcher | None]:
    """Return the run directory, the other paths, the resolved overrides and the launcher that `arguments` name.

    `path_names` are the expected paths, as the usage line shows them. The first is the run directory.
    """
    paths, override_arguments, hydra_arguments = split_positionals(arguments.positionals)
    if len(paths) != len(path_names):
        expected = "one run directory and one data file" if len(path_names) > 1 else "one run directory"
        raise InputError(f"{arguments.command} needs {expected}: pairfold {arguments.command} {' '.join(path_names)}")
    root = RunDirectory(paths[0])
    hydra_overrides, launcher = parse_hydra_arguments(hydra_arguments, ConfigSearchPath())
    first_spec = next(iter(root.list_runs().values())).spec
    return root, paths[1:], parse_overrides(override_arguments, hydra_overrides, first_spec), launcher


def _select_datasets(
    files: list[str], suite_settings: dict[str, str], keys: list[str], search_path: ConfigSearchPath
) -> DatasetOverrides:
    """Return the datasets of `files` or of `suite_settings`. `keys` are those that the other arguments override."""
    if suite_settings:
        if conflicts := [*files, *(key for key in keys if key in ("dataset", "dataset.path"))]:
            raise InputError(f"A suite names its own data, so '{conflicts[0]}' cannot be combined with it.")
        return suite.load_suite_datasets(suite_settings, search_path)
    for file in files:
        from pairfold.data.kind import suggest_data_kind

        if hint := suggest_data_kind(file, tried_kind="table"):
            raise InputError(f"That is not a table.{hint}")
        if not any(key.startswith("dataset") for key in keys):
            raise InputError(f"'{file}' is not KEY=VALUE. A data file comes with --target COLUMN.")
        if len(files) > 1 and not Path(file).expanduser().exists():
            raise InputError(f"'{file}' is neither a file nor KEY=VALUE.")
    if len(files) > 1 and "dataset.path" in keys:
        raise InputError("dataset.path would replace every one of the files. Give either the files or dataset.path.")
    return suite.build_file_datasets(files)


def _report_results(workflow_result: "WorkflowResult") -> int:
    """Print each run of `workflow_result`, and for several datasets, write and print the comparison across them.

    Return 1 if any model failed, else 0.
    """
    from pairfold.report.across.aggregate import AcrossReportData
    from pairfold.report.across.identity import has_multiple_datasets
    from pairfold.report.writers import write_across_report

    path, report_data = workflow_result.path, workflow_result.report_data
    directories = [run.directory for run in workflow_result.runs]
    print_results(report_data)
    is_multi_dataset = has_multiple_datasets(directories) and not directories[0].spec.debug
    if is_multi_dataset:
        across = AcrossReportData.from_sweep(RunDirectory(path), report_data)
        write_across_report(across, path / "report.html")
        print_across_result(across)
    location = "there" if is_multi_dataset or directories[0].path == path else "in each subdirectory"
    print(f"Saved in {shlex.quote(str(path))}; open report.html {location}.")
    return int(any(run_data.failed_models for run_data in report_data))


def _report_reproduction(root: RunDirectory, workflow_result: "WorkflowResult") -> int:
    """Print how the scores of `workflow_result` differ from those stored under `root`. Return 1 if they do, else 0."""
    lines, has_scores = [], True
    for (label, directory), run in zip(root.list_runs().items(), workflow_result.runs, strict=True):
        differences = describe_differences(directory, run.directory)
        if differences is None:
            has_scores = False
        else:
            lines += [f"{label}: {line}" if label else line for line in differences]
    if lines:
        print("\n  ".join([f"The reproduction differs from {root.path}:", *lines]))
        return 1
    if has_scores:
        print(f"The scores are identical to those of {root.path}.")
    else:
        print(f"{root.path} holds no scores to compare with.")
    return 0
