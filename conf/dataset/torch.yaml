# @package _global_
# A torch Dataset or a LightningDataModule, without a config file: dataset=torch dataset._target_=my_data.Digits
dataset:
  _target_: ???
models: [mlp, logistic, extra_trees]
