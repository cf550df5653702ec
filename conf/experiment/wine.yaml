# @package _global_
defaults:
  - override /dataset: wine
  - override /cv: repeated
metric: average_precision
models: [mlp, logistic, extra_trees, lightgbm]
variants:
  mlp: >-
    model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam optimizer.lr=1e-3
    regularization=full regularization.dropout=0.2 regularization.weight_decay=1e-3
    batch_size=64 trainer.max_epochs=300 patience=25 monitor=score
  logistic: model=logistic model.C=1.0 model.max_iter=2000 model.encoder.table.tame_tails=false
  extra_trees: model=extra_trees model.n_estimators=300 model.max_features=sqrt model.min_samples_leaf=1 seed=42
  lightgbm: model=lightgbm_stock model.encoder.table.rescale=false
