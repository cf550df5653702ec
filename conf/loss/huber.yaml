_target_: torch.nn.HuberLoss
task: regression
delta: 1.0  # in standard deviations of the target
