"""Rate the default models on TabArena's tables and official splits, beside its published methods."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import pairfold
from benchmarks.elo import compute_elo, compute_relative_errors
from benchmarks.printing import print_header, print_row

ELO_ANCHOR, ERROR_REFERENCE = "RF (default)", "GBM (default)"
SHOWN_METHODS = ["AutoGluon 1.3 (4h)", "CAT (default)", "TABM (default)", "REALMLP (default)", ERROR_REFERENCE]
ADVISED = "the advised model"


@dataclass(frozen=True)
class OuterFold:
    """The training and test rows of one official split of the table `name`."""

    name: str
    index: int
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    task: str
    categories: list[str]

    def compute_error(self, estimator: pairfold.Estimator) -> float:
        """Return TabArena's error of `estimator` on the test rows: RMSE, 1 - ROC AUC, or log loss."""
        features, targets = self.test.drop(columns=self.target), self.test[self.target]
        if self.task == "regression":
            return root_mean_squared_error(targets, estimator.predict(features))
        probabilities, classes = estimator.predict_proba(features), pd.Index(estimator.classes_)
        class_indices = classes.get_indexer(targets)
        if self.task == "binary":
            return 1 - roc_auc_score(class_indices, probabilities[:, 1])
        return log_loss(class_indices, probabilities, labels=np.arange(len(classes)))


def iter_outer_folds(directory: Path, fold_indices: list[int]) -> Iterator[OuterFold]:
    """Yield the outer folds `fold_indices` of each table that `directory`/tables.json lists."""
    for name, about in json.loads((directory / "tables.json").read_text()).items():
        table = pd.read_csv(directory / f"{name}.csv.gz")
        outer_folds = table.pop("outer_fold")
        for index in fold_indices:
            train, test = table[outer_folds != index], table[outer_folds == index]
            yield OuterFold(name, index, train, test, about["target"], about["task"], about["categories"])


def evaluate_fold(fold: OuterFold, overrides: list[str]) -> list[dict]:
    """Run the default `compare` on the training rows of `fold`, and return each model's test error and CPU time.

    Like TabArena's methods, it is told the task and which columns are categorical.
    """
    start = time.perf_counter()
    result = pairfold.compare(
        fold.train, fold.target, task=fold.task, categories=fold.categories, overrides=overrides, quiet=True
    )
    wall_seconds = time.perf_counter() - start
    cpu_seconds = result.models["seconds"].to_dict()
    total_seconds = sum(cpu_seconds.values())
    models = {name: name for name in cpu_seconds} | {"blend": "blend", ADVISED: None}
    records = [
        {
            "dataset": fold.name,
            "fold": fold.index,
            "method": label,
            "metric_error": fold.compute_error(result.estimator(model)),
            "time_train_s": cpu_seconds.get(label, total_seconds),
        }
        for label, model in models.items()
    ]
    print_row(fold.name, fold.index, result.verdict["outcome"], wall_seconds, *(r["metric_error"] for r in records))
    return records


def print_ratings(ours: pd.DataFrame, published: pd.DataFrame) -> None:
    """Print Elo, relative error and median training time of `ours` beside some `published` methods on its tasks."""
    tasks = ["dataset", "fold"]
    records = pd.concat([ours, published.merge(ours[tasks].drop_duplicates())])
    errors = records.pivot(index=tasks, columns="method", values="metric_error")
    ratings, relative_errors = compute_elo(errors, ELO_ANCHOR), compute_relative_errors(errors, ERROR_REFERENCE)
    seconds = records.groupby("method")["time_train_s"].median()
    print_header("method", "Elo", f"error / {ERROR_REFERENCE}", "median CPU s; published: on other hardware")
    for method in ratings[[*ours["method"].unique(), *SHOWN_METHODS]].sort_values(ascending=False).index:
        print_row(method, round(ratings[method]), f"{relative_errors[method]:.3f}", float(seconds[method]))


def run_suite(tables: Path | None, folds: list[int] | None, overrides: list[str] | None) -> None:
    """Evaluate the outer `folds` of the tables in `tables`/tabarena. Fold 0 is for choosing defaults."""
    if not tables or not (directory := tables / "tabarena").is_dir():
        print("Skipped: --tables must name a directory that holds tabarena/; see docs/benchmarks.md.")
        return
    print_header("table", "fold", "verdict", "wall s", "errors: each model, the blend, the advised model")
    outer_folds = iter_outer_folds(directory, folds or [1, 2])
    ours = pd.DataFrame([record for fold in outer_folds for record in evaluate_fold(fold, overrides or [])])
    published = pd.read_csv(directory / "published.csv")
    for is_development_fold, records in ours.groupby(ours["fold"] == 0):
        print("\nFold 0, on which the defaults were chosen" if is_development_fold else "\nHeld-out folds")
        print_ratings(records, published)
