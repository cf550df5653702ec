"""Time predictions, intervals and permutation importance against a scikit-learn pipeline of the same size."""

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_validate
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pairfold
from benchmarks.printing import print_header, print_row

SIZES = (2000, 20_000)
# Model name: pairfold's overrides and the peer estimator. The nets train briefly, which does not affect inference time.
MODELS = {
    "logistic": ("model=logistic", Ridge()),
    "lightgbm": (
        "model=lightgbm model.n_estimators=200 model.patience=null",
        LGBMRegressor(n_estimators=200, num_leaves=20, learning_rate=0.05, verbosity=-1),
    ),
    "extra_trees": (
        "model=extra_trees model.n_estimators=50 model.min_samples_leaf=5 model.max_features=0.5",
        ExtraTreesRegressor(50, min_samples_leaf=5, max_features=0.5, random_state=0),
    ),
    "wave_mlp": (
        "model=wave_mlp bag=6 trainer.max_epochs=3",
        MLPRegressor(hidden_layer_sizes=(96, 96, 96), max_iter=3, random_state=0),
    ),
}


def run_suite(sizes: tuple[int, ...] = SIZES) -> None:
    """Time every model and operation on a table of each of `sizes` rows."""
    warnings.filterwarnings("ignore", "Stochastic Optimizer|X does not have valid feature names")
    print("Both sides average five fold models. pairfold's wave_mlp has six nets per fold, and its peer has one.")
    print_header("rows", "model", "case", "pairfold, ms", "peer, ms", "speed-up", "pairfold's result", "peer's result")
    for n_rows in sizes:
        X, y = _make_table(n_rows, seed=0)
        variants = {name: overrides for name, (overrides, _) in MODELS.items()}
        result = pairfold.compare(X, y, models=variants, cv=5, importance=False, group=None, time=None, quiet=True)
        for name, (_, peer) in MODELS.items():
            for case, pairfold_call, peer_call in _make_cases(result, name, _make_pipeline(peer), X, y):
                pairfold_ms, pairfold_output = _time_call(pairfold_call)
                peer_ms, peer_output = _time_call(peer_call)
                speedup = peer_ms / pairfold_ms
                print_row(f"{n_rows:,}", name, case, pairfold_ms, peer_ms, speedup, pairfold_output, peer_output)


def _make_cases(result: pairfold.Result, name: str, pipeline: Pipeline, X: pd.DataFrame, y: pd.Series) -> list[tuple]:
    """Cross-validate `pipeline` on `X` and `y`, and pair each of its operations with that of `result`'s model `name`.

    A case is a label, pairfold's call and the peer's call. Each call returns a summary of its output.
    """
    folds = KFold(5, shuffle=True, random_state=0)
    fitted = cross_validate(pipeline, X, y, cv=folds, return_estimator=True, return_indices=True, n_jobs=-1)
    fold_models = list(zip(fitted["estimator"], fitted["indices"]["test"], strict=True))
    residuals = np.concatenate([y.iloc[test] - model.predict(X.iloc[test]) for model, test in fold_models])
    estimator = result.estimator(name)
    X_new, y_new = _make_table(len(X), seed=1)
    single_row = X_new[:1]

    def predict_peer(rows: pd.DataFrame) -> np.ndarray:
        """Average the peer's fold models on `rows`."""
        return np.mean([model.predict(rows) for model, _ in fold_models], 0)

    def format_rmse(predictions: np.ndarray) -> str:
        """Format the RMSE of `predictions` for the new rows."""
        return f"RMSE {np.sqrt(np.mean((predictions - y_new) ** 2)):.3g}"

    def format_coverage(intervals: np.ndarray) -> str:
        """Format the coverage and mean width of `intervals` for the new rows."""
        coverage = ((intervals[:, 0] <= y_new) & (y_new <= intervals[:, 1])).mean()
        return f"covers {coverage:.1%}, {np.diff(intervals).mean():.3g} wide"

    def compute_peer_importance() -> str:
        """Return the names of the peer's three most important columns."""
        settings = {"scoring": "neg_root_mean_squared_error", "n_repeats": 1, "n_jobs": -1, "random_state": 0}
        importances = [
            permutation_importance(model, X.iloc[test], y.iloc[test], **settings).importances_mean
            for model, test in fold_models
        ]
        return ", ".join(X.columns[np.argsort(-np.mean(importances, 0))[:3]])

    return [
        ("one row", lambda: f"{estimator.predict(single_row)[0]:.3g}", lambda: f"{predict_peer(single_row)[0]:.3g}"),
        ("all rows", lambda: format_rmse(estimator.predict(X_new)), lambda: format_rmse(predict_peer(X_new))),
        (
            "90 % intervals",
            lambda: format_coverage(estimator.predict_interval(X_new, 0.9)),
            lambda: format_coverage(predict_peer(X_new)[:, None] + np.quantile(residuals, [0.05, 0.95])),
        ),
        ("importance", lambda: ", ".join(result.importance(name, rows=len(X)).index[:3]), compute_peer_importance),
    ]


def _make_table(n_rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Generate `n_rows` rows of 8 numeric and 3 categorical columns, with missing values and a skewed target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8)).round(3)).add_prefix("x")
    X = X.assign(**{f"c{n}": np.char.add("level ", rng.integers(n, size=n_rows).astype(str)) for n in (3, 8, 40)})
    y = np.exp(0.5 * X["x0"] + 0.3 * X["x1"] + 0.4 * (X["c3"] == "level 0") + rng.normal(0, 0.3, n_rows))
    return X.assign(x7=X["x7"].mask(rng.random(n_rows) < 0.1)), y.rename("y")


def _make_pipeline(model: object) -> Pipeline:
    """Put imputation, scaling and one-hot encoding in front of `model`."""
    numeric = make_pipeline(SimpleImputer(), StandardScaler())
    categorical = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((numeric, make_column_selector(dtype_include="number")), remainder=categorical)
    return make_pipeline(encoder, model)


def _time_call(call: Callable[[], str]) -> tuple[float, str]:
    """Repeat `call` for at least 0.3 s, and return its median time in milliseconds and its output."""
    seconds: list[float] = []
    while sum(seconds) < 0.3:
        start = time.perf_counter()
        output = call()
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds)), output
