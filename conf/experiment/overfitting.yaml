# @package _global_
# 300 epochs with no regularization, beside the same net stopped early.
defaults:
  - override /dataset: wine
  - override /cv: kfold
models: [unregularized, stopped_early]
variants:
  base: model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam batch_size=64 trainer.max_epochs=300
  unregularized: ${variants.base} regularization=none
  stopped_early: ${variants.base} regularization=early_stopping patience=25 monitor=loss
