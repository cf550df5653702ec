# @package _global_
# Your own sequences. docs/data-types.md explains each setting.
defaults:
  - override /model: conv1d
dataset:
  _target_: pairfold.data.load_sequences
  path: ???  # a .ts file, which needs no other setting, or a table with a row for each step
  test: null  # a second .ts file, used as the test set
  id: null  # the column that names a row's sequence; by default `id`
  time: null  # the column that orders a sequence's steps; by default `time`, or else the file's order
  target: null  # the column to predict; by default `label`
  channels: []  # by default all other numeric columns
  drop: []  # columns to exclude from the channels
  group: auto  # the column of a group split (GroupKFold); null: no groups
  task: null  # binary, multiclass or regression
  positive: null  # the positive class; by default 1, yes or true, else the rarer one
  no_target: null  # values that mark a missing target; by default NA, n/a, null, -999 and the like
  padded: false  # true: always one float32 array, padded to the longest sequence
  # File format options, as for dataset=table.
  header: true
  separator: null
  quotes: null
  sheet: null
  skip_lines: []
  decimal: null
  date_format: null
  encoding: null
  face_value: false

models: [conv1d, gru, attention, logistic, extra_trees]
