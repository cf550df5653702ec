# @package _global_
defaults:
  - override /dataset: digits
  - override /cv: kfold
metric: accuracy
probes: [shift]
models: [cnn, mlp, logistic]
variants:
  cnn: >-
    model=cnn model.stages=[[16,32]] model.d_dense=64 model.batch_norm=false optimizer=adam optimizer.lr=1e-3
    scheduler=none regularization=none holdout=false batch_size=64 trainer.max_epochs=30
  mlp: >-
    model=mlp model.hidden=[64,32] optimizer=adam optimizer.lr=1e-3
    scheduler=none regularization=none holdout=false batch_size=64 trainer.max_epochs=30
  logistic: model=logistic model.C=1.0 model.max_iter=2000
