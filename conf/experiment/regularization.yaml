# @package _global_
# Early stopping alone, with weight decay, dropout or both, and two other sizes.
defaults:
  - override /dataset: wine
  - override /cv: repeated
models: [early_stopping, weight_decay, dropout, both, wide, narrow]
variants:
  base: >-
    model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam
    batch_size=64 trainer.max_epochs=300 patience=25 monitor=score
  early_stopping: ${variants.base} regularization=early_stopping
  weight_decay: ${variants.base} regularization=weight_decay regularization.weight_decay=1e-3
  dropout: ${variants.base} regularization=dropout regularization.dropout=0.2
  both: ${variants.base} regularization=full regularization.weight_decay=1e-3 regularization.dropout=0.2
  wide: ${variants.base} model.hidden=[256,128] regularization=dropout regularization.dropout=0.3
  narrow: ${variants.base} model.hidden=[32] regularization=dropout regularization.dropout=0.2
