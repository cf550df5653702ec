"""Choose a net's backend, by checking that a stack computes the same outputs and gradients as the net itself.

The choice depends only on the net and its settings, never on which other nets train at the same time.
"""

import copy
import hashlib
import io
import warnings
from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn, optim

from pairfold.edits import find_edited_lightning_files
from pairfold.errors import InputError
from pairfold.spec.calls import Call, resolve_target
from pairfold.training.environment.seeding import get_random_state, use_seed
from pairfold.training.losses import PerRowLoss
from pairfold.training.muon import Muon
from pairfold.training.stacked.stack import SIMD_WIDTH, Stack, pad_size
from pairfold.training.state import TrainingState, is_lightning_module

# One tensor can hold the parameters of all members: these update each element independently, or have a stacked form.
STACKABLE_OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adamax, optim.RAdam, Muon)
LAYERS_WITHOUT_SPEEDUP = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase, nn.MultiheadAttention)
# Above this many multiplications per step, arithmetic outweighs the per-step overhead that members share.
MAX_SHARED_STEP_COST = 16e6


class Backend(Enum):
    """How a net is trained."""

    STACKED = auto()
    STACK_OF_ONE = auto()  # stacked but never with other nets, which is still faster than Lightning
    LIGHTNING = auto()


class BackendSelector:
    """Selects backends, and caches the equivalence check for each architecture."""

    def __init__(self) -> None:
        self.cache: dict[Hashable, Backend | str] = {}  # a str is the reason why the net cannot be stacked
        self.edit_description = describe_edits()

    def select_backend(self, state: TrainingState) -> Backend:
        """Return the backend for `state`. Raise `InputError` if `stack=true` and its net cannot be stacked."""
        if state.spec.stack is False:
            return Backend.LIGHTNING
        outcome: Backend | str | None = self.edit_description or _find_unsupported_feature(state)
        if outcome is None:
            key = state.spec.setup_key, get_shape_signature(state), state.batch_size
            outcome = self.cache[key] = self.cache.get(key) or _check_equivalence(state)
        if isinstance(outcome, Backend):
            return outcome
        if state.spec.stack is True:
            raise InputError(f"stack=true is not supported, since {outcome}. Set stack=auto.")
        return Backend.LIGHTNING


def describe_edits() -> str | None:
    """Return a phrase that names the edited files which only the Lightning backend runs, or None if there are none."""
    if not (edited_files := find_edited_lightning_files()):
        return None
    return f"{' and '.join(edited_files)} {'was' if len(edited_files) == 1 else 'were'} edited"


