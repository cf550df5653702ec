format: 3
dataset:
  _target_: pairfold.data.load_images
  path: images
  size: auto
  rescale: true
  group: null
  task: null
  positive: null
cv:
  folds: 2
  repeats: 1
  seed: 42
metric: log_loss
cut: false
margin: 1%
probes: {}
importance: true
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
models:
  cnn:
    kind: net
    model:
      _target_: pairfold.nets.CNN
      stages:
      - - 4
      - - 4
      d_dense: 8
      batch_norm: true
      dropout: 0.2
    encoder:
      _target_: pairfold.data.Pixels
      size: 32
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
    patience: 10
    step_budget: 600
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: null
    callbacks: {}
    trainer:
      max_epochs: 5
      min_epochs: 0
      accelerator: cpu
      devices: auto
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.002
      betas:
      - 0.9
      - 0.999
      weight_decay: 0.001
    scheduler:
      _target_: torch.optim.lr_scheduler.CosineAnnealingLR
      interval: epoch
      eta_min: 0.0
    regularization:
      early_stopping: true
      weight_decay: 0.001
      dropout: 0.2
    loss:
      _target_: torch.nn.BCEWithLogitsLoss
    augment:
      _target_: pairfold.data.Augment
      shift: 0
      flip: true
      crop: 1.0
  logistic:
    kind: baseline
    model:
      _target_: pairfold.baselines.Logistic
      C: auto
      max_iter: 2000
    encoder:
      _target_: pairfold.data.FlatPixels
      size: 16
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
      min_weight_fraction_leaf: 0.015
      max_features: sqrt
      min_samples_leaf: 1
      max_samples: null
      bootstrap: false
    encoder:
      _target_: pairfold.data.FlatPixels
      size: 16
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 6838bfa7627d61d1-4f53cd
