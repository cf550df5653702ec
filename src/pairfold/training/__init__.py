"""Fit one model on one fold. A `Learner` does that for either nets or scikit-learn estimators.

For nets, start with the LightningModule in `module.py` and the LightningDataModule in `datamodule.py`. Early stopping
is in `early_stopping.py`, and `stacked/` is a faster backend for small dense nets.
"""

from pairfold.lazy import reduce_gc_frequency
from pairfold.spec.model import ModelSpec, NetSpec
from pairfold.training.base import Learner, Problem


@reduce_gc_frequency()
def create_learner(spec: ModelSpec, problem: Problem) -> Learner:
    """Create the learner for `problem` that fits models like `spec`: a net or a scikit-learn estimator."""
    # Imported lazily, so that predicting with a baseline does not import torch.
    if isinstance(spec, NetSpec):
        from pairfold.training.net_learner import NetLearner

        return NetLearner(problem)
    from pairfold.training.estimator import EstimatorLearner

    return EstimatorLearner(problem)
