"""The base of the gradient boosting baselines. A fitted model is held as bytes in its library's format."""

import re
from abc import abstractmethod
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np

from pairfold.baselines.target_scaling import compute_target_scale
from pairfold.baselines.validation_search import Samples, ValidationSearchEstimator, apply_class_weight
from pairfold.errors import InputError

# On fewer validation rows, noise often stops boosting in its first rounds, so the refit has a minimum.
MIN_VALIDATION_ROWS, MIN_ROUNDS = 50, 50


class Booster(ValidationSearchEstimator):
    """Gradient boosting with early stopping. `settings` are passed to the library, under any of its aliases."""

    # For each task, the default objective and a pattern that matches the valid ones.
    OBJECTIVES: ClassVar[dict[str, tuple[str, str]]]

    def __init__(
        self,
        task: str,
        n_estimators: int = 1000,
        patience: int | None = 50,
        refit: bool = True,
        random_state: int | None = None,
        class_weight: str | dict[int, float] | None = None,
        **settings: Any,
    ) -> None:
        self.task, self.n_estimators, self.patience, self.refit = task, n_estimators, patience, refit
        self.random_state, self.class_weight, self.settings = random_state, class_weight, settings

    @property
    def early_stopping(self) -> bool:
        return bool(self.resolve_settings()["patience"])

    @property
    def reached_round_limit(self) -> bool:
        """Whether the validation loss was still improving at `n_estimators` rounds."""
        rounds, patience = (self.resolve_settings()[key] for key in ("n_estimators", "patience"))
        return bool(patience) and self.chosen_.get("n_estimators", 0) > max(rounds - patience, 0.75 * rounds)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class probabilities (rows, classes) for `X`."""
        raw = self.predict(X)
        if raw.ndim == 1:
            return np.column_stack([1 - raw, raw])
        return raw / raw.sum(1, keepdims=True)  # one-vs-rest probabilities do not sum to 1

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions for `X`: values in the target's units, or the library's probabilities."""
        raw = np.asarray(self._predict_raw(X), np.float64)
        return raw * self.scale_[1] + self.scale_[0] if self.task == "regression" else raw

    @classmethod
    @abstractmethod
    def get_aliases(cls) -> dict[str, str]:
        """Map each of the library's aliases to the name that the model's YAML file uses."""

    def resolve_settings(self) -> dict[str, Any]:
        """Return all settings under their canonical names.

        An alias wins over the canonical name, since the user added it on top of the model's YAML file.
        """
        aliases, by_name = self.get_aliases(), defaultdict(list)
        for key in self.settings:
            if key in aliases:
                by_name[aliases[key]].append(key)
        for keys in by_name.values():
            if len(keys) > 1:
                raise InputError(f"'{keys[0]}' and '{keys[1]}' are one setting. Give one of them.")
        return {
            "objective": self.OBJECTIVES[self.task][0],
            "n_estimators": self.n_estimators,
            "patience": self.patience,
            "random_state": self.random_state,
            **{key: value for key, value in self.settings.items() if key not in aliases},
            **{name: self.settings[key] for name, [key] in by_name.items()},
        }

    def _check_settings(self, settings: dict[str, Any]) -> None:
        """Raise `InputError` for `settings` that the library would silently ignore or misuse."""
        objective = settings["objective"]
        if isinstance(objective, str) and not re.fullmatch(self.OBJECTIVES[self.task][1], objective):
            raise InputError(f"objective={objective} does not suit a {self.task} task.")
        if not isinstance(objective, str) and self.task != "regression":
            raise InputError(
                f"objective must be a name, such as {self.OBJECTIVES[self.task][0]}, in a {self.task} task. "
                "A custom objective gives raw scores, which are no probabilities."
            )
        if settings.get("n_jobs", 1) != 1:
            raise InputError("a model has one thread, since every core has a worker. The run's n_jobs sets those.")
        if self.class_weight is not None and self.task == "regression":
            raise InputError("class_weight is for classes, and this is a regression task.")
        if "scale_pos_weight" in settings and self.task != "binary":
            raise InputError("scale_pos_weight is for two classes. For more, use class_weight.")

    def _get_minimal_settings(self) -> dict[str, Any]:
        return {"n_estimators": min(2, self.resolve_settings()["n_estimators"])}

    def _select_on_validation(self, train: Samples, validation: Samples) -> dict[str, float]:
        rounds = self._run_boosting(self.resolve_settings(), train, validation)
        if self.refit and len(validation.y) < MIN_VALIDATION_ROWS:
            rounds = max(rounds, min(MIN_ROUNDS, self.resolve_settings()["n_estimators"] // 2))
        return {"n_estimators": rounds}

    def _fit(self, train: Samples, **chosen: Any) -> None:
        self._run_boosting(self.resolve_settings() | chosen, train, None)

    def _run_boosting(self, settings: dict[str, Any], train: Samples, held_out: Samples | None) -> int:
        """Train with `settings` on `train`, stopping early on any `held_out`, and return the number of rounds kept."""
        self._check_settings(settings)
        if self.task == "regression":
            losses = f"{settings['objective']} {settings.get('eval_metric', '')}"
            self.scale_ = compute_target_scale(train.y, losses)
        else:
            self.classes_ = np.unique(train.y) if self.task == "multiclass" else np.arange(2)
        rounds, patience = settings.pop("n_estimators"), settings.pop("patience")
        validation = self._prepare_samples(held_out, train=train) if held_out and patience else None
        return self._train(
            settings | {"n_jobs": 1}, self._prepare_samples(train, train=train), rounds, validation, patience
        )

    def _prepare_samples(self, samples: Samples, train: Samples) -> Samples:
        """Return `samples` with scaled targets, or with the classes of `train` numbered consecutively and weighted."""
        if self.task == "regression":
            return samples._replace(y=(samples.y - self.scale_[0]) / self.scale_[1])
        if not (is_known_class := np.isin(samples.y, self.classes_)).all():
            samples = Samples(
                samples.X[is_known_class],
                samples.y[is_known_class],
                None if samples.weights is None else samples.weights[is_known_class],
            )
        return Samples(
            samples.X, self.classes_.searchsorted(samples.y), apply_class_weight(self.class_weight, samples, train)
        )

    @abstractmethod
    def _predict_raw(self, X: Any) -> np.ndarray:
        """Return the library's output for `X`: scaled values, the positive class's probability, or every class's."""

    @abstractmethod
    def _train(
        self, settings: dict[str, Any], train: Samples, rounds: int, validation: Samples | None, patience: int
    ) -> int:
        """Train up to `rounds` rounds on `train`, set `bytes_`, and return the number of rounds kept.

        With a `validation` set, stop after `patience` rounds without improvement.
        """
