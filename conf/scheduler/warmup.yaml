_target_: pairfold.training.optimizers.warm_up
interval: step
share: 0.05  # the fraction of all steps in `trainer.max_epochs`
then: constant  # or cosine
