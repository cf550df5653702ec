"""Seed, save and restore the global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def use_seed(seed: int, device_index: int | None = None) -> Iterator[None]:
    """Seed the global generators and that of GPU `device_index` with `seed`, and restore their states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if device_index is None else [device_index]):
            torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every GPU
            if device_index is not None:
                torch.cuda.default_generators[device_index].manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def get_random_state() -> dict[str, Any]:
    """Return the states of the global generators, in types that `torch.load(weights_only=True)` accepts."""
    name, keys, *rest = np.random.get_state()  # noqa: NPY002
    cuda_state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    numpy_state = (name, np.asarray(keys).tolist(), *rest)
    return {"torch": torch.get_rng_state(), "cuda": cuda_state, "python": random.getstate(), "numpy": numpy_state}


def restore_random_state(state: dict[str, Any]) -> None:
    """Restore the global generators from `state`, a result of `get_random_state`."""
    torch.set_rng_state(state["torch"].cpu())
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"].cpu())
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
