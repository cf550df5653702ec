# @package _global_
# Your own table. docs/tables.md and docs/folds.md explain each setting; null means inferred from the file.
dataset:
  _target_: pairfold.data.load_table
  path: ???  # CSV, TSV or ARFF (also gzipped), Parquet, xlsx or xls
  target: ???  # the column to predict
  test: null  # a file to use as the test set, in place of cross-validation
  split: auto  # or a column that says train or test; auto only keeps such a column out of the features
  weight: null  # the column of sample weights
  drop: []  # columns to leave out
  keep: []  # columns to use although they look like identifiers or leaks
  group: auto  # the column of a group split (GroupKFold); null: no groups
  time: auto  # the column of a time series split, or several as year+month+day; null: no time order
  equal_rows: auto  # duplicate rows: together, apart, or auto (together unless due to chance)
  task: null  # binary, multiclass or regression
  positive: null  # the positive class; by default 1, yes or true, else the rarer one
  no_target: null  # values that mark a missing target; by default NA, n/a, null, -999 and the like
  numbers: []  # columns to read as numbers,
  categories: []  # as categories
  dates: []  # and as dates, whatever they look like
  texts: auto  # the columns of free text; []: none
  column_types: null  # as `retrain` writes it, such as {category: [zip]}: fixes the types, and infers all else
  case_sensitive: null  # the columns in which A and a differ; by default inferred from the values
  header: true  # false names the columns 1, 2, 3 and so on
  separator: null  # one character, tab or space
  quotes: null  # false: quotes are plain text; true: they may enclose anything
  sheet: null  # of a workbook; by default the one that has the target
  skip_lines: []  # lines that are not data, counted from 1
  decimal: null  # . or ,
  date_format: null  # such as %d/%m/%Y
  encoding: null  # such as cp1251
  face_value: false  # true: no missing-value codes, sentinel values, unit conversion or words extracted beside numbers

models: [wave_mlp, logistic, extra_trees, lightgbm]
