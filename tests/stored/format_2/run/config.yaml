format: 2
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
  encoding: null
  face_value: false
cv:
  folds: 2
  repeats: 1
  seed: 42
metric: average_precision
margin: 0.01
probes: {}
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
models:
  wave_mlp:
    kind: net
    model:
      _target_: pairfold.nets.WaveMLP
      hidden:
      - 16
      n_waves: 96
      d_embeddings: 128
      dropout: 0.0
    encoder:
      _target_: pairfold.data.Embeddable
      n_bins: 1
    seed: 0
    tune:
      trials: 0
    logger: {}
    bag: 2
    stack: auto
    batch_size: 32
    patience: null
    step_budget: 1800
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
      _target_: torch.optim.AdamW
      lr: 0.01
      betas:
      - 0.9
      - 0.95
      weight_decay: 0.02
    scheduler:
      _target_: pairfold.learners.optimizers.cycles
      interval: step
      shortest: 150
      growth: 3.0
    regularization:
      early_stopping: true
      weight_decay: 0.02
      dropout: 0.0
    loss:
      _target_: torch.nn.BCEWithLogitsLoss
    augment: {}
  mlp:
    kind: net
    model:
      _target_: pairfold.nets.MLP
      hidden:
      - 16
      dropout: 0.2
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
    seed: 0
    tune:
      trials: 0
    logger: {}
    bag: 1
    stack: auto
    batch_size: 32
    patience: 40
    step_budget: 6000
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: null
    callbacks:
      ema:
        _target_: lightning.pytorch.callbacks.EMAWeightAveraging
        decay: 0.5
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
      _target_: torch.nn.BCEWithLogitsLoss
    augment: {}
  logistic:
    kind: baseline
    model:
      _target_: pairfold.baselines.Logistic
      C: auto
      max_iter: 2000
    encoder:
      _target_: pairfold.data.OneHot
      tame_tails: true
    seed: 0
    tune:
      trials: 0
    logger: {}
  extra_trees:
    kind: baseline
    model:
      _target_: sklearn.ensemble.ExtraTreesClassifier
      n_estimators: 4
      max_depth: 3
      max_features: sqrt
      min_samples_leaf: 1
    encoder:
      _target_: pairfold.data.Ordinal
      rescale: true
      by_target: false
    seed: 0
    tune:
      trials: 0
    logger: {}
  lightgbm:
    kind: baseline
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
    encoder:
      _target_: pairfold.data.Categories
      rescale: true
    seed: 0
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 05453a84c9677dc5-d0b18a
