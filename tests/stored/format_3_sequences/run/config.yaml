format: 3
dataset:
  _target_: pairfold.data.load_sequences
  path: steps.csv
  test: null
  id: null
  time: null
  target: null
  channels: []
  drop: []
  group: null
  task: null
  positive: null
  padded: false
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
metric: log_loss
cut: false
margin: 1%
probes: {}
importance: true
n_jobs: 1
checkpoint_seconds: 60.0
output_dir: run
models:
  conv1d:
    kind: net
    model:
      _target_: pairfold.nets.Conv1D
      d_model: 8
      n_layers: 2
      reach: 3
      window: 1024
      dropout: 0.2
    encoder:
      _target_: pairfold.data.Steps
      max_steps: 256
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
    batch_size: 16
    patience: 25
    step_budget: 500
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
      lr: 0.003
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
    augment: {}
  logistic:
    kind: baseline
    model:
      _target_: pairfold.baselines.Logistic
      C: auto
      max_iter: 2000
    encoder:
      _target_: pairfold.data.Summaries
      points: 8
      centre: true
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 66a93eac925b5386-f7347b
