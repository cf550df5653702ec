# Needs the `boosting` extra.
_target_: pairfold.baselines.XGBoost
kind: baseline
patience: 50
n_estimators: auto  # maximum boosting rounds; `auto` follows `effort`
learning_rate: 0.05
max_depth: 5
min_child_weight: 1.0
subsample: 0.8
colsample_bytree: 1.0  # a tree that lacks a column cannot fit its interactions
reg_lambda: 1.0
encoder:
  # XGBoost gives a missing category an extreme prediction, so every unseen one is imputed.
  table: {_target_: pairfold.data.Categories, rescale: true, n_words: 200, max_rare_fraction: 1.0}
space:
  model:
    max_depth: {low: 2, high: 10}
    min_child_weight: {low: 0.1, high: 30.0, log: true}
    subsample: {low: 0.5, high: 1.0}
    colsample_bytree: {low: 0.3, high: 1.0}
