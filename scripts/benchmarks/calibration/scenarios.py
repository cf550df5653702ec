"""The scenarios of the calibration suite: which samples are drawn, and which models are compared on them."""

from functools import partial

import numpy as np

from benchmarks.calibration import populations
from benchmarks.calibration.models import Learner, fit_default_model, fit_linear, fit_net, fit_trees, make_learner
from benchmarks.calibration.populations import sample_groups, sample_rows, sample_time_series
from benchmarks.calibration.simulation import Scenario, SeededLearner
from pairfold.data import Regression
from pairfold.execution.defaults.custom_metric import build_custom_metric
from pairfold.spec.run import CustomMetric

CLASSIFICATION_METRICS = ["average_precision", "roc_auc", "accuracy", "balanced_accuracy", "f1", "log_loss"]
REGRESSION_METRICS = ["rmse", "mae", "r2"]

NET = {"net": make_learner(fit_net)}
RESEEDED_NET = {"reseeded_net": make_learner(fit_net, seed=1)}
THREE_NETS = {f"net{seed}": make_learner(fit_net, seed=seed) for seed in (2, 3, 4)}
LINEAR = {"linear": make_learner(fit_linear)}
TREES = {"trees": make_learner(fit_trees)}
# Each uses one half of the columns. The halves are equally informative, so the true difference is about 0.
LEFT = {"left": make_learner(fit_linear, slice(4))}
RIGHT = {"right": make_learner(fit_linear, slice(4, 8))}


def make_net(seed: int, *, reseeds_folds: bool = True, width: int = 48) -> Learner:
    """Return the cheap net with `width` random features from `seed`, which are new in each fold if `reseeds_folds`."""
    return make_learner(fit_net, seed=seed, reseeds_folds=reseeds_folds, width=width)


# A narrow net whose folds share their random features: its luck with a seed shows in no fold's or row's variance.
make_seed_sensitive_net = partial(make_net, reseeds_folds=False, width=8)

WINE = partial(populations.encode_features, populations.load_wine)
WINE_ALCOHOL = partial(populations.encode_features, populations.load_wine_alcohol)
ADULT = partial(populations.encode_features, populations.load_adult)
WEIGHTED_ADULT = partial(populations.encode_features, populations.load_weighted_adult)
SYMMETRIC_BINARY = partial(populations.make_symmetric, populations.make_binary)
SYMMETRIC_GROUPS = partial(populations.make_symmetric, partial(populations.make_grouped, 4, is_binary=False))


def compute_rank_agreement(y_true: np.ndarray, y_score: np.ndarray) -> float:
    """Return Spearman's correlation of `y_true` and `y_score`, with ties broken by order."""
    return np.corrcoef(y_true.argsort().argsort(), y_score.argsort().argsort())[0, 1]


RANK_AGREEMENT_CONFIG = {
    "_target_": f"{__name__}.compute_rank_agreement",
    "greater_is_better": True,
    "takes": "scores",
    "own_labels": False,
}
CUSTOM_METRICS = {"rank_agreement": build_custom_metric(CustomMetric.parse(RANK_AGREEMENT_CONFIG), Regression())}

