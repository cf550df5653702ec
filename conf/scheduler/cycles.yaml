# Learning-rate cycles of growing length. A net starts the next cycle only while it improves on its validation set.
_target_: pairfold.training.optimizers.cycles
interval: step
shortest: 150  # the minimum number of steps in the first cycle
growth: 3.0  # each cycle multiplies the steps so far by this, and the last ends at `trainer.max_epochs`
