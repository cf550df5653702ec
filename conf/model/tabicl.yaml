# A pretrained transformer for small tables. Needs the `tabicl` extra.
_target_: pairfold.baselines.TabICL
kind: net_estimator  # fitted as an estimator, and counted as a net
model_path: null  # a checkpoint file; null takes TabICLv2 from the Hugging Face Hub
n_estimators: 8  # ensemble size, over permutations of columns and classes
device: cpu
max_rows: 10000  # run time is quadratic in the row count
max_columns: 2000  # the maximum that its authors report
max_classes: 10  # the maximum that it was pretrained on
encoder:
  table: {_target_: pairfold.data.Categories, rescale: true, n_words: 0, n_directions: 16}
