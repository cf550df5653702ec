format: 4
dataset:
  _target_: pairfold.data.load_table
  path: table.csv
  target: churn
  test: null
  split: auto
  weight: accounts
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
  texts:
  - note
  column_types: null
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
  repeats: 2
  seed: 42
metric: f1
cut: true
margin: 0.01
probes: {}
importance: true
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
tags:
- fixture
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
    val_metrics: {}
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
      _target_: pairfold.training.optimizers.cycles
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
    val_metrics: {}
    trainer:
      max_epochs: 8
      min_epochs: 0
      accelerator: cpu
      devices: auto
    optimizer:
      _target_: pairfold.training.muon.Muon
      lr: 0.01
      weight_decay: 0.001
      momentum: 0.9
      ns_steps: 5
      betas:
      - 0.9
      - 0.95
      parameter_groups: []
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
      _target_: sklearn.ensemble.ExtraTreesClassifier
      n_estimators: 4
      max_depth: 3
      min_weight_fraction_leaf: 0.004
      max_features: sqrt
      min_samples_leaf: 1
      max_samples: null
      bootstrap: false
    encoder:
      _target_: pairfold.data.Ordinal
      rescale: true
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
      early_stopping_min_delta: 0.002666666666666667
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
      colsample_bytree: 1.0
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
auto_keys:
  wave_mlp:
  - batch_size
  - patience
  mlp:
  - batch_size
  - patience
  logistic:
  - model.C
  extra_trees:
  - model.min_weight_fraction_leaf
  - model.max_features
  - model.min_samples_leaf
  - model.max_samples
  - model.bootstrap
  lightgbm:
  - model.patience
  - model.early_stopping_min_delta
  - model.learning_rate
  - model.max_delta_step
  - model.num_leaves
  - model.max_bin
fingerprint: d649d4985991373e-b66d6d
