early_stopping: false
weight_decay: 0.0
dropout: 0.0
