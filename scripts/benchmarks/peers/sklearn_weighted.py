"""A scikit-learn script with sample weights and a test file. Usage: sklearn_weighted.py {plain,balanced,log}"""

import sys
import warnings

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks.peers.sklearn_script import build_models, read_table


def fit_and_score(model: BaseEstimator, train: pd.DataFrame, test: pd.DataFrame, mode: str) -> float:
    """Fit `model` on `train`, and return its weighted ROC AUC on `test`, or its RMSE if `mode` is "log"."""
    warnings.simplefilter("ignore")
    x_train, x_test = train.drop(columns=["y", "w"]), test.drop(columns=["y", "w"])
    weights = train["w"] / train["w"].mean()
    if mode == "balanced":
        weights = weights * compute_sample_weight("balanced", train["y"])
    weight_key = f"{model.steps[-1][0]}__sample_weight" if isinstance(model, Pipeline) else "sample_weight"
    model.fit(x_train, np.log(train["y"]) if mode == "log" else train["y"], **{weight_key: weights.to_numpy()})
    if mode == "log":
        return root_mean_squared_error(test["y"], np.exp(model.predict(x_test)), sample_weight=test["w"])
    return roc_auc_score(test["y"] == model.classes_[1], model.predict_proba(x_test)[:, 1], sample_weight=test["w"])


def main(mode: str) -> None:
    """Fit each model on train.csv in `mode`, and print its score on test.csv."""
    train, test = read_table("train.csv"), read_table("test.csv")
    models = build_models(is_regression=mode == "log")
    scores = joblib.Parallel(-1)(joblib.delayed(fit_and_score)(model, train, test, mode) for model in models.values())
    print(", ".join(f"{name} {score:.4g}" for name, score in zip(models, scores, strict=True)))


if __name__ == "__main__":
    main(sys.argv[1])
