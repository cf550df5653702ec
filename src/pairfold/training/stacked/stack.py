"""`Stack`, the module that holds the parameters of all members and runs their forward passes as one."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from pairfold.training.early_stopping import StateDict
from pairfold.training.optimizers import group_parameters
from pairfold.training.stacked.layers import (
    StackedBatchNorm,
    StackedDropout,
    StackedLayer,
    StackedLinear,
    stack_layers,
)
from pairfold.training.state import DROPOUT_STREAM, TrainingState

# A SIMD kernel and its scalar remainder loop round differently. Padding each member's part of every tensor to a
# multiple of this size leaves no remainder, so a member's results do not depend on its position in the stack.
SIMD_WIDTH = 32


def pad_size(size: int) -> int:
    """Round `size` up to a multiple of `SIMD_WIDTH`."""
    return -(-size // SIMD_WIDTH) * SIMD_WIDTH


def _uses_bfloat16(state: TrainingState) -> bool:
    """Return whether `state` trains in bfloat16. CPU capabilities decide, never a timing, so that runs reproduce."""
    is_supported = state.context.device_index is None and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return state.spec.bfloat16 == "auto" and is_supported


def get_parameter_layout(state: TrainingState) -> tuple[tuple[str, ...], ...]:
    """Return the names of the trainable parameters of `state.net`, for each parameter group of its optimizer."""
    assert state.spec.optimizer, "only a LightningModule may have no optimizer"
    return tuple(group.names for group in group_parameters(state.spec.optimizer, state.net))


def view_parameters(flat: Tensor, shapes: Iterable[Sequence[int]]) -> list[Tensor]:
    """Split `flat`, one tensor of `Stack.weights` or its like, into a view (members, *shape) for each of `shapes`."""
    views, start = [], 0
    for shape in shapes:
        views.append(flat[:, start : start + math.prod(shape)].view(-1, *shape))
        start += pad_size(math.prod(shape))
    return views


class Stack(nn.Module):
    """The nets of `states` as one module.

    `weights` has one tensor per parameter group, in which each member's parameters are flattened into one row, and
    `grads` has their gradients. So an optimizer updates one tensor per group. The stacked layers hold views of both.
    """

    def __init__(self, states: list[TrainingState]) -> None:
        super().__init__()
        nets = [state.net for state in states]
        dropout_indices = count()

        def create_generators() -> list[np.random.Generator]:
            dropout_index = next(dropout_indices)
            return [state.create_generator(DROPOUT_STREAM, dropout_index) for state in states]

        self.net = stack_layers(nets, create_generators)
        self.layers = [layer for layer in self.net.modules() if isinstance(layer, StackedLayer)]
        self.batch_norms = [layer for layer in self.layers if isinstance(layer, StackedBatchNorm)]
        self.dropouts = [layer for layer in self.layers if isinstance(layer, StackedDropout)]
        if _uses_bfloat16(states[0]):
            for layer in self.layers:
                if isinstance(layer, StackedLinear):
                    layer.use_bfloat16(pad_size(states[0].batch_size))

        tensors_by_net = [dict((*net.named_parameters(), *net.named_buffers())) for net in nets]
        first_tensors = tensors_by_net[0]
        self.names_by_id = {id(tensor): name for name, tensor in first_tensors.items()}
        self.transposed_names = {
            self.names_by_id[id(module.weight)] for module in nets[0].modules() if type(module) is nn.Linear
        }
        # An `nn.Linear` weight is stored as (d_in, d_out), the layout in which `bmm` returns gradients.
        self.shapes_by_group = [
            {name: first_tensors[name].shape[:: -1 if name in self.transposed_names else 1] for name in names}
            for names in get_parameter_layout(states[0])
        ]
        stacked = {name: torch.stack([tensors[name].detach() for tensors in tensors_by_net]) for name in first_tensors}
        self.frozen_tensors = {
            name: tensor for name, tensor in stacked.items() if not first_tensors[name].requires_grad
        }
        self.weights = [
            torch.zeros(len(nets), sum(pad_size(shape.numel()) for shape in shapes.values()))
            for shapes in self.shapes_by_group
        ]
        for name, view in self._split_by_parameter(self.weights).items():
            view.copy_(stacked[name])
        self.select_members(list(range(len(nets))), torch.device("cpu"))

    def forward(self, inputs: tuple[Tensor, ...], mean_weights: Tensor | None = None) -> Tensor:
        """Run every member on its rows of `inputs`. In training, batch normalisation needs `mean_weights`."""
        for batch_norm in self.batch_norms:
            batch_norm.mean_weights = mean_weights  # type: ignore[assignment]
        return self.net(*inputs)

    def get_parameters(self, positions: slice) -> list[Tensor]:
        """Return the rows at `positions` of each tensor of `weights`, with `.grad` attached."""
        parameters = [weights[positions] for weights in self.weights]
        for rows, grads in zip(parameters, self.grads, strict=True):
            rows.grad = grads[positions]
        return parameters

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Zero `grads` in place whatever `set_to_none` is, since the layers hold views of it."""
        for grads in self.grads:
            grads.zero_()

    def clip_grad_norm(self, max_norm: float) -> None:
        """Clip each member's gradient norm to `max_norm`, as `nn.utils.clip_grad_norm_` does for one net."""
        factors = (max_norm / (torch.cat(self.grads, 1).norm(dim=1, keepdim=True) + 1e-6)).clamp_(max=1)
        for grads in self.grads:
            grads *= factors

    def get_member_state(self, position: int) -> StateDict:
        """Return a copy of the parameters and buffers of the member at `position`, by name."""
        return {name: tensor[position].clone() for name, tensor in self.tensors.items()}

    def get_member_gradients(self, position: int) -> StateDict:
        """Return the gradients of the member at `position`, by parameter name."""
        return {name: view[position] for name, view in self._split_by_parameter(self.grads).items()}

    def load_member_states(self, state_dicts: list[StateDict]) -> None:
        """Copy `state_dicts`, one per member, into the stack's parameters and buffers."""
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.stack([state_dict[name] for state_dict in state_dicts]))

    def select_members(self, positions: list[int], device: torch.device) -> None:
        """Keep only the members at `positions`, in that order, and move their tensors to `device`."""
        self.weights = [weights[positions].to(device) for weights in self.weights]
        self.frozen_tensors = {name: tensor[positions].to(device) for name, tensor in self.frozen_tensors.items()}
        for layer in self.layers:
            layer.select_members(positions)
        self._bind_layers()

    def _split_by_parameter(self, flat_by_group: list[Tensor]) -> StateDict:
        """Split `flat_by_group`, which is `weights` or `grads`, into a view (members, ...) per parameter name."""
        return {
            name: view.mT if name in self.transposed_names else view
            for flat, shapes in zip(flat_by_group, self.shapes_by_group, strict=True)
            for name, view in zip(shapes, view_parameters(flat, shapes.values()), strict=True)
        }

    def _bind_layers(self) -> None:
        """Give each layer its views of `weights`, as autograd leaves whose gradients accumulate in `grads`."""
        self.grads = [torch.zeros_like(weights) for weights in self.weights]
        self.tensors = self._split_by_parameter(self.weights) | self.frozen_tensors
        grads = self._split_by_parameter(self.grads)

        def get_stacked(tensor: Tensor, make_view: Callable[[Tensor], Tensor] = torch.detach) -> Tensor:
            name = self.names_by_id[id(tensor)]
            leaf = make_view(self.tensors[name]).detach()
            if name in grads:
                leaf.requires_grad_().grad = make_view(grads[name])
            return leaf

        for layer in self.layers:
            layer.bind_tensors(get_stacked)
