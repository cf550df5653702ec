"""Time ten small datasets in one command against one command for each."""

from statistics import median

from benchmarks.printing import print_header, print_row
from benchmarks.synthetic import make_classification_table, write_table
from benchmarks.timing import time_pairfold, time_python

ARGUMENTS = ["--target", "y", "cv.repeats=1", "effort=quick"]
LIST_MODULES_CODE = """
import sys
from pairfold.cli import main
main(sys.argv[1:])
print(*(name for name, module in [*sys.modules.items()] if getattr(vars(module).get("__spec__"), "name", "") == name))
"""
# The garbage collector is configured as in the pairfold command.
IMPORT_MODULES_CODE = """
import gc, sys
gc.set_threshold(100_000)
for name in sys.argv[1:]:
    __import__(name)
gc.freeze()
"""


def run_suite(n_datasets: int = 10) -> None:
    """Time `n_datasets` tables together and separately, and check that the scores are equal."""
    sizes = range(200, 200 + 20 * n_datasets, 20)
    files = [write_table(make_classification_table(n_rows, n_columns=8), f"table{n_rows}.csv")[0] for n_rows in sizes]
    startup_seconds = _time_startup(files[0])
    separate_runs = [time_pairfold("compare", file, *ARGUMENTS) for file in files]
    combined = time_pairfold("compare", *files, *ARGUMENTS)
    total_seconds = sum(run.seconds for run in separate_runs)
    adjusted_seconds = total_seconds - (n_datasets - 1) * startup_seconds
    means = [{name: model["mean"] for name, model in run.result["models"].items()} for run in separate_runs]
    is_equal = means == [run["means"] for run in combined.result["across"]["runs"].values()]
    print_header(
        "datasets", "one command, s", "one each, s", "a start-up, s", "with one start-up, s", "speed-up", "equal"
    )
    speedup = adjusted_seconds / combined.seconds
    print_row(n_datasets, combined.seconds, total_seconds, startup_seconds, adjusted_seconds, speedup, is_equal)


def _time_startup(file: str) -> float:
    """Return the seconds to start Python and import every module that `compare` imports for `file`."""
    run = time_pairfold("compare", file, *ARGUMENTS, entry_point=("-c", LIST_MODULES_CODE))
    modules = run.stdout.splitlines()[-1].split()
    return median(time_python("-c", IMPORT_MODULES_CODE, *modules).seconds for _ in range(3))
