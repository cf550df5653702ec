early_stopping: true
weight_decay: 0.0
dropout: 0.2
