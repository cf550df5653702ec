"""Probes: functions that perturb a fold's `Split` to measure a model's sensitivity. See `conf/probe`."""

from typing import TYPE_CHECKING

from pairfold.lazy import create_lazy_exports

EXPORTS = {
    "monotone": ".tables",
    "noise": ".tables",
    "smooth": ".tables",
    "size": ".subsampling",
    "shift": ".images",
}
__all__ = ["monotone", "noise", "shift", "size", "smooth"]

if TYPE_CHECKING:
    from pairfold.probes.images import shift
    from pairfold.probes.subsampling import size
    from pairfold.probes.tables import monotone, noise, smooth
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)
