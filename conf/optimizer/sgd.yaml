_target_: torch.optim.SGD
lr: 0.01
weight_decay: ${regularization.weight_decay}
