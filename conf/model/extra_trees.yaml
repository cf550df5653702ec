_target_: sklearn.ensemble.ExtraTreesClassifier
regressor: pairfold.baselines.ExtraTreesRegressor
kind: baseline
n_estimators: auto
max_depth: null
min_weight_fraction_leaf: auto  # about half an average row's weight, since a leaf of one row would ignore weights
max_features: auto
min_samples_leaf: auto  # grows with the data, which bounds the forest's memory
max_samples: auto  # on a large table, the rows sampled for each tree
bootstrap: auto  # only with max_samples
encoder:
  table: {_target_: pairfold.data.Ordinal, rescale: true, n_directions: 8}
  images: {_target_: pairfold.data.FlatPixels, size: 16}
  sequences: {_target_: pairfold.data.Summaries, points: 64, centre: true}
  text: {_target_: pairfold.data.TfIdf, max_terms: 10000}
  audio: {_target_: pairfold.data.MelSummaries, bands: 40, parts: 4, trim: 30}
space:
  model:
    max_features: {low: 0.1, high: 1.0}
    min_samples_leaf: {low: 1, high: 32, log: true}
