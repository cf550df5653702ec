# @package _global_
# Plain SGD, momentum and Adam for 100 epochs, with Adam also at their learning rate.
defaults:
  - override /dataset: wine
  - override /cv: kfold
models: [sgd, momentum, adam, adam_fast]
variants:
  base: model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false regularization=none batch_size=64 trainer.max_epochs=100
  sgd: ${variants.base} optimizer=sgd optimizer.lr=0.01
  momentum: ${variants.base} optimizer=momentum optimizer.lr=0.01 optimizer.momentum=0.9
  adam: ${variants.base} optimizer=adam optimizer.lr=0.001
  adam_fast: ${variants.base} optimizer=adam optimizer.lr=0.01
