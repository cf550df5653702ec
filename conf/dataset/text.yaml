# @package _global_
# Your own texts. docs/data-types.md explains each setting.
defaults:
  - override /model: gru
dataset:
  _target_: pairfold.data.load_text
  path: ???  # any file that dataset=table reads
  text: ???  # the column of texts
  target: ???  # the column to predict
  test: null  # a file to use as the test set, in place of cross-validation
  split: auto  # or a column that says train or test; auto only keeps such a column out of the features
  weight: null  # the column of sample weights
  group: auto  # the column of a group split (GroupKFold); null: no groups
  keep: []  # the text column, to confirm that it is known at prediction time although it states the target
  no_target: null  # values that mark a missing target; by default NA, n/a, null, -999 and the like
  task: null  # binary, multiclass or regression
  positive: null  # the positive class; by default 1, yes or true, else the rarer one
  # File format options, as for dataset=table.
  header: true
  separator: null
  quotes: null
  sheet: null
  skip_lines: []
  decimal: null
  encoding: null
  face_value: false

models: [pretrained_head, gru, attention, logistic]
