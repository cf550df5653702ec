# @package _global_
# The same net twice: one selects its epoch on the validation set, the other on the test set.
defaults:
  - override /dataset: wine
  - override /cv: repeated
models: [mlp, mlp_leaky]
variants:
  mlp: >-
    model=mlp model.hidden=[64,32] model.encoder.table.tame_tails=false optimizer=adam optimizer.lr=1e-3
    regularization=full regularization.dropout=0.2 regularization.weight_decay=1e-3
    batch_size=64 trainer.max_epochs=300 patience=25 monitor=score
  mlp_leaky: ${variants.mlp} leaky=true
