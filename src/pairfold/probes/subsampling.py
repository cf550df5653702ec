"""A probe for learning curves: train on a fraction of the rows."""

from dataclasses import replace

import numpy as np

from pairfold.data.dataset import Rows, Split
from pairfold.data.task import Task


def size(split: Split, *, task: Task, rng: np.random.Generator, level: float) -> Split:
    """Keep the fraction `level` of the training and validation rows of `split`, stratified by class.

    For equally seeded `rng`, the sample of a smaller `level` is a subset of that of a larger one.
    """

    def subsample(rows: Rows) -> Rows:
        order = rng.permutation(len(rows))
        strata = rows.targets[order] if task.labels else np.zeros(len(rows))
        by_class = (order[strata == stratum] for stratum in np.unique(strata))
        selected = [indices[: max(2, round(level * len(indices)))] for indices in by_class]
        return rows[np.sort(np.concatenate(selected))]

    return replace(split, fit=subsample(split.fit), stop=subsample(split.stop))
