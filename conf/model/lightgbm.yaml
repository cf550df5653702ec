_target_: pairfold.baselines.LightGBM
kind: baseline
patience: auto  # rounds without a better validation loss; null trains all rounds
early_stopping_min_delta: auto  # a smaller decrease is no improvement
n_estimators: auto  # maximum boosting rounds; `auto` follows `effort`
learning_rate: auto  # 0.05, and 0.2 with many classes; docs/config.md has these rules
max_delta_step: auto
num_leaves: auto
max_bin: auto
max_depth: -1
min_child_samples: 10
min_data_per_group: 20  # for a split on categories
subsample: 0.8
subsample_freq: 1
colsample_bytree: 1.0  # a tree that lacks a column cannot fit its interactions
reg_alpha: 0.0
reg_lambda: 1.0
encoder:
  table: {_target_: pairfold.data.Categories, rescale: true, n_words: 200}
  images: {_target_: pairfold.data.FlatPixels, size: 16}
  sequences: {_target_: pairfold.data.Summaries, points: 64, centre: true}
  text: {_target_: pairfold.data.TfIdf, max_terms: 10000}
  audio: {_target_: pairfold.data.MelSummaries, bands: 40, parts: 4, trim: 30}
space:
  model:
    num_leaves: {low: 4, high: 128, log: true}
    min_child_samples: {low: 2, high: 100, log: true}
    subsample: {low: 0.5, high: 1.0}
    colsample_bytree: {low: 0.3, high: 1.0}
    reg_lambda: {low: 1e-3, high: 30.0, log: true}
