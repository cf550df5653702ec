folds: 5
repeats: 4
seed: 42
