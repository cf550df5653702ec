"""Cross-validation splitting for every data kind.

`folds.py` makes the folds. `strategy.py` decides whether they must respect time order, groups or near-duplicates.
"""
