_target_: pairfold.nets.WaveMLP
kind: net
recipe: >-
  bag=auto optimizer=adamw optimizer.lr=1e-2 optimizer.betas=[0.9,0.95] scheduler=cycles
  regularization.dropout=0.0 regularization.weight_decay=0.02 step_budget=1800
hidden: [96, 96, 96]
n_waves: 96  # divided among the numeric columns: 1 to 8 for each
d_embeddings: 128  # divided among the categorical columns: 2 to 8 for each
dropout: ${regularization.dropout}
encoder:
  table: {_target_: pairfold.data.Embeddable, n_bins: 1, n_directions: 16}
space:
  model:
    dropout: {low: 0.0, high: 0.3}
  optimizer:
    lr: {low: 2e-3, high: 3e-2, log: true}
    weight_decay: {low: 1e-3, high: 0.3, log: true}
