_target_: pairfold.nets.Attention
kind: net
recipe: optimizer=adamw optimizer.lr=3e-3 scheduler=cosine batch_size=32 step_budget=400 clip_norm=1
d_model: 64
n_layers: 1
n_heads: 4
window: 256  # a longer sequence is split into windows of this many steps; null disables that
dropout: ${regularization.dropout}
encoder:
  sequences: {_target_: pairfold.data.Steps, max_steps: 32}
  text: {_target_: pairfold.data.Words, max_words: 20000, max_length: 200}
  audio: {_target_: pairfold.data.MelSteps, bands: 40, max_steps: 32}
space:
  model:
    d_model: {choices: [64, 32, 128]}
    n_layers: {low: 1, high: 2}
    dropout: {low: 0.0, high: 0.5}
  optimizer:
    lr: {low: 3e-4, high: 1e-2, log: true}
