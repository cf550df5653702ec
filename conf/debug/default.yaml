# @package _global_
# One fold and a few epochs in the calling process, so that breakpoint(), pdb and an IDE's debugger work.
# These keys take precedence over a model's recipe and an experiment's variants, but not over the command line.
debug:
  profiler: false
importance: false
stack: false  # Trainer.fit, so that the LightningModule's steps run
bag: 1
trainer:
  max_epochs: 3
  min_epochs: 0
