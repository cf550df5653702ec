# @package _global_
# Adam from 1e-4 to 1e-2, with and without a cosine schedule.
defaults:
  - override /dataset: wine
  - override /cv: kfold
models:
  - constant_1e-4
  - constant_3e-4
  - constant_1e-3
  - constant_3e-3
  - constant_1e-2
  - cosine_1e-4
  - cosine_3e-4
  - cosine_1e-3
  - cosine_3e-3
  - cosine_1e-2
variants:
  base: model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam regularization=none batch_size=64 trainer.max_epochs=60
  constant_1e-4: ${variants.base} optimizer.lr=1e-4 scheduler=none
  constant_3e-4: ${variants.base} optimizer.lr=3e-4 scheduler=none
  constant_1e-3: ${variants.base} optimizer.lr=1e-3 scheduler=none
  constant_3e-3: ${variants.base} optimizer.lr=3e-3 scheduler=none
  constant_1e-2: ${variants.base} optimizer.lr=1e-2 scheduler=none
  cosine_1e-4: ${variants.base} optimizer.lr=1e-4 scheduler=cosine
  cosine_3e-4: ${variants.base} optimizer.lr=3e-4 scheduler=cosine
  cosine_1e-3: ${variants.base} optimizer.lr=1e-3 scheduler=cosine
  cosine_3e-3: ${variants.base} optimizer.lr=3e-3 scheduler=cosine
  cosine_1e-2: ${variants.base} optimizer.lr=1e-2 scheduler=cosine
