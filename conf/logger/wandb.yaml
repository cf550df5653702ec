_target_: pairfold.tracking.loggers.wandb_offline
project: pairfold
