early_stopping: true
weight_decay: 0.001
dropout: 0.0
