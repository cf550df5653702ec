checkpoint:  # into <model>/lightning/fold_N/checkpoints/
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: stop_loss
  mode: min
  save_top_k: 1
  save_last: false
