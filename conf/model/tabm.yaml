_target_: pairfold.nets.TabM
kind: net
recipe: >-
  optimizer=adamw optimizer.lr=1e-2 optimizer.betas=[0.9,0.95] scheduler=one_cycle scheduler.pct_start=0.1
  regularization.dropout=0.0 regularization.weight_decay=0.02 step_budget=600
n_heads: 8
n_blocks: 3
d_block: 96
d_embeddings: 80  # divided among the columns
activation: GELU
dropout: ${regularization.dropout}
encoder:
  table: {_target_: pairfold.data.Embeddable, n_bins: auto}
space:
  model:
    dropout: {low: 0.0, high: 0.4}
  encoder:
    n_bins: {choices: [8, 2, 48]}
  optimizer:
    lr: {low: 1e-3, high: 3e-2, log: true}
    weight_decay: {low: 1e-3, high: 1.0, log: true}
