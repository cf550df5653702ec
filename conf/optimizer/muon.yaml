# Muon for the hidden weight matrices, and AdamW for all other parameters. They share `lr` and `weight_decay`.
_target_: pairfold.training.muon.Muon
lr: 0.01
weight_decay: ${regularization.weight_decay}
momentum: 0.9
ns_steps: 5  # Newton-Schulz iterations
betas: [0.9, 0.95]  # of AdamW
parameter_groups: []  # such as [{pattern: "*.bias", weight_decay: 0}, {pattern: "first.*", orthogonalize: false}]
