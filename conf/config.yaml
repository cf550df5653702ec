# Every key is described in docs/config.md. `auto` follows the data and is saved resolved.
defaults:
  - _self_
  - model: mlp
  - dataset: wine
  - cv: auto
  - optimizer: adam
  - regularization: full
  - scheduler: none
  - loss: auto
  - augment: none
  - callbacks: none
  - val_metrics: auto
  - logger: none
  - experiment: null
  - debug: null

# The run: shared by all of its models.
models: [mlp, logistic, extra_trees, lightgbm]  # what `compare` trains; a dataset or experiment sets its own
variants: {}  # name: a `train` command line
time_order_models: [recent]  # added to the default `models` when the folds are in time order
metric: auto
cut: auto  # true: tune each model's decision threshold for the metric; false: predict the most probable class
margin: auto  # the smallest relevant gain
probes: []
importance: true  # for a table, compute the permutation importance of the verdict's two models
n_jobs: auto
checkpoint_seconds: 60  # how often a long fit is saved for `resume`
output_dir: null  # a new directory under outputs/
tags: []  # labels of the run, which `pairfold list` shows

# Each model.
seed: 0
effort: standard  # quick: a quarter of the steps, rounds or trees that `auto` allows; thorough: four times
class_weight: null  # balanced: every class weighs the same in training and early stopping
log_target: false  # true: models learn the target's logarithm; predictions and scores stay in its own units
tune:
  trials: 0

# Each net. These are outside the groups so that they survive a change of group.
bag: 1  # the number of nets to average, each with its own 15 % validation set; or auto
stack: auto  # train many folds at once where the result is equivalent; false: one Trainer.fit for each fold
bfloat16: auto  # for a stack's large matrix products, if the processor is faster in it; false: always float32
sentence_model: auto  # embeds text columns: a hub name or a directory; auto: MiniLM if available; null: only n-grams
batch_size: auto  # or a number, or `full`
patience: auto
step_budget: 6000  # the steps that `trainer.max_epochs=auto` aims at
monitor: loss  # what selects the best epoch on the validation set: `loss`, or `score` for the run's metric
holdout: true  # false: train on the validation set too, which rules out early stopping
leaky: false  # true: select the epoch on the test set, to demonstrate the bias
clip_norm: null
trainer:  # and any other argument of Lightning's Trainer
  max_epochs: auto
  min_epochs: 0
  accelerator: cpu
  devices: auto  # the GPUs to use; each worker gets one
