# @package _global_
defaults:
  - override /dataset: adult
  - override /cv: kfold
metric: average_precision
models: [mlp, logistic, extra_trees, lightgbm]
variants:
  mlp: >-
    model=mlp model.hidden=[128,64] model.encoder.table.tame_tails=false optimizer=adam optimizer.lr=1e-3
    regularization=full regularization.dropout=0.2 regularization.weight_decay=1e-4
    batch_size=256 trainer.max_epochs=60 patience=8 monitor=score
  logistic: model=logistic model.C=1.0 model.max_iter=2000 model.encoder.table.tame_tails=false
  extra_trees: model=extra_trees model.n_estimators=300 model.max_features=sqrt model.min_samples_leaf=5 seed=42
  lightgbm: model=lightgbm_stock
