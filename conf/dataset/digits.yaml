# @package _global_
defaults:
  - override /model: cnn
dataset:
  _target_: pairfold.data.load_digits
models: [cnn, mlp, logistic, extra_trees]
