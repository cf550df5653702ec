"""The argument parser and the help text of the `pairfold` command."""

import argparse
import shlex
from itertools import pairwise
from typing import Any

from pairfold.errors import InputError, format_suggestion

# Each command's description and usage.
COMMANDS = {
    "compare": (
        "train nets and baselines on shared folds, and give a verdict",
        "[FILE ... --target COLUMN] [KEY=VALUE ...]",
    ),
    "train": ("train one model over the folds", "[FILE --target COLUMN] [KEY=VALUE ...]"),
    "report": (
        "show stored runs: paired where they share folds, ranked across datasets",
        "RUN [RUN ...] [metric=NAME] [margin=X] [output_dir=DIR]",
    ),
    "predict": ("apply a run's model to new rows", "RUN FILE --out FILE.csv [dataset.path=PATH]"),
    "reproduce": (
        "repeat a run from its saved config, and check the scores or change a setting",
        "RUN [KEY=VALUE ...]",
    ),
    "retrain": (
        "run a stored run's settings on new data, and show how the scores and the verdict moved",
        "RUN FILE [KEY=VALUE ...]",
    ),
    "list": ("show a line for each run below a directory, by default outputs/", "[DIRECTORY]"),
    "resume": ("finish an interrupted run or sweep", "RUN [dataset.path=PATH] [n_jobs=N]"),
}
EXAMPLES = """examples:
  pairfold compare experiment=wine
  pairfold compare churn.csv --target Churn
  pairfold compare data/*.csv --target y
  pairfold compare experiment=wine models.mlp.optimizer=sgd models.lightgbm.model.num_leaves=7
  pairfold train -m optimizer=sgd,adam optimizer.lr=1e-3,1e-2
  pairfold predict outputs/RUN new_customers.csv --out scores.csv
  eval "$(pairfold -sc install=bash)"  # tab completion"""


class _Parser(argparse.ArgumentParser):
    """A parser that raises `InputError` instead of exiting."""

    def error(self, message: str) -> Any:
        raise InputError(f"{message}. See {self.prog} --help.")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`, or print the help or the version and exit.

    Besides the command's options, the result has `command`, `positionals` and the whole `command_line`.
    """
    if not argv or argv[0] in ("-h", "--help"):
        listing = "\n".join(f"  {name:<10} {description}" for name, (description, _) in COMMANDS.items())
        print(f"usage: pairfold COMMAND ...\n\nDoes a neural net earn its place on your data?\n\ncommands:\n{listing}")
        print(f"\n{_format_config_groups(None)}\n\n{EXAMPLES}")
        raise SystemExit(0 if argv else 2)
    if argv[0] == "--version":
        from importlib.metadata import version

        print(f"pairfold {version('pairfold')}")
        raise SystemExit(0)
    for index, argument in enumerate(argv):
        if argument in ("-sc", "--shell-completion"):
            return argparse.Namespace(command="run_shell_completion", action="".join(argv[index + 1 :]))
    command, *command_argv = argv
    if command not in COMMANDS:
        raise InputError(f"There is no command '{command}'. {format_suggestion(command, COMMANDS)}")
    for index, (argument, next_argument) in enumerate(pairwise(command_argv)):
        if argument in ("-i", "--info") and "=" in next_argument:  # an override is not the flag's optional value
            command_argv[index] = "--info=all"
    parser = build_parser(command)
    arguments, unknown = parser.parse_known_intermixed_args(command_argv)
    if unknown:
        flag = unknown[0].partition("=")[0]
        raise InputError(f"{command} has no option {flag}. {format_suggestion(flag, parser._option_string_actions)}")
    if arguments.help:
        print(parser.format_help())
        if "config_dir" in arguments:
            print(f"{_format_config_groups(arguments.config_dir)}\n\n{EXAMPLES}")
        raise SystemExit(0)
    arguments.command = "list_runs" if command == "list" else command  # the name of its function
    arguments.command_line = shlex.join(["pairfold", *argv])
    return arguments


def build_parser(command: str) -> _Parser:
    """Return the parser of the options that `command` accepts."""
    description, usage = COMMANDS[command]
    parser = _Parser(
        f"pairfold {command}", f"%(prog)s [options] {usage}", description, add_help=False, allow_abbrev=False
    )
    add = parser.add_argument
    add("positionals", nargs="*", help=argparse.SUPPRESS)
    add("-h", "--help", action="store_true", help="show this help")
    if command in ("compare", "train"):
        add("--target", metavar="COLUMN", help="the column of each FILE to predict")
        add("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
        add("-c", "--cfg", choices=["job"], help="show the composed config, and train nothing")
        add("-p", "--package", metavar="KEY", help="with --cfg job, show only this node")
        add(
            "-i",
            "--info",
            nargs="?",
            const="all",
            choices=["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"],
            help="show where the config comes from, and train nothing",
        )
        add("--resolve", action="store_true", help=argparse.SUPPRESS)  # a Hydra flag; always in effect here
        add("-cn", "--config-name", metavar="NAME", help="a file of --config-dir to start from, in place of `config`")
        add(
            "-cd",
            "--config-dir",
            "-cp",
            "--config-path",
            metavar="DIR",
            help="your own config files, ahead of the built-in ones",
        )
    if command == "report":
        add("--table", choices=["latex", "markdown", "csv"], help="print only the results table, in this format")
        add("--figures", choices=["pdf", "svg"], help="also save each figure as a file, in figures/ beside the page")
    if command == "predict":
        add("--out", metavar="FILE", help="the CSV file to write (default: standard output)")
        add("--model", metavar="NAME", help="a model, or `blend`; default: the one that the verdict recommends")
        add("--refit", action="store_true", help="use one model fitted on all rows, not the mean of the fold models")
        add("--interval", metavar="COVERAGE", type=float, help="add `low` and `high`, with this coverage, such as 0.9")
        add("--threshold", metavar="T", type=float, help="the decision threshold of the positive class")
        add(
            "--keep",
            metavar="COLUMNS",
            action="append",
            default=[],
            help="columns to copy through, such as id,name",
        )
    if command in ("predict", "reproduce", "resume", "retrain"):
        add(
            "--trust",
            action="store_true",
            help="let the run build code that is not part of pairfold, and write outside its directory",
        )
    return parser


def _format_config_groups(config_dir: str | None) -> str:
    """Return the help text that lists each config group's options, including those in `config_dir`."""
    from pairfold.config.search_path import ConfigSearchPath

    search_path = ConfigSearchPath(config_dir)
    lines = [
        f"  {'probes' if group == 'probe' else group}: {', '.join(search_path.list_options(group))}"
        for group in search_path.groups
    ]
    return "\n".join(["config groups (GROUP=OPTION):", *lines])
