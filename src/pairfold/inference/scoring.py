"""Evaluate the run's metric on new rows that include the target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairfold.data.io.options import format_count
from pairfold.data.parsing.target_schema import describe_unknown_classes
from pairfold.data.tables.ground_truth import GroundTruth, read_ground_truth
from pairfold.errors import InputError
from pairfold.inference.prediction_spool import PredictionSpool, compute_score
from pairfold.inference.predictor import Predictor
from pairfold.inference.sklearn_estimator import resolve_thresholds
from pairfold.store.code_snapshot import use_code_snapshot


@dataclass(frozen=True)
class NewDataScore:
    """The run's metric on new rows, and a sentence that reports it."""

    value: float
    sentence: str
    excluded_row_count: int


def read_new_ground_truth(predictor: Predictor, source: Any, **read_options: Any) -> GroundTruth | None:
    """Read the target and weights from `source`. Return None if it lacks the target or the data is not tabular."""
    schema = predictor.inference_spec.schema
    target = predictor.run_spec.dataset.arguments.get("target")
    if target is None or not has_table_rows(schema):
        return None
    feature_names = predictor.directory.data["dataset"]["features"]
    return read_ground_truth(source, schema, str(target), feature_names, **read_options)


def has_table_rows(schema: dict[str, Any]) -> bool:
    """Return whether each sample under `schema` is one table row. A sequence, for example, spans several."""
    return "fields" in schema or "text" in schema


def score_new_predictions(
    predictor: Predictor, truth: GroundTruth, predictions: np.ndarray | PredictionSpool, threshold: float | None
) -> NewDataScore:
    """Score `predictions` against `truth` at the decision `threshold`, excluding rows without a valid target."""
    spec, target_name = predictor.inference_spec, truth.target.name
    metric = spec.problem.metric
    target = spec.target_schema.read(truth.target, truth.decimal)
    targets, has_target = target.targets, target.present
    if not has_target.any():
        raise InputError(f"No row has a value of '{target_name}' to be scored on.")
    weights, thresholds = truth.parse_weights(has_target), resolve_thresholds(spec, threshold)
    with use_code_snapshot(predictor.directory, predictor.run_spec):
        value = compute_score(metric, predictions, has_target, targets, weights, thresholds)
    if np.isnan(value):
        raise InputError(
            f"{metric.label} is not defined on these rows, since '{target_name}' holds too few classes or values."
        )
    n_digits = max(4, len(f"{abs(value):.0f}"))  # enough to avoid a positive exponent
    sentence = f"Against '{target_name}', {metric.label} is {value:.{n_digits}g} on {format_count(len(targets), 'row')}"
    if truth.weight is not None:
        sentence += f", weighted by '{truth.weight.name}'"
    elif weight_name := spec.schema.get("weight"):
        sentence += f", unweighted, since there is no column '{weight_name}'"
    excluded = []
    if missing_count := target.excluded_rows["missing_target"]:
        excluded.append(f"{format_count(missing_count, 'row')} without a target")
    if target.unknown_classes:
        excluded.append(describe_unknown_classes(target.unknown_classes, "row"))
    if excluded:
        sentence += f"; left out: {' and '.join(excluded)}"
    return NewDataScore(value, f"{sentence}.", int(np.sum(~has_target)))