FAST_SCENARIOS = [
    Scenario(
        "Wine, 1,000 rows",
        partial(sample_rows, WINE, 1000),
        [*CLASSIFICATION_METRICS, "brier", "cost@1:4"],
        NET,
        LINEAR | TREES,
    ),
    Scenario(
        "Adult, 300 rows",
        partial(sample_rows, ADULT, 300),
        ["average_precision", "accuracy", "recall_at_precision@0.7"],
        NET,
        LINEAR,
    ),
    Scenario(
        "Adult, weighted, 1,500 rows",
        partial(sample_rows, WEIGHTED_ADULT, 1500),
        ["average_precision", "log_loss"],
        NET,
        LINEAR,
    ),
    Scenario("Wine's alcohol, 500 rows", partial(sample_rows, WINE_ALCOHOL, 500), REGRESSION_METRICS, NET, LINEAR),
    Scenario(
        "no difference, 200 rows",
        partial(sample_rows, SYMMETRIC_BINARY, 200),
        ["average_precision", "roc_auc", "accuracy"],
        LEFT,
        RIGHT,
    ),
    Scenario(
        "no difference, 5,000 rows",
        partial(sample_rows, SYMMETRIC_BINARY, 5000),
        ["average_precision", "accuracy"],
        LEFT,
        RIGHT,
    ),
    Scenario(
        "no difference, one model twice",
        partial(sample_rows, populations.make_regression, 500),
        ["rmse"],
        NET,
        RESEEDED_NET,
    ),
    Scenario(
        "3 nets, 3 baselines",
        partial(sample_rows, populations.make_regression, 400),
        ["rmse"],
        THREE_NETS,
        NET | RESEEDED_NET | LINEAR,
    ),
    Scenario(
        "3 seeds, 2 settings",
        partial(sample_rows, populations.make_regression, 400),
        ["rmse"],
        {"wide": SeededLearner(make_net, 3), "narrow": SeededLearner(partial(make_net, width=24), 3)},
        LINEAR,
    ),
    Scenario(
        "3 seeds that dominate, no difference",
        partial(sample_rows, populations.make_regression, 2000),
        ["rmse"],
        {"net": SeededLearner(make_seed_sensitive_net, 3)},
        {"twin": SeededLearner(make_seed_sensitive_net, 3)},
        varies_margin=False,
    ),
    Scenario(
        "4 % positives, 1,500 rows",
        partial(sample_rows, partial(populations.make_binary, offset=-4.2), 1500),
        ["average_precision", "balanced_accuracy", "f1"],
        NET,
        LINEAR,
    ),
    Scenario(
        "4 classes, the rarest 3 %",
        partial(sample_rows, populations.make_multiclass, 800),
        ["accuracy", "average_precision", "f1"],
        NET,
        LINEAR,
    ),
    Scenario(
        "near perfect, 300 rows",
        partial(sample_rows, partial(populations.make_binary, strength=60, interaction=0), 300),
        ["accuracy", "roc_auc", "log_loss"],
        {"net": make_learner(fit_linear, penalty=0.1)},
        LINEAR,
    ),
    Scenario(
        "heavy tails, 1,000 rows",
        partial(sample_rows, partial(populations.make_regression, noise_df=2.5), 1000),
        ["rmse", "mae"],
        NET,
        LINEAR,
    ),
    Scenario(
        "skewed target, 500 rows",
        partial(sample_rows, populations.make_skewed, 500),
        ["rmse", "r2", "rmsle"],
        NET,
        LINEAR,
    ),
    Scenario(
        "uneven weights, 1,000 rows",
        partial(sample_rows, partial(populations.make_regression, is_weighted=True), 1000),
        ["rmse"],
        NET,
        LINEAR,
    ),
    Scenario(
        "custom metric, 400 rows",
        partial(sample_rows, populations.make_regression, 400),
        ["rank_agreement"],
        LEFT,
        RIGHT,
        CUSTOM_METRICS,
    ),
    Scenario(
        "one split, 300 test rows",
        partial(sample_rows, WINE, 1200, n_test=300),
        ["average_precision", "accuracy", "log_loss"],
        NET,
        LINEAR,
    ),
    Scenario(
        "one split, skewed target",
        partial(sample_rows, populations.make_skewed, 1200, n_test=300),
        ["rmse", "mae"],
        NET,
        LINEAR,
    ),
    Scenario(
        "10 groups",
        partial(sample_groups, partial(populations.make_grouped, 40, is_binary=False), 10),
        ["rmse"],
        NET,
        LINEAR,
    ),
    Scenario(
        "40 groups",
        partial(sample_groups, partial(populations.make_grouped, 20, is_binary=True), 40),
        ["average_precision", "accuracy"],
        NET,
        LINEAR,
    ),
    Scenario("500 groups", partial(sample_groups, SYMMETRIC_GROUPS, 500), ["rmse"], LEFT, RIGHT),
    Scenario("time order, slow drift", partial(sample_time_series, 120, 0.15), ["rmse"], NET, LINEAR),
    Scenario("time order, fast drift", partial(sample_time_series, 120, 0.5), ["rmse"], NET, LINEAR),
    Scenario("time order, drift, no difference", partial(sample_time_series, 240, 0.15), ["rmse"], LEFT, RIGHT),
    Scenario(
        "pure noise, 300 rows",
        partial(sample_rows, partial(populations.make_binary, strength=0, offset=-1.5), 300),
        ["average_precision"],
        NET,
        LINEAR,
    ),
]


def make_default_model_scenarios() -> list[Scenario]:
    """Return the scenarios that compare pairfold's default table models."""
    nets: dict[str, Learner] = {"wave_mlp": partial(fit_default_model, "wave_mlp")}
    baselines: dict[str, Learner] = {
        name: partial(fit_default_model, name) for name in ("logistic", "extra_trees", "lightgbm")
    }
    cases: list[tuple[str, populations.PopulationFactory, int, str]] = [
        ("Wine", populations.load_wine, 300, "average_precision"),
        ("Adult", populations.load_adult, 300, "average_precision"),
        ("Wine's alcohol", populations.load_wine_alcohol, 250, "rmse"),
        ("4 classes", partial(populations.to_table, populations.make_multiclass), 250, "accuracy"),
    ]
    return [
        Scenario(
            f"default models: {name}, {n_rows} rows",
            partial(sample_rows, factory, n_rows),
            [metric],
            nets,
            baselines,
            varies_margin=False,
        )
        for name, factory, n_rows, metric in cases
    ]
