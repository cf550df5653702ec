# For folds in time order, where it joins the default models: each entity's last value or recent mean.
_target_: pairfold.baselines.RecentMean
kind: baseline
by: auto  # the columns that identify an entity, such as [store]; [] for none
window: auto  # how many of an entity's last timestamps are averaged: 1 is its last value, `all` its mean
encoder: {_target_: pairfold.data.AsIs}
