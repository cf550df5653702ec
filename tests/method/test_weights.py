"""Sample weights, balanced class weights and a log target apply to every model, and use no test row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import recall_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_no_leak import predict_first_fold, reverse_test_targets

from pairfold import baselines
from pairfold.baselines.recent import TIME_COLUMN
from pairfold.baselines.sample_weights import get_weight_parameter
from pairfold.data.dataset import Rows, Split
from pairfold.data.task import Regression
from pairfold.errors import InputError
from pairfold.probes import smooth
from pairfold.spec.calls import Call
from pairfold.training import create_learner
from pairfold.training.base import FitRequest
from pairfold.training.state import SHUFFLE_STREAM

NET = "mlp regularization.dropout=0 optimizer.lr=0.02 trainer.max_epochs=6"
BASELINES = [
    "logistic",
    "lightgbm model.n_estimators=40",
    "xgboost model.n_estimators=40",
    "catboost model.n_estimators=40 model.depth=2 model.learning_rate=0.2",
    "extra_trees model.n_estimators=15",
    "random_forest model.n_estimators=15",
]
HEAVY = np.random.default_rng(0).random(240) < 0.4
WEIGHTS = np.where(HEAVY, 30.0, 1.0)


def with_dataset_fields(run, **changes):
    return replace(run, dataset=replace(run.dataset, **changes))


def get_scaled_age(run):
    return (run.dataset.features["age"].to_numpy() - 40) / 10


def with_opposing_trends(run):
    """Return `run` with a target that rises with age in the heavy rows, and falls in the light majority."""
    return with_dataset_fields(run, targets=np.where(HEAVY, 1, -1) * get_scaled_age(run), weights=WEIGHTS)


def predict_test_rows(fit, run, spec):
    [fit_result] = fit(run, [(spec, 0)])
    return fit_result.model.predict(run.folds[0].split(run.dataset).score)


def make_request(run, spec):
    split = run.folds[0].split(run.dataset)
    return FitRequest(spec, split.fit, split.stop, 0)


@pytest.mark.parametrize("model", [NET, f"{NET} bag=2", *BASELINES])
def test_model_follows_heavy_rows_at_any_weight_scale(prepare, fit, model):
    run, spec = prepare(f"model={model}", "value")
    run, rows = with_opposing_trends(run), run.folds[0].test
    weighted, plain = (
        predict_test_rows(fit, with_dataset_fields(run, weights=weights), spec) for weights in (WEIGHTS, None)
    )
    errors = [root_mean_squared_error(get_scaled_age(run)[rows], predicted) for predicted in (weighted, plain)]
    assert errors[0] < 0.75 * errors[1]
    np.testing.assert_array_equal(
        predict_test_rows(fit, with_dataset_fields(run, weights=WEIGHTS * 3.7e-9), spec), weighted
    )


@pytest.mark.parametrize("model", ["Ridge", "LightGBM"])
def test_validation_rows_are_weighted(model):
    x = np.random.default_rng(0).normal(size=(200, 1))
    heavy = np.arange(100) < 30
    settings = {"task": "regression", "n_estimators": 60, "patience": 5} if model == "LightGBM" else {}

    def get_chosen_value(weights):
        estimator = getattr(baselines, model)(refit=False, **settings)
        y_val = np.where(heavy, 1, -1) * x[100:, 0]
        estimator.fit(x[:100], x[:100, 0], x[100:], y_val, sample_weight=np.ones(100), sample_weight_val=weights)
        return next(iter(estimator.chosen_.values()))

    assert get_chosen_value(np.where(heavy, 100.0, 1.0)) > 10 * get_chosen_value(np.ones(100))


@pytest.mark.parametrize(
    ("target", "arguments"),
    [("value", "log_target=true"), ("tier", "class_weight=balanced"), ("churn", "class_weight=balanced")],
)
def test_both_backends_match_weighted_plain_torch(prepare, fit, target, arguments):
    run, spec = prepare(
        f"model={NET} optimizer=sgd regularization=none batch_size=50 bfloat16=false {arguments}", target
    )
    run = with_dataset_fields(run, weights=WEIGHTS)
    _, stacked, lightning_result = fit(run, [(spec, 1), (spec, 0), (spec.replace(stack=False), 0)])
    assert stacked.details["stacked"] and not lightning_result.details["stacked"]
    for curve in ("train_loss", "stop_loss", "stop_score"):
        assert stacked.curves[curve] == pytest.approx(lightning_result.curves[curve], rel=1e-3), curve

    request = make_request(run, spec)
    state = create_learner(spec, run.problem).prepare(request)[0]
    class_weights = 1 / np.bincount(request.train.targets, request.train.weights) if target != "value" else None
    train_weights, validation_weights = (
        torch.tensor(rows.weights * (1 if class_weights is None else class_weights[rows.targets]))
        for rows in (request.train, request.validation)
    )
    net, loss, generator = state.net, spec.loss.build(reduction="none"), state.create_generator(SHUFFLE_STREAM)
    optimizer = torch.optim.SGD(net.parameters(), 0.02)
    for validation_loss in stacked.curves["stop_loss"]:
        for rows in torch.tensor(generator.permutation(len(train_weights))).split(50):
            optimizer.zero_grad()
            x, y = state.train[rows]
            (loss(net(x), y).view(-1) * train_weights[rows] / train_weights.mean()).mean().backward()
            optimizer.step()
        losses = loss(net(*state.validation.inputs), state.validation.targets).view(-1)
        assert validation_loss == pytest.approx(
            (losses @ validation_weights.float() / validation_weights.sum()).item(), rel=1e-3
        )
    # The score is in the target's units, with sample weights and without class weights.
    validation_score = run.problem.metric(
        stacked.model.predict(request.validation), request.validation.targets, request.validation.weights
    )
    assert stacked.curves["stop_score"][-1] == pytest.approx(validation_score, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (f"{NET} bag=2 class_weight=balanced", "tier"),
        (f"{NET} stack=false trainer.max_epochs=2 log_target=true", "value"),
        ("logistic class_weight=balanced", "churn"),
        (f"{BASELINES[1]} tune.trials=2 log_target=true", "value"),
    ],
)
def test_test_row_weights_and_targets_do_not_affect_predictions(prepare, tmp_path, model, target):
    run = with_dataset_fields(prepare(f"model={model}", target)[0], weights=WEIGHTS)
    before = predict_first_fold(run, tmp_path / "plain")
    test_weights, train_weights = WEIGHTS.copy(), WEIGHTS.copy()
    test_weights[run.folds[0].test] *= 1000
    train_weights[run.folds[0].train[:20]] *= 1000
    targets = reverse_test_targets(run)
    targets[run.folds[0].test[0]] = 0  # would change the log transform's shift if it leaked
    np.testing.assert_array_equal(
        predict_first_fold(run, tmp_path / "score", weights=test_weights, targets=targets), before
    )
    assert not np.array_equal(predict_first_fold(run, tmp_path / "fit", weights=train_weights), before)


@pytest.mark.parametrize("model", [NET, *BASELINES[:2]])
def test_balanced_class_weights_raise_minority_recall(prepare, fit, model):
    run, spec = prepare(f"model={model} class_weight=balanced")
    rare = (get_scaled_age(run) + np.random.default_rng(1).normal(size=240) > 1.5).astype(np.int64)
    run, new = (
        with_dataset_fields(run, targets=rare),
        Rows.from_features(run.dataset.features.assign(age=lambda rows: rows["age"] + 3)),
    )
    balanced, plain = (
        result.model.predict(new)[:, 1] for result in fit(run, [(spec, 0), (spec.replace(class_weight=None), 0)])
    )
    assert balanced.mean() > plain.mean() + 0.03
    assert recall_score(rare, balanced > 0.5) > recall_score(rare, plain > 0.5)


def test_balanced_class_weights_match_scikit_learn_and_apply_once(prepare, fit):
    run, spec = prepare("model=logistic model.C=1.0 class_weight=balanced", "tier")
    run = with_dataset_fields(run, weights=WEIGHTS)
    [fit_result] = fit(run, [(spec, 0)])
    split, encode = run.folds[0].split(run.dataset), fit_result.model.encoder.transform
    trainable_rows = split.fit + split.stop
    expected = LogisticRegression(class_weight="balanced", max_iter=2000)
    expected.fit(
        encode(trainable_rows.features), trainable_rows.targets, trainable_rows.weights / trainable_rows.weights.mean()
    )
    actual = fit_result.model.predict(split.score)
    np.testing.assert_allclose(actual, expected.predict_proba(encode(split.score.features)), atol=5e-3)

    spec = prepare(f"model={BASELINES[1]} class_weight=balanced", "tier")[1]
    twice = spec.replace(model=spec.model.with_arguments(class_weight="balanced"))
    once, both = (
        predict_test_rows(fit, run, variant.with_settings({"model.patience": None})) for variant in (spec, twice)
    )
    np.testing.assert_allclose(both, once, atol=1e-4)


@pytest.mark.parametrize("lowest", [1e-6, 0])
@pytest.mark.parametrize("model", ["logistic model.C=1.0", NET])
def test_log_target_predicts_in_original_units_after_save_and_load(prepare, fit, tmp_path, model, lowest):
    run, spec = prepare(f"model={model} log_target=true", "value")
    targets = np.exp(get_scaled_age(run)) * (lowest or 100)
    targets[run.folds[0].train[0]] *= lowest > 0
    run = with_dataset_fields(run, targets=targets)
    [fit_result], split = fit(run, [(spec, 0)]), run.folds[0].split(run.dataset)
    predicted = fit_result.model.predict(split.score)
    assert np.median(np.abs(np.log(predicted / targets[split.score.index]))) < 0.2
    fit_result.model.save(tmp_path)
    loaded = create_learner(spec, run.problem).load(spec, tmp_path, trust=False)
    np.testing.assert_array_equal(loaded.predict(split.score), predicted)
    if spec.kind == "baseline":
        trainable_rows, encode = split.fit + split.stop, fit_result.model.encoder.transform
        log, inverse = (np.log, np.exp) if lowest else (np.log1p, np.expm1)
        expected = TransformedTargetRegressor(Ridge(), func=log, inverse_func=inverse)
        expected.fit(encode(trainable_rows.features), trainable_rows.targets)
        np.testing.assert_allclose(predicted, expected.predict(encode(split.score.features)), rtol=1e-4)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), make_pipeline(LinearRegression())),
        GridSearchCV(make_pipeline(Ridge()), {"ridge__alpha": [1.0]}, cv=2),
        TransformedTargetRegressor(make_pipeline(LinearRegression())),
        VotingRegressor([("a", Ridge()), ("b", "drop")]),
        HistGradientBoostingRegressor(max_iter=30, early_stopping=True),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore:The scoring")
def test_custom_estimator_receives_sample_weights(prepare, fit, estimator):
    run, spec = prepare("model=logistic", "value")
    predicted = predict_test_rows(fit, with_opposing_trends(run), spec.replace(model=Call(estimator)))
    assert np.corrcoef(predicted, get_scaled_age(run)[run.folds[0].test])[0, 1] > 0.8


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        CalibratedClassifierCV(KNeighborsClassifier()),
        VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]),
    ],
)
def test_wrapped_estimator_without_sample_weight_is_rejected(estimator):
    with pytest.raises(InputError, match=r"KNeighbors\w+\.fit takes no sample_weight"):
        get_weight_parameter(estimator)


@pytest.mark.parametrize(
    ("overrides", "target", "message"),
    [
        ("estimator model._target_=sklearn.neighbors.KNeighborsClassifier", "churn", "estimator: .*dataset.weight"),
        ("module model._target_=own_models.WithAuxiliaryLoss", "churn", "module: .*custom training_step"),
        ("logistic class_weight=balanced", "value", "is for classification"),
        ("mlp log_target=true", "churn", "is for regression"),
        ("logistic log_target=true", "value", "1 are negative, down to -3"),
    ],
)
def test_unsupported_weight_or_target_setting_is_rejected_before_training(prepare, overrides, target, message):
    run, _ = prepare(f"model={overrides}", target)
    run.dataset.weights = WEIGHTS
    if target == "value":
        run.dataset.targets = np.where(np.arange(240) == run.folds[0].test[0], -3, run.dataset.targets)
    with pytest.raises(InputError, match=message):
        run.run_dry_runs([*run.spec.models])


def test_recent_mean_is_weighted():
    rows = pd.DataFrame({"shop": pd.Categorical([*"abab"]), TIME_COLUMN: [0.0, 0, 1, 1]})
    model = baselines.RecentMean("regression", ["shop"], "all")
    model.fit(rows, np.array([1.0, 10, 5, 20]), np.array([0.3, 0.1, 0.1, 0.1]))
    assert model.predict(rows[:2]) == pytest.approx([2, 15])


def test_smoothing_follows_heavy_neighbours():
    features = pd.DataFrame({"x": np.arange(40.0)})
    rows = Rows(features, np.arange(40), np.arange(40.0) % 2)

    def get_smoothed_targets(weights):
        weighted = replace(rows, weights=weights)
        return smooth(
            Split(*[weighted] * 3), task=Regression(), rng=np.random.default_rng(0), neighbours=10
        ).fit.targets

    np.testing.assert_array_equal(get_smoothed_targets(np.full(40, 0.3)), get_smoothed_targets(None))
    assert get_smoothed_targets(1 + 8 * rows.targets).mean() == pytest.approx(0.9, abs=0.07)
