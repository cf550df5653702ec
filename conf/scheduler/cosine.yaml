_target_: torch.optim.lr_scheduler.CosineAnnealingLR  # over `trainer.max_epochs`
interval: epoch
eta_min: 0.0
