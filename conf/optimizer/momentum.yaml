_target_: torch.optim.SGD
lr: 0.01
momentum: 0.9
nesterov: false
weight_decay: ${regularization.weight_decay}
