format: 3
dataset:
  _target_: pairfold.data.load_table
  path: table.csv
  target: duration
  test: null
  split: auto
  weight: null
  drop: []
  keep: []
  group: null
  time: null
  equal_rows: auto
  task: null
  positive: null
  no_target: null
  numbers: []
  categories: []
  dates: []
  texts: []
  case_sensitive: null
  header: true
  separator: null
  quotes: null
  sheet: null
  skip_lines: []
  decimal: null
  date_format: null
  encoding: null
  face_value: false
cv:
  folds: 2
  repeats: 1
  seed: 42
metric: rmse
cut: false
margin: 1%
probes: {}
importance: false
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
models:
  logistic:
    kind: baseline
    model:
      _target_: pairfold.baselines.Ridge
      C: auto
      max_iter: 2000
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
      all_ngrams: true
      max_terms: 100000
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 059400501111aa4c-9510b4
