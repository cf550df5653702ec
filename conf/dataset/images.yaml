# @package _global_
# Your own images. docs/data-types.md explains each setting.
defaults:
  - override /model: cnn
dataset:
  _target_: pairfold.data.load_images
  path: ???  # a directory with one subdirectory per class
  size: auto  # the side, in pixels, that images are resized to
  rescale: true  # false: keep the top 8 of 16 bits, and read floats as 0 to 255
  group: auto  # `folder`: group by NAME in CLASS/NAME/image.jpg; null: no groups
  task: null  # binary or multiclass
  positive: null  # the positive class; by default 1, yes or true, else the rarer one

models: [pretrained_head, cnn, logistic, extra_trees]
