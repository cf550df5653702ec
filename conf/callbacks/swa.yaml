swa:  # the net trains for all of `trainer.max_epochs`, and the average of its last epochs is scored
  _target_: lightning.pytorch.callbacks.StochasticWeightAveraging
  swa_lrs: ${optimizer.lr}
  swa_epoch_start: 0.75
