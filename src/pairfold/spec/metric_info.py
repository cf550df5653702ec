"""Each metric's name, direction and range. `stats/metrics.py` computes the metrics."""

import math
from dataclasses import dataclass, replace
from typing import Any

from pairfold.errors import InputError, format_suggestion


@dataclass(frozen=True)
class MetricInfo:
    """The properties of a metric that the statistics and the report need, without its formula."""

    name: str
    label: str
    sign: int = 1  # 1 if higher is better, -1 if lower is better
    min_value: float = 0.0
    max_value: float = 1.0
    scores_labels: bool = False  # it scores predicted class labels, not probabilities
    rewards_random_ties: bool = False  # a random ranking may score better than a constant prediction
    is_custom: bool = False  # computing it requires the user's code

    @property
    def is_error(self) -> bool:
        """Whether lower is better."""
        return self.sign < 0

    @property
    def has_units(self) -> bool:
        """Whether the metric's scale depends on the data, so that only relative differences are comparable."""
        return self.max_value != 1

    @property
    def needs_threshold(self) -> bool:
        """Whether a decision threshold should be tuned. For accuracy, the most probable class is already optimal."""
        return (self.scores_labels and self.name != "accuracy") or self.name.startswith("recall_at_precision@")

    def to_json(self) -> dict[str, Any]:
        """Return the entry that `result.json` stores under `scale`."""
        uses_threshold = self.scores_labels and self.needs_threshold
        return {"label": self.label, "sign": self.sign, "has_units": self.has_units, "rests_on_cut": uses_threshold}


def _make_error_info(name: str, label: str) -> MetricInfo:
    """Return the `MetricInfo` of the error metric `name`: non-negative, unbounded, and better when lower."""
    return MetricInfo(name, label, sign=-1, max_value=math.inf)


METRIC_INFOS = {
    metric_info.name: metric_info
    for metric_info in (
        MetricInfo("average_precision", "average precision", rewards_random_ties=True),
        MetricInfo("roc_auc", "ROC AUC"),
        MetricInfo("accuracy", "accuracy", scores_labels=True),
        MetricInfo("balanced_accuracy", "balanced accuracy", scores_labels=True),
        MetricInfo("f1", "F1", scores_labels=True),
        _make_error_info("log_loss", "log loss"),
        _make_error_info("brier", "Brier score"),
        _make_error_info("rmse", "RMSE"),
        _make_error_info("mae", "MAE"),
        _make_error_info("rmsle", "RMSLE"),
        MetricInfo("r2", "R²", min_value=-math.inf),
    )
}
# The metrics whose name includes parameters, each with a usage example for error messages.
PARAMETRIC_METRICS = {
    "recall_at_precision": "recall_at_precision@0.9, with a precision above 0 and at most 1",
    "cost": "cost@1:5, with the costs of a false positive and of a false negative, both above 0",
}


def parse_metric_name(name: str) -> tuple[str, list[float]]:
    """Split `name` into its family and its parameters: "cost@1:5" gives `("cost", [1.0, 5.0])`.

    Parameters that are not numbers give an empty list.
    """
    family, _, parameters = name.partition("@")
    try:
        return family, [float(parameter) for parameter in parameters.split(":") if parameters]
    except ValueError:
        return family, []


def get_metric_info(name: str) -> MetricInfo:
    """Return the `MetricInfo` of the built-in metric `name`, or raise `InputError`."""
    if name in METRIC_INFOS:
        return METRIC_INFOS[name]
    match parse_metric_name(name):
        case "recall_at_precision", [precision] if 0 < precision <= 1:
            return MetricInfo(name, f"recall at {100 * precision:g} % precision", rewards_random_ties=True)
        case "cost", [*costs] if len(costs) == 2 and all(0 < cost < math.inf for cost in costs):
            return replace(_make_error_info(name, "cost per row"), scores_labels=True)
        case family, _ if family in PARAMETRIC_METRICS:
            raise InputError(
                f"metric={name} has missing or invalid parameters. Write it as metric={PARAMETRIC_METRICS[family]}."
            )
    hint = format_suggestion(name, [*METRIC_INFOS, *PARAMETRIC_METRICS])
    raise InputError(f"There is no metric '{name}'. {hint} For a custom metric, set metric._target_=MODULE.FUNCTION.")
