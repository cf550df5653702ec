# LightGBM with the library's own defaults, as the reference experiments use it.
defaults: [lightgbm, _self_]
patience: null
early_stopping_min_delta: 0.0
n_estimators: 100
learning_rate: 0.1
max_delta_step: 0.0
num_leaves: 31
max_bin: 255
min_child_samples: 20
min_data_per_group: 100
subsample: 1.0
reg_lambda: 0.0
