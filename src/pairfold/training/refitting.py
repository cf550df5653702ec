"""Refitting a net in time order, where its validation rows are the latest and so the most informative ones.

Like a booster, the net first selects its training length on those rows, and is then trained anew with them included.
"""

from dataclasses import replace
from typing import cast

from pairfold.spec.model import NetSpec
from pairfold.training.base import FitRequest, FitResult


def needs_refit(request: FitRequest) -> bool:
    """Return whether no net of `request` would otherwise train on its latest rows. A tuning trial is scored on them."""
    spec = cast(NetSpec, request.spec)
    return request.train.times is not None and spec.holdout and not spec.leaky and not request.is_trial


def make_selection_request(request: FitRequest) -> FitRequest:
    """Return `request` for a single net, which selects the number of epochs for the whole bag."""
    return replace(request, spec=request.spec.replace(bag=1))


def make_refit_request(request: FitRequest, selection: FitResult) -> FitRequest:
    """Return `request` for training on the validation rows too, for as many epochs as were best in `selection`."""
    spec, context = cast(NetSpec, request.spec), request.context
    n_epochs = max(selection.details["best_epochs"], spec.trainer.min_epochs, 1)
    spec = spec.replace(holdout=False, trainer=spec.trainer.replace(max_epochs=n_epochs))
    directory = context.output_directory
    context = replace(
        context,
        scratch_stem=context.get_scratch_path(".refit"),
        output_directory=directory and directory.with_name(f"{directory.name}_refit"),
        log=None,  # the curves are those of the selection, whose validation rows were held out
    )
    return replace(request, spec=spec, context=context)
