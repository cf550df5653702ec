"""Predict new rows with one model of a run, or with a blend of several."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pairfold.data.dataset import Dataset, NewRows
from pairfold.errors import InputError
from pairfold.execution.defaults.metric_selection import build_metric
from pairfold.files import is_valid_file
from pairfold.inference.fold_models import FoldModels
from pairfold.inference.inference_spec import Chunk, InferenceSpec
from pairfold.inference.sklearn_estimator import (
    Classifier,
    Estimator,
    Regressor,
    check_interval_errors,
    resolve_thresholds,
)
from pairfold.spec.run import RunSpec
from pairfold.stats.averaging import average_thresholds
from pairfold.stats.conformal import ConformalResiduals
from pairfold.store.code_snapshot import use_code_snapshot
from pairfold.store.run_directory import RunDirectory
from pairfold.training.base import Model, Problem

MAX_CHUNK_OUTPUTS = 2_000_000  # rows times classes, predicted at a time


class Predictor:
    """Predicts with the models `names` of a run, and loads each fitted model only once.

    The predictions of several `names` are averaged, with `weights` if given. `dataset` is the training data, if the
    caller still holds it.
    """

    def __init__(
        self,
        directory: RunDirectory,
        spec: RunSpec,
        names: list[str],
        *,
        trust: bool,
        dataset: Dataset | None = None,
        weights: tuple[float, ...] | None = None,
    ) -> None:
        metadata, schema = directory.data["dataset"], directory.data["schema"]
        self.directory, self.run_spec, self.task, self.weights = directory, spec, directory.task, weights
        with use_code_snapshot(directory, spec):
            problem = Problem(self.task, build_metric(spec, self.task), spec.cut is True)
        self.fold_models = {
            name: FoldModels(directory, spec, name, problem, trust=trust, dataset=dataset) for name in names
        }
        self.inference_spec = InferenceSpec(
            specs={name: fold_models.spec for name, fold_models in self.fold_models.items()},
            problem=problem,
            kind=metadata["kind"],
            schema=schema,
            columns=schema.get("given", metadata["features"]),
            thresholds=self._load_thresholds(),
            seed=spec.cv.seed,
            weights=weights,
        )
        self.model_description = ""  # of the models that predicted last
        self._model_cache: dict[tuple[bool, int | None], dict[str, tuple[list[Model], str]]] = {}

    def build_estimator(self, *, refit: bool = False, fold: int | None = None) -> Estimator:
        """Return a fitted estimator that holds the fold models, the model of one `fold`, or a `refit` on all rows."""
        if refit and fold is not None:
            raise InputError("refit and fold each choose the model that predicts. Give only one of them.")
        if (refit, fold) not in self._model_cache:
            self._model_cache[refit, fold] = self._load_models(refit, fold)
        loaded = self._model_cache[refit, fold]
        self.model_description = ", and ".join(f"{name}, {description}" for name, (_, description) in loaded.items())
        estimator = Classifier(self.inference_spec) if self.task.labels else Regressor(self.inference_spec)
        return estimator.set_fitted_models({name: models for name, (models, _) in loaded.items()}, self._residuals)

    def predict(
        self,
        source: Any,
        keep: list[str],
        *,
        refit: bool = False,
        fold: int | None = None,
        interval: float | None = None,
        threshold: float | None = None,
        **read_options: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield the predictions for `source` a chunk at a time, beside its columns `keep`.

        `interval` is the level of a prediction interval, `threshold` overrides the decision threshold, and
        `read_options` describe a file's format.
        """
        if interval is not None and self.task.labels:
            raise InputError("An interval is for regression. For classification, `p_<label>` gives the probabilities.")
        thresholds = resolve_thresholds(self.inference_spec, threshold)
        residuals = None if interval is None else check_interval_errors(self._residuals, interval)
        output_names = {"prediction", *(f"p_{label}" for label in self.task.labels)}
        if residuals:
            output_names |= {"low", "high"}
        if conflicts := set(keep) & output_names:
            raise InputError(f"Cannot keep '{conflicts.pop()}': the output has a column of that name.")
        with use_code_snapshot(self.directory, self.run_spec):
            chunks = self.inference_spec.read_chunks(source, keep, **read_options)
            for chunk in _split_chunks(chunks, max_rows=MAX_CHUNK_OUTPUTS // self.task.d_out):
                # Built inside the loop, so that an invalid file is rejected before any refit.
                predictions = self.build_estimator(refit=refit, fold=fold).predict_chunk(chunk)
                columns = self.task.to_columns(predictions, thresholds)
                if residuals and interval:
                    columns["low"], columns["high"] = residuals.compute_intervals(predictions, interval)
                passthrough = next(iter(chunk.values())).passthrough.reset_index(drop=True)
                yield pd.DataFrame({**passthrough, **columns})

    def describe_decision_rule(self, threshold: float | None = None) -> str:
        """Describe how the `prediction` column is derived, given the user's `threshold` if any."""
        thresholds = resolve_thresholds(self.inference_spec, threshold)
        is_tuned = thresholds is not None and threshold is None
        origin = f", which was chosen for {self.inference_spec.problem.metric.label}" if is_tuned else ""
        if self.task.positive:
            value = 0.5 if thresholds is None else thresholds[1] / thresholds.sum()
            return f"'{self.task.positive}' where its probability is above the threshold {value:.4g}{origin}"
        if not self.task.labels:
            return "in the target's own units"
        if is_tuned:
            return f"the most probable class once each class's probability is divided by its threshold{origin}"
        return "the most probable class"

    def _load_models(self, refit: bool, fold: int | None) -> dict[str, tuple[list[Model], str]]:
        """Return, by model name, the fitted models that `refit` and `fold` select, with their description."""
        with use_code_snapshot(self.directory, self.run_spec):
            if fold is None:
                return {name: models.load_models(refit) for name, models in self.fold_models.items()}
            return {
                name: ([models.load_fold_model(fold)], f"of fold {fold}") for name, models in self.fold_models.items()
            }

    def _load_thresholds(self) -> np.ndarray | None:
        """Return the stored decision thresholds, averaged over the models of a blend, or None if there are none."""
        return average_thresholds([*map(self.directory.load_mean_thresholds, self.fold_models)], self.weights)

    @cached_property
    def _residuals(self) -> ConformalResiduals | None:
        """The out-of-fold residuals of the first repeat. None for classification, or if the predictions are damaged."""
        paths = [self.directory.get_model_directory(name) / "predictions.parquet" for name in self.fold_models]
        if self.task.labels or not all(map(is_valid_file, paths)):
            return None
        tables = [pd.read_parquet(path, filters=[("fold", "<", self.run_spec.cv.folds)]) for path in paths]
        predictions = np.average([self.task.from_columns(table) for table in tables], 0, self.weights)
        return ConformalResiduals.from_predictions(predictions, self.task.encode(tables[0]["target"]))


def _split_chunks(chunks: Iterator[Chunk], max_rows: int) -> Iterator[Chunk]:
    """Yield the rows of `chunks` in order, in chunks of at most `max_rows`."""
    for chunk in chunks:
        for start in range(0, len(next(iter(chunk.values())).features), max_rows):
            rows = slice(start, start + max_rows)
            yield {name: NewRows(new.features[rows], new.passthrough[rows]) for name, new in chunk.items()}
