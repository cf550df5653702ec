format: 3
dataset:
  _target_: pairfold.data.load_table
  path: table.csv
  target: price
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
importance: true
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
models:
  wave_mlp:
    kind: net
    model:
      _target_: pairfold.nets.WaveMLP
      hidden:
      - 8
      n_waves: 16
      d_embeddings: 128
      dropout: 0.0
    encoder:
      _target_: pairfold.data.Embeddable
      n_bins: 1
      n_directions: 16
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
    bag: 2
    stack: auto
    bfloat16: auto
    sentence_model: null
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
      _target_: torch.nn.MSELoss
    augment: {}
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
  extra_trees:
    kind: baseline
    model:
      _target_: pairfold.baselines.ExtraTreesRegressor
      n_estimators: 4
      max_depth: 3
      min_weight_fraction_leaf: 0.005
      max_features: 0.5
      min_samples_leaf: 1
      max_samples: null
      bootstrap: false
    encoder:
      _target_: pairfold.data.Ordinal
      rescale: true
      by_target: false
      n_directions: 8
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
  lightgbm:
    kind: baseline
    model:
      _target_: pairfold.baselines.LightGBM
      patience: 50
      early_stopping_min_delta: 0.0
      n_estimators: 10
      learning_rate: 0.05
      max_delta_step: 0.0
      num_leaves: 20
      max_bin: 255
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
      n_words: 200
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 7d45dd9ad9ca5c5a-54d21e
