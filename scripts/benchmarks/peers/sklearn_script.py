"""A plain pandas and scikit-learn script. Usage: sklearn_script.py {compare,tune,noise,fit,predict} FILE"""

import sys
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

# The overrides that give pairfold the same models as `build_models`.
MATCHING_OVERRIDES = [
    "models=[mlp,logistic,lightgbm_stock]",
    "cv.repeats=1",
    "model.C=1.0",
    "regularization=none",
    "holdout=false",
    "batch_size=256",
    "trainer.max_epochs=10",
]
N_TRIALS = 10


def read_table(filename: str) -> pd.DataFrame:
    """Read `filename`, and convert its string columns to categories."""
    readers = {".parquet": pd.read_parquet, ".xlsx": partial(pd.read_excel, engine="calamine")}
    frame = readers.get(Path(filename).suffix, pd.read_csv)(filename)
    return frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))


def build_models(is_regression: bool) -> dict:
    """Build an MLP, a linear model and LightGBM: regressors if `is_regression`, else classifiers."""
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False, dtype=np.float32),
    )
    net_settings = {"hidden_layer_sizes": (128, 64), "batch_size": 256, "max_iter": 10, "alpha": 0}
    if is_regression:
        net = TransformedTargetRegressor(MLPRegressor(**net_settings), transformer=StandardScaler())
    else:
        net = MLPClassifier(**net_settings)
    return {
        "mlp": make_pipeline(encoder, net),
        "logistic": make_pipeline(encoder, Ridge() if is_regression else LogisticRegression(max_iter=2000)),
        "lightgbm_stock": (LGBMRegressor if is_regression else LGBMClassifier)(n_jobs=1, verbosity=-1),
    }


def compare_models(x: pd.DataFrame, y: pd.Series) -> str:
    """Cross-validate each model on `x` and `y`, and format the mean scores."""
    is_regression = y.dtype.kind == "f"
    splitter = (KFold if is_regression else StratifiedKFold)(5, shuffle=True, random_state=42)
    scoring = "neg_root_mean_squared_error" if is_regression else "accuracy"
    means = {
        name: cross_val_score(model, x, y, cv=splitter, scoring=scoring, n_jobs=-1).mean()
        for name, model in build_models(is_regression).items()
    }
    return ", ".join(f"{name} {abs(mean):.4g}" for name, mean in means.items())


def tune_and_score(x: pd.DataFrame, y: pd.Series, train: np.ndarray, test: np.ndarray) -> float:
    """Tune the MLP within the `train` rows of `x` and `y`, refit it, and return its accuracy on the `test` rows."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    inner_train, validation = train_test_split(train, test_size=0.15, stratify=y[train], random_state=42)

    def fit_and_score(train_rows: np.ndarray, test_rows: np.ndarray, lr: float, weight_decay: float) -> float:
        """Fit the MLP on `train_rows` with `lr` and `weight_decay`, and return its accuracy on `test_rows`."""
        net = build_models(is_regression=False)["mlp"]
        net.set_params(mlpclassifier__learning_rate_init=lr, mlpclassifier__alpha=256 * weight_decay)
        return net.fit(x.iloc[train_rows], y[train_rows]).score(x.iloc[test_rows], y[test_rows])

    def evaluate_trial(trial: optuna.Trial) -> float:
        """Return the validation accuracy of the hyperparameters that `trial` suggests."""
        lr = trial.suggest_float("lr", 3e-4, 1e-2, log=True)
        weight_decay = trial.suggest_float("weight_decay", 1e-6, 1e-2, log=True)
        return fit_and_score(inner_train, validation, lr, weight_decay)

    study = optuna.create_study(direction="maximize")
    study.optimize(evaluate_trial, N_TRIALS)
    return fit_and_score(train, test, **study.best_params)


def write_predictions(x: pd.DataFrame) -> None:
    """Predict `x` with the model that the `fit` command saved, and write peer.csv."""
    model = joblib.load("model.joblib")
    probabilities = model.predict_proba(x, num_threads=joblib.cpu_count())
    frame = pd.DataFrame(probabilities, columns=model.classes_).add_prefix("p_")
    frame.assign(prediction=model.classes_[probabilities.argmax(1)]).to_csv("peer.csv", index=False)


def main(command: str, filename: str) -> None:
    """Run `command` on the table `filename`, whose target is the column `y`."""
    warnings.simplefilter("ignore")
    x = read_table(filename)
    y = x.pop("y")
    if command == "fit":
        joblib.dump(build_models(is_regression=False)["lightgbm_stock"].fit(x, y), "model.joblib")
    elif command == "predict":
        write_predictions(x)
    elif command == "tune":
        folds = StratifiedKFold(5, shuffle=True, random_state=42).split(x, y)
        scores = joblib.Parallel(-1)(joblib.delayed(tune_and_score)(x, y, *fold) for fold in folds)
        print(f"mlp {np.mean(scores):.4g}")
    else:
        if command == "noise":
            noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(x), 50))).add_prefix("noise")
            compare_models(x.join(noise), y)
        print(compare_models(x, y))


if __name__ == "__main__":
    main(*sys.argv[1:])