def get_shape_signature(state: TrainingState) -> Hashable:
    """Return the module types, tensor shapes, padded batch size and batch count of `state`."""
    tensors = [*state.net.parameters(), *state.net.buffers(), *(x[0] for x in state.train.inputs)]
    shapes = tuple((tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in tensors)
    return tuple(map(type, state.net.modules())), shapes, pad_size(state.batch_size), state.n_batches


def estimate_step_cost(state: TrainingState) -> int:
    """Estimate the multiplications in one forward pass of `state.net`. An ensemble repeats them for each head."""
    dense_modules = (module for module in state.net.modules() if not isinstance(module, nn.Embedding))
    n_weights = sum(parameter.numel() for module in dense_modules for parameter in module.parameters(recurse=False))
    return n_weights * state.batch_size * getattr(state.net, "n_heads", 1)


def hash_plain_attributes(net: nn.Module) -> str:
    """Hash the attributes of `net` other than parameters and buffers. A stack uses those of its first member only."""
    registered = ("_parameters", "_buffers", "_modules", "training")
    attributes = [
        {key: value for key, value in vars(module).items() if key not in registered}
        for module in net.modules()
        if type(module) is not nn.Dropout
    ]
    buffer = io.BytesIO()
    _TensorValuePickler(buffer).dump(attributes)
    return hashlib.sha256(buffer.getvalue()).hexdigest()


class _TensorValuePickler(cloudpickle.Pickler):
    """Pickles tensors as lists, so that tensors with equal values give equal bytes."""

    def reducer_override(self, value: Any) -> Any:
        return (list, (value.flatten().tolist(),)) if isinstance(value, Tensor) else super().reducer_override(value)


def _find_unsupported_feature(state: TrainingState) -> str | None:
    """Return the first reason why `state` cannot be stacked that is known without running its net, or None."""
    spec, net = state.spec, state.net
    if is_lightning_module(net):
        return "it is a LightningModule"
    if spec.callbacks:
        return f"it has the callback '{next(iter(spec.callbacks))}'"
    if spec.val_metrics:
        return f"it logs val_metrics.{next(iter(spec.val_metrics))}"
    if spec.trainer.flags:
        return f"it sets trainer.{next(iter(spec.trainer.flags))}"
    if spec.augment or state.resample_inputs:
        return "its inputs are augmented or resampled in every epoch"
    if not all(isinstance(x, Tensor) for x in state.train.inputs):
        return "its rows differ in length"
    if spec.optimizer and resolve_target(spec.optimizer.target) not in STACKABLE_OPTIMIZERS:
        return f"{spec.optimizer.name} is not known to be an elementwise optimizer"
    if spec.scheduler and not _is_fixed_schedule(spec.scheduler):
        return f"{spec.scheduler.name} may give each fold a different learning rate"
    if list(PerRowLoss(spec.loss).parameters()):
        return "its loss has trainable parameters"
    for module in net.modules():
        if isinstance(module, LAYERS_WITHOUT_SPEEDUP):
            return f"a {type(module).__name__} is no faster in a stack"
    if _has_hooks(net):  # a hook may do nothing during the equivalence check, and act later
        return "it has hooks"
    if any("forward" in vars(module) for module in net.modules()):
        return "one of its layers has had its `forward` replaced"
    return None


def _is_fixed_schedule(scheduler: Call) -> bool:
    """Return whether the learning rate of `scheduler` is known to depend only on the step or epoch count."""
    target = resolve_target(scheduler.target)
    is_known = target.__module__ in ("torch.optim.lr_scheduler", "pairfold.training.optimizers")
    return is_known and target is not optim.lr_scheduler.ReduceLROnPlateau and "frequency" not in scheduler.arguments


def _has_hooks(net: nn.Module) -> bool:
    """Return whether any module or parameter of `net` has a hook. torch has no public API that lists them."""
    if any(hooks for module in net.modules() for key, hooks in vars(module).items() if key.endswith("_hooks")):
        return True
    return any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in net.parameters())


def _check_equivalence(state: TrainingState) -> Backend | str:
    """Run copies of `state.net` in a stack, and return its backend or the reason why it cannot be stacked."""
    with use_seed(0), warnings.catch_warnings(action="ignore"):
        try:
            if mismatch := _find_mismatch(state):
                return mismatch
            can_share = estimate_step_cost(state) <= MAX_SHARED_STEP_COST and _is_position_independent(state)
            return Backend.STACKED if can_share else Backend.STACK_OF_ONE
        except Exception as error:  # whatever the cause, the Lightning backend will either work or report it
            return f"it fails in a stack ({type(error).__name__}: {str(error)[:200]})"


