_target_: pairfold.baselines.Logistic
regressor: pairfold.baselines.Ridge
kind: baseline
C: auto  # inverse regularisation strength; `auto` selects it on the validation set
max_iter: 2000
encoder:
  table: {_target_: pairfold.data.OneHot, tame_tails: true, all_ngrams: true, max_terms: 100000}
  images: {_target_: pairfold.data.FlatPixels, size: 16}
  sequences: {_target_: pairfold.data.Summaries, points: 64, centre: true}
  text: {_target_: pairfold.data.TfIdf, max_terms: 100000}
  audio: {_target_: pairfold.data.MelSummaries, bands: 40, parts: 4, trim: 30}
space:
  model:
    C: {low: 1e-3, high: 1e3, log: true}
