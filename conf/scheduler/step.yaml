_target_: torch.optim.lr_scheduler.StepLR
interval: epoch
step_size: 30
gamma: 0.1
