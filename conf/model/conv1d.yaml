_target_: pairfold.nets.Conv1D
kind: net
recipe: optimizer.lr=3e-3 scheduler=cosine batch_size=16 step_budget=500 patience=25
d_model: 48
n_layers: 4
reach: 3  # kernel radius, in steps
window: 1024  # a longer sequence is split into windows of this many steps; null disables that
dropout: ${regularization.dropout}
encoder:
  sequences: {_target_: pairfold.data.Steps, max_steps: 256}
  audio: {_target_: pairfold.data.MelSteps, bands: 40, max_steps: 256}
space:
  model:
    n_layers: {low: 2, high: 5}
    reach: {low: 1, high: 5}
    dropout: {low: 0.0, high: 0.5}
  optimizer:
    lr: {low: 3e-4, high: 1e-2, log: true}
