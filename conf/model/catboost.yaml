# Needs the `boosting` extra.
_target_: pairfold.baselines.CatBoost
kind: baseline
patience: 50
n_estimators: auto  # maximum boosting rounds; `auto` follows `effort`
learning_rate: 0.06
depth: 6
l2_leaf_reg: 3.0
encoder:
  table: {_target_: pairfold.data.Categories, rescale: true, n_words: 200}
space:
  model:
    depth: {low: 3, high: 8}
    l2_leaf_reg: {low: 0.3, high: 30.0, log: true}
