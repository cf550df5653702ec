# @package _global_
# Your own audio clips. docs/data-types.md explains each setting.
defaults:
  - override /model: cnn
dataset:
  _target_: pairfold.data.load_audio
  path: ???  # a directory with one subdirectory per class
  group: auto  # `folder`: group by NAME, such as a speaker, in CLASS/NAME/clip.wav; null: no groups
  task: null  # binary or multiclass
  positive: null  # the positive class; by default 1, yes or true, else the rarer one

models: [pretrained_head, cnn, logistic, extra_trees]
