# @package _global_
# Small, large and whole-table batches, for the same number of epochs.
defaults:
  - override /dataset: wine
  - override /cv: kfold
models: [batch_32, batch_256, batch_full]
variants:
  base: model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam regularization=none trainer.max_epochs=60
  batch_32: ${variants.base} batch_size=32
  batch_256: ${variants.base} batch_size=256
  batch_full: ${variants.base} batch_size=full
