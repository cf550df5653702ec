folds: 5
repeats: 1
seed: 42
