_target_: pairfold.nets.EmbeddedMLP
kind: net
recipe: optimizer=adamw optimizer.lr=2e-3 regularization.weight_decay=0.02
hidden: [128, 64]
d_embeddings: 128  # divided among the columns
dropout: ${regularization.dropout}
encoder:
  table: {_target_: pairfold.data.Embeddable, n_bins: auto}
space:
  model:
    dropout: {low: 0.0, high: 0.5}
  optimizer:
    lr: {low: 3e-4, high: 1e-2, log: true}
    weight_decay: {low: 1e-3, high: 1.0, log: true}
