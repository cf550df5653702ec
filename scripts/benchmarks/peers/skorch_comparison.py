"""The Wine comparison, assembled from skorch, scikit-learn and baycomp."""

from itertools import combinations

import baycomp
import numpy as np
import torch
from lightgbm import LGBMClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetBinaryClassifier
from skorch.callbacks import EarlyStopping, EpochScoring
from skorch.dataset import ValidSplit

from benchmarks.peers.reference import HYPERPARAMETERS, Hyperparameters, load_experiment, make_splitter
from benchmarks.peers.training_loops import build_mlp


def build_net(d_in: int, hyperparameters: Hyperparameters) -> NeuralNetBinaryClassifier:
    """Build the reference MLP for `d_in` features as a skorch classifier with `hyperparameters`."""
    return NeuralNetBinaryClassifier(
        build_mlp,
        module__d_in=d_in,
        module__hidden=hyperparameters.hidden,
        optimizer=torch.optim.Adam,
        optimizer__weight_decay=hyperparameters.weight_decay,
        lr=hyperparameters.lr,
        batch_size=hyperparameters.batch_size,
        max_epochs=hyperparameters.max_epochs,
        iterator_train__shuffle=True,
        iterator_valid__batch_size=4096,
        train_split=ValidSplit(0.15, stratified=True, random_state=42),
        callbacks=[
            EpochScoring("average_precision", lower_is_better=False, name="ap"),
            EarlyStopping("ap", patience=hyperparameters.patience, lower_is_better=False, threshold=0, load_best=True),
        ],
        callbacks__valid_acc=None,
        verbose=0,
    )


def main() -> None:
    """Cross-validate four models, and print each pair's Bayesian comparison and the mean scores."""
    x, y = load_experiment("wine")
    models = {
        "mlp": make_pipeline(StandardScaler(), build_net(x.shape[1], HYPERPARAMETERS["wine"])),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)),
        "extra_trees": ExtraTreesClassifier(300, random_state=42),
        "lightgbm": LGBMClassifier(n_jobs=1, verbosity=-1),
    }
    x, y, splitter = x.to_numpy(np.float32), y.astype(np.float32), make_splitter(n_repeats=4)
    scores = {
        name: cross_val_score(model, x, y, scoring="average_precision", cv=splitter, n_jobs=-1, error_score="raise")
        for name, model in models.items()
    }
    for first, second in combinations(scores, 2):
        print(first, second, baycomp.two_on_single(scores[first], scores[second], rope=0.01, runs=4))
    print(", ".join(f"{name} {fold_scores.mean():.4g}" for name, fold_scores in scores.items()))


if __name__ == "__main__":
    main()
