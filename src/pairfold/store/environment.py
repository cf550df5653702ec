"""The software and hardware that a run used, to explain a reproduction that differs."""

import platform
from functools import cache
from importlib import metadata

import numpy as np

from pairfold.spec.model import NetSpec
from pairfold.spec.run import RunSpec
from pairfold.store.git_state import describe_commits

PACKAGES = (
    "pairfold",
    "torch",
    "lightning",
    "scikit-learn",
    "lightgbm",
    "numpy",
    "scipy",
    "pandas",
)


@cache
def get_package_versions() -> dict[str, str]:
    """Return the installed version of each of `PACKAGES`."""
    return {name: metadata.version(name) for name in PACKAGES}


def describe_environment(spec: RunSpec) -> dict[str, str | None]:
    """Return the Python and package versions, the devices that `spec` uses, the CPU and the git commit."""
    devices = {model.trainer.accelerator if isinstance(model, NetSpec) else "cpu" for model in spec.models.values()}
    return {
        "python": platform.python_version(),
        **get_package_versions(),
        "device": ", ".join(sorted(devices)),
        "cpu": " ".join([platform.machine(), *np.show_config("dicts")["SIMD Extensions"].get("found", [])[-1:]]),
        **describe_commits(),
    }
