folds: 5
repeats: auto  # one, and up to four for the contending models while more repeats could decide the verdict
seed: 42
