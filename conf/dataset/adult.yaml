# @package _global_
dataset:
  _target_: pairfold.data.load_adult
models: [wave_mlp, logistic, extra_trees, lightgbm]
