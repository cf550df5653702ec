"""Time pairfold and its peers in one run, and print the scores beside the times.

Requires the `benchmark` extra and an otherwise idle machine. docs/benchmarks.md describes each suite.
"""

import argparse
import contextlib
import importlib
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import export_revision

# Suite name: its module in `benchmarks`, and the options that the module's `run_suite` takes.
SUITES = {
    "epochs": ("epochs", ["revision"]),
    "main_job": ("main_job", ["revision"]),
    "tables": ("tables", ["tables", "revision", "autogluon"]),
    "sweeps": ("sweeps", []),
    "tabarena": ("tabarena", ["tables", "folds", "overrides"]),
    "kinds": ("images_and_text", []),
    "interfaces": ("interfaces", []),
    "scale": ("scale", []),
    "related": ("split_detection", []),
    "calibration": ("calibration.suite", []),
    "sequences": ("sequences", ["tables"]),
    "audio": ("audio", ["tables"]),
    "across": ("multiple_datasets", []),
    "table_text": ("table_text", []),
    "terms": ("weights_and_splits", []),
    "shipping": ("inference", []),
}
DEFAULT_SUITES = ["epochs", "main_job"]


def to_absolute_path(path: str) -> Path:
    """Make `path` absolute without resolving symbolic links, since a virtual environment's interpreter is one."""
    return Path(path).absolute()


def build_parser() -> argparse.ArgumentParser:
    """Build the command-line parser."""
    parser = argparse.ArgumentParser(description=__doc__)
    suites_help = f"any of {', '.join(SUITES)}; default: {' '.join(DEFAULT_SUITES)}"
    parser.add_argument("suites", nargs="*", default=DEFAULT_SUITES, metavar="SUITE", help=suites_help)
    parser.add_argument("--tables", type=to_absolute_path, metavar="DIRECTORY", help="contains the public tables")
    parser.add_argument("--revision", help="a git revision to time beside the working tree")
    parser.add_argument("--autogluon", type=to_absolute_path, metavar="PYTHON", help="an interpreter with AutoGluon")
    parser.add_argument("--folds", type=int, nargs="+", choices=[0, 1, 2], help="TabArena's outer folds; default: 1 2")
    parser.add_argument("--overrides", nargs="+", metavar="KEY=VALUE", help="settings to rate in place of the defaults")
    return parser


def main() -> None:
    """Run the requested suites in a temporary working directory."""
    parser = build_parser()
    options = vars(parser.parse_args())
    suites = options.pop("suites")
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    for name, value in options.items():
        if value and not any(name in SUITES[suite][1] for suite in suites):
            parser.error(f"--{name} applies to none of the suites {', '.join(suites)}")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if options["revision"]:
            try:
                options["revision"] = export_revision(options["revision"], Path(directory, "revision"))
            except subprocess.CalledProcessError:
                parser.error(f"git cannot export --revision {options['revision']}")
        for suite in suites:
            print(f"\n## {suite}", flush=True)
            module_name, option_names = SUITES[suite]
            module = importlib.import_module(f"benchmarks.{module_name}")
            module.run_suite(**{name: options[name] for name in option_names})


if __name__ == "__main__":
    main()
