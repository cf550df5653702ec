_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: stop_loss
mode: min
factor: 0.3
patience: 2  # epochs; keep it below the run's `patience`, which ends the fit
