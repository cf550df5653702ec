"""Select the GPUs that a model may use."""

from typing import TYPE_CHECKING

from pairfold.errors import InputError
from pairfold.spec.model import ModelSpec, NetSpec

if TYPE_CHECKING:
    import torch


def get_device_indices(spec: ModelSpec, *, allow_missing: bool = False) -> list[int]:
    """Return the indices of the GPUs that `spec.trainer` selects, or an empty list for the CPU.

    A missing GPU raises `InputError`. With `allow_missing`, as for predicting on another machine, the CPU is used.
    """
    if not isinstance(spec, NetSpec) or spec.trainer.accelerator == "cpu":
        return []
    import torch  # lazily, since a run of baselines does not need it

    n_gpus, devices = torch.accelerator.device_count(), spec.trainer.devices
    requested = list(devices if isinstance(devices, tuple) else range(n_gpus if devices == "auto" else devices))
    if max(requested, default=0) < n_gpus:
        return requested
    if allow_missing or (spec.trainer.accelerator == "auto" and not n_gpus):
        return []
    raise InputError(f"it asks for a GPU, with trainer.devices={devices}, and this machine has {n_gpus}.")


def get_device(device_index: int | None) -> "torch.device":
    """Return the GPU with `device_index`, or the CPU for None."""
    import torch

    return torch.device("cpu") if device_index is None else torch.device(device_index)
