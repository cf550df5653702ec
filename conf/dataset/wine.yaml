# @package _global_
dataset:
  _target_: pairfold.data.load_wine
models: [tabm, logistic, extra_trees, lightgbm]
