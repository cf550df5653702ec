"""AutoGluon's `medium_quality` ensemble, without a time limit. That preset does not bag, so it needs no Ray."""

import tempfile

import numpy as np
from autogluon.tabular import TabularPredictor

from benchmarks.peers.protocol import TEST, TRAIN, VALIDATION, FoldTable, serve_jobs

TARGET = "target to predict"


def fit_and_predict(table: FoldTable, fold: int) -> np.ndarray:
    """Fit AutoGluon on `fold` of `table`, and predict the test set."""
    frame = table.x.assign(**{TARGET: table.y})
    train, validation = (frame.iloc[table.get_rows(fold, role)] for role in (TRAIN, VALIDATION))
    test = table.x.iloc[table.get_rows(fold, TEST)]
    problem_type = {0: "regression", 2: "binary"}.get(table.n_classes, "multiclass")
    metric = "log_loss" if table.n_classes else "root_mean_squared_error"
    with tempfile.TemporaryDirectory() as directory:
        model = TabularPredictor(TARGET, problem_type=problem_type, eval_metric=metric, path=directory, verbosity=1)
        # By default AutoGluon skips a model that fails or is not installed, which would weaken the peer.
        model.fit(train, validation, presets="medium_quality", num_cpus=1, num_gpus=0, raise_on_model_failure=True)
        predict = model.predict_proba if table.n_classes else model.predict
        return np.asarray(predict(test))


if __name__ == "__main__":
    serve_jobs(fit_and_predict)
