format: 1
dataset:
  _target_: pairfold.data.load_table
  path: table.csv
  target: churn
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
  case_sensitive: null
  header: true
  separator: null
  quotes: null
  sheet: null
  skip_lines: []
  decimal: null
  date_format: null
cv:
  folds: 3
  repeats: 1
  seed: 42
metric: average_precision
margin: 0.01
probes: {}
n_jobs: auto
output_dir: run
models:
  mlp:
    kind: net
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
    seed: 0
    tune:
      trials: 0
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
      devices: 1
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.02
      betas:
      - 0.9
      - 0.999
      weight_decay: 0.001
    regularization:
      early_stopping: true
      weight_decay: 0.001
      dropout: 0.2
    scheduler: {}
    loss:
      _target_: torch.nn.BCEWithLogitsLoss
    augment: {}
    logger: {}
    model:
      _target_: pairfold.nets.MLP
      hidden:
      - 16
      dropout: 0.2
  tabm:
    kind: net
    encoder:
      _target_: pairfold.data.Embeddable
      n_bins: 8
    seed: 0
    tune:
      trials: 0
    batch_size: 32
    patience: 40
    step_budget: 600
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: null
    callbacks: {}
    trainer:
      max_epochs: 8
      min_epochs: 0
      accelerator: cpu
      devices: 1
    optimizer:
      _target_: torch.optim.AdamW
      lr: 0.01
      betas:
      - 0.9
      - 0.95
      weight_decay: 0.02
    regularization:
      early_stopping: true
      weight_decay: 0.02
      dropout: 0.0
    scheduler:
      _target_: torch.optim.lr_scheduler.OneCycleLR
      interval: step
      pct_start: 0.1
      cycle_momentum: false
    loss:
      _target_: torch.nn.BCEWithLogitsLoss
    augment: {}
    logger: {}
    model:
      _target_: pairfold.nets.TabM
      n_heads: 8
      n_blocks: 3
      d_block: 16
      d_embeddings: 16
      activation: GELU
      dropout: 0.0
  logistic:
    kind: baseline
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
    seed: 0
    tune:
      trials: 0
    logger: {}
    model:
      _target_: pairfold.baselines.Logistic
      C: auto
      max_iter: 2000
  extra_trees:
    kind: baseline
    encoder:
      _target_: pairfold.data.Ordinal
    seed: 0
    tune:
      trials: 0
    logger: {}
    model:
      _target_: sklearn.ensemble.ExtraTreesClassifier
      n_estimators: 4
      max_depth: 3
      max_features: sqrt
      min_samples_leaf: 1
  lightgbm:
    kind: baseline
    encoder:
      _target_: pairfold.data.Categories
    seed: 0
    tune:
      trials: 0
    logger: {}
    model:
      _target_: pairfold.baselines.LightGBM
      patience: 50
      n_estimators: 10
      learning_rate: 0.05
      num_leaves: 20
      max_depth: -1
      min_child_samples: 10
      min_data_per_group: 20
      subsample: 0.8
      subsample_freq: 1
      colsample_bytree: 0.7
      reg_alpha: 0.0
      reg_lambda: 1.0
swept: {}
fingerprint: 05453a84c9677dc5