def _find_mismatch(state: TrainingState) -> str | None:
    """Compare two perturbed copies of `state.net`, stacked and on padded batches, with the same copies run alone.

    Return a description of the first difference in outputs, gradients or side effects, or None.
    """
    rows = torch.randint(len(state.train), (2, SIMD_WIDTH))
    n_unpadded = SIMD_WIDTH - 5
    mean_weights = (torch.arange(SIMD_WIDTH) < n_unpadded).repeat(2) / n_unpadded
    nets = [_copy_with_perturbation(state.net, amplitude) for amplitude in (0.01, -0.01)]
    criterion = PerRowLoss(state.spec.loss)
    float32_spec = state.spec.replace(bfloat16=False)
    stack = Stack([replace(state, net=copy.deepcopy(net), spec=float32_spec) for net in nets])
    attributes_before = hash_plain_attributes(nets[0])
    for training in (True, False):
        random_state_before = _get_comparable_random_state()
        stacked_outputs = stack.train(training)(_select_inputs(state, rows.flatten()), mean_weights)
        if training:
            criterion(stacked_outputs, state.train.targets[rows.flatten()]).dot(mean_weights).backward()
        if _get_comparable_random_state() != random_state_before:
            return "it draws random numbers outside nn.Dropout"
        for position, net in enumerate(nets):
            member_rows = rows[position, :n_unpadded]
            expected = net.train(training)(*_select_inputs(state, member_rows))
            if not _is_close(stacked_outputs.unflatten(0, (2, -1))[position, :n_unpadded], expected, 1e-4):
                return "its outputs differ in a stack"
            if training:
                criterion(expected, state.train.targets[member_rows]).mean().backward()
                if not _has_gradients(net, stack.get_member_gradients(position)):
                    return "its gradients differ in a stack"
    return None if hash_plain_attributes(nets[0]) == attributes_before else "its forward modifies its attributes"


def _has_gradients(net: nn.Module, gradients: dict[str, Tensor]) -> bool:
    """Return whether every trainable parameter of `net` has a gradient that is close to its entry in `gradients`.

    An unused parameter fails: torch skips its weight decay because its gradient is None, and a stack would not.
    """
    return all(
        parameter.grad is not None and _is_close(gradients[name], parameter.grad)
        for name, parameter in net.named_parameters()
        if parameter.requires_grad
    )


def _is_close(actual: Tensor, expected: Tensor, min_atol: float = 1e-6) -> bool:
    """Return whether `actual` equals `expected` up to rounding, with an absolute tolerance of at least `min_atol`."""
    return torch.allclose(actual, expected, rtol=1e-3, atol=max(min_atol, 1e-4 * float(expected.abs().max())))


def _get_comparable_random_state() -> list[Any]:
    """Return the state of the global random generators in a form that supports `==`."""
    return [state.tolist() if isinstance(state, Tensor) else state for state in get_random_state().values()]


def _is_position_independent(state: TrainingState) -> bool:
    """Return whether equal copies of `state.net` get bit-identical results at every position of a stack.

    For some shapes, the rounding of BLAS depends on memory alignment.
    """
    batch_size = pad_size(state.batch_size)
    stack = Stack([replace(state, net=_copy_with_perturbation(state.net, 0.01))] * 4)
    for _ in range(3):
        rows = torch.randint(len(state.train), (batch_size,)).repeat(4)
        outputs = stack(_select_inputs(state, rows), torch.full((4 * batch_size,), 1 / batch_size)).view(4, -1)
        stack.zero_grad()
        (outputs * torch.randn(outputs.shape[1])).sum().backward()
        if (outputs != outputs[0]).any() or any((grads != grads[0]).any() for grads in stack.grads):
            return False
    return True


def _copy_with_perturbation(net: nn.Module, amplitude: float) -> nn.Module:
    """Copy `net`, add deterministic noise of `amplitude` to its parameters, and disable its dropout."""
    net = copy.deepcopy(net)
    for module in net.modules():
        if type(module) is nn.Dropout:
            module.p = 1e-9  # drops nothing, but unlike 0 it still raises under `vmap`
    for parameter in net.parameters():
        parameter.data += amplitude * torch.arange(parameter.numel()).sin().view(parameter.shape)
    return net


def _select_inputs(state: TrainingState, rows: Tensor) -> tuple[Tensor, ...]:
    """Return the training inputs of `state` at the indices `rows`."""
    return tuple(x[rows] for x in state.train.inputs)
