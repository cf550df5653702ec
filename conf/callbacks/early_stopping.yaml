early_stopping:  # Lightning's rule in place of `patience`; the best weights are still the ones scored
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: stop_loss
  mode: min
  patience: 10
  min_delta: 0.0
