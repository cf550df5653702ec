_target_: torch.optim.lr_scheduler.OneCycleLR  # peaks at `optimizer.lr`
interval: step
pct_start: 0.3
cycle_momentum: false  # keep the optimizer's momentum constant
