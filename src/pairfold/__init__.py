"""Does a neural net earn its place on my data?

`compare` trains nets and baselines on shared folds and returns a `Result`. `load` opens a stored run.
"""

from typing import TYPE_CHECKING

from pairfold.lazy import create_lazy_exports

EXPORTS = {
    "compare": ".api",
    "load": ".api",
    "Result": ".result",
    "Results": ".result_collection",
    "Estimator": ".inference.sklearn_estimator",
    "Classifier": ".inference.sklearn_estimator",
    "Regressor": ".inference.sklearn_estimator",
    "InputError": ".errors",
    "ModelError": ".errors",
}
__all__ = ["Classifier", "Estimator", "InputError", "ModelError", "Regressor", "Result", "Results", "compare", "load"]

if TYPE_CHECKING:
    from pairfold.api import compare, load
    from pairfold.errors import InputError, ModelError
    from pairfold.inference.sklearn_estimator import Classifier, Estimator, Regressor
    from pairfold.result import Result
    from pairfold.result_collection import Results
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)
