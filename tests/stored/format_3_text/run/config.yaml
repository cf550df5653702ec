format: 3
dataset:
  _target_: pairfold.data.load_text
  path: texts.csv
  text: message
  target: topic
  test: null
  split: auto
  weight: null
  group: null
  no_target: null
  task: null
  positive: null
  header: true
  separator: null
  quotes: null
  sheet: null
  skip_lines: []
  decimal: null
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
  gru:
    kind: net
    model:
      _target_: pairfold.nets.GRU
      d_model: 8
      n_layers: 1
      window: 256
      dropout: 0.2
    encoder:
      _target_: pairfold.data.Words
      max_words: 20000
      max_length: 200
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
    step_budget: 400
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: 1.0
    callbacks: {}
    trainer:
      max_epochs: 5
      min_epochs: 0
      accelerator: cpu
      devices: auto
    optimizer:
      _target_: torch.optim.AdamW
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
      _target_: torch.nn.CrossEntropyLoss
    augment: {}
  attention:
    kind: net
    model:
      _target_: pairfold.nets.Attention
      d_model: 8
      n_layers: 1
      n_heads: 4
      window: 256
      dropout: 0.2
    encoder:
      _target_: pairfold.data.Words
      max_words: 20000
      max_length: 200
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
    step_budget: 400
    monitor: loss
    holdout: true
    leaky: false
    clip_norm: 1.0
    callbacks: {}
    trainer:
      max_epochs: 5
      min_epochs: 0
      accelerator: cpu
      devices: auto
    optimizer:
      _target_: torch.optim.AdamW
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
      _target_: torch.nn.CrossEntropyLoss
    augment: {}
  logistic:
    kind: baseline
    model:
      _target_: pairfold.baselines.Logistic
      C: auto
      max_iter: 2000
    encoder:
      _target_: pairfold.data.TfIdf
      max_terms: 100
    seed: 0
    class_weight: null
    log_target: false
    tune:
      trials: 0
    logger: {}
swept: {}
fingerprint: 395bced190615c62-6ed896
