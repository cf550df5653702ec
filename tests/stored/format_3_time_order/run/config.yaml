format: 3
dataset:
  _target_: pairfold.data.load_table
  path: table.csv
  target: sales
  test: null
  split: auto
  weight: null
  drop: []
  keep: []
  group: null
  time: day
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
  mlp:
    kind: net
    model:
      _target_: pairfold.nets.MLP
      hidden:
      - 8
      dropout: 0.2
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
    bag: 1
    stack: auto
    bfloat16: auto
    sentence_model: null
    batch_size: 32
    patience: 40
    step_budget: 6000
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: null
    callbacks: {}
    trainer:
      max_epochs: 8
      min_epochs: 0
      accelerator: cpu
      devices: auto
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.02
      betas:
      - 0.9
      - 0.999
      weight_decay: 0.001
    scheduler: {}
    regularization:
      early_stopping: true
      weight_decay: 0.001
      dropout: 0.2
    loss:
      _target_: torch.nn.MSELoss
    augment: {}
  recent:
    kind: baseline
    model:
      _target_: pairfold.baselines.RecentMean
      by: auto
      window: auto
    encoder:
      _target_: pairfold.data.AsIs
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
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
fingerprint: 018bec23a4c70ad1-864b7c
