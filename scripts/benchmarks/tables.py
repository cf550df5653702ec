"""Time a default `compare` on the public tables against AutoGluon and against importing Lightning."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from joblib import cpu_count
from scipy.stats import gmean

from benchmarks.peer_runner import N_FOLDS, run_peer_jobs, to_fold_table
from benchmarks.peers.protocol import TEST, FoldTable
from benchmarks.printing import print_header, print_row
from benchmarks.timing import SCRIPTS_DIRECTORY, Revision, RunMeasurement, time_pairfold, time_python
from pairfold.data import load_table
from pairfold.execution.dataset_loading import load_dataset
from pairfold.stats.metrics import get_metric
from pairfold.store.run_directory import RunDirectory

AUTOGLUON_FOLDS = (1, 3)  # in time order, these two have the mean training size of all five


def run_suite(tables: Path | None, revision: Revision | None, autogluon: Path | None) -> None:
    """Time the tables below `tables`, optionally also at `revision` and with the interpreter `autogluon`."""
    runs, speedups = {}, []
    titles = ["table", "rows", "s", "times `import lightning`", "scores"]
    if revision:
        titles += [f"{revision.name}, s", "speed-up", f"{revision.name}'s scores"]
    print_header(*titles)
    for name, arguments in _get_table_arguments(tables).items():
        import_seconds = time_python("-c", "import lightning").seconds
        runs[name] = run = time_pairfold("compare", *arguments)
        cells = [name, run.result["dataset"]["rows"], run.seconds, run.seconds / import_seconds, _format_outcome(run)]
        if revision:
            revision_run = time_pairfold("compare", *arguments, revision=revision)
            speedups.append(revision_run.seconds / run.seconds)
            cells += [revision_run.seconds, speedups[-1], _format_outcome(revision_run)]
        print_row(*cells)
    _print_speedup_summary(speedups)
    if autogluon:
        _run_autogluon(runs, autogluon)
        _print_autogluon_comparison(runs)


def _get_table_arguments(tables: Path | None) -> dict[str, list[str]]:
    """Return the arguments of each dataset of `suite=public` that is bundled or exists below `tables`."""
    suite = yaml.safe_load((SCRIPTS_DIRECTORY.parent / "conf/suite/public.yaml").read_text())
    arguments_by_name = {}
    for name, line in suite["datasets"].items():
        source, *arguments = shlex.split(line)
        if "=" in source:
            arguments_by_name[name] = [source, *arguments]
        elif tables and (tables / source).exists():
            arguments_by_name[name] = [_convert_to_csv(tables / source, target=arguments[1]), *arguments]
    return arguments_by_name


def _convert_to_csv(path: Path, target: str) -> str:
    """Convert `path` to CSV if it is an ARFF file, and return the file to time. Classes of `target` become text."""
    if path.suffix != ".arff":
        return str(path)
    dataset = load_table(path=path, target=target)
    table = dataset.features.assign(**{target: dataset.targets})
    if dataset.task.labels:
        table[target] = [f"is {label}" for label in dataset.task.decode(dataset.targets)]
    filename = f"{path.stem}.csv"
    table.to_csv(filename, index=False)
    return filename


def _format_outcome(run: RunMeasurement) -> str:
    """Format the verdict and the scores of `run`."""
    return f"{run.result['verdict']['outcome']}; {run.result['metric']}: {run.format_scores()}"


def _print_speedup_summary(speedups: list[float]) -> None:
    """Print the geometric mean and the minimum of `speedups`, if there are any."""
    if speedups:
        print(f"\nSpeed-up: geometric mean {gmean(speedups):.2f}, minimum {min(speedups):.2f}.", flush=True)


def _run_autogluon(runs: dict[str, RunMeasurement], interpreter: Path) -> None:
    """Run AutoGluon under `interpreter` on `AUTOGLUON_FOLDS` of each of `runs`, with one core per fold."""
    for name, run in runs.items():
        spec = RunDirectory(run.run_directory).spec
        to_fold_table(load_dataset(spec), spec.cv.seed).save(Path(f"{name}.table"))
    warmup = min(runs, key=lambda name: runs[name].seconds)  # absorbs the imports, and is overwritten later
    jobs_by_fold = [
        [(Path(f"{name}.table"), fold, Path(f"{name}_{fold}.npz")) for name in (warmup, *runs)]
        for fold in AUTOGLUON_FOLDS
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(run_peer_jobs, interpreter, ["autogluon_medium"]), jobs_by_fold))


def _print_autogluon_comparison(runs: dict[str, RunMeasurement]) -> None:
    """Print `runs` beside AutoGluon, whose time is scaled to five folds on all cores without start-up or idle time."""
    speedups = []
    print_header("table", "s", "AutoGluon, s", "speed-up", "metric", "the best model's, on those folds", "AutoGluon's")
    for name, run in runs.items():
        table, result = FoldTable.load(Path(f"{name}.table")), run.result
        outputs = {fold: np.load(f"{name}_{fold}.npz") for fold in AUTOGLUON_FOLDS}
        peer_seconds = np.mean([output["seconds"] for output in outputs.values()]) * N_FOLDS / cpu_count()
        metric = get_metric(result["metric"], table.n_classes)
        peer_score = np.mean(
            [metric(output["predictions"], table.y[table.get_rows(fold, TEST)]) for fold, output in outputs.items()]
        )
        best_model = max(result["models"].values(), key=lambda model: metric.sign * model["mean"])
        score = np.mean([best_model["scores"][fold] for fold in AUTOGLUON_FOLDS])
        speedups.append(peer_seconds / run.seconds)
        print_row(name, run.seconds, peer_seconds, speedups[-1], result["metric"], f"{score:.4g}", f"{peer_score:.4g}")
    _print_speedup_summary(speedups)
