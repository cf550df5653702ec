"""`torch.optim` for a stack: one optimizer and scheduler per group of adjacent members with equal settings."""

import inspect
import warnings
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pairfold.spec.calls import Call, resolve_target
from pairfold.training.muon import Muon
from pairfold.training.optimizers import GROUPS_KEY, build_scheduler, group_parameters, has_step_interval
from pairfold.training.stacked.stack import Stack, view_parameters
from pairfold.training.state import TrainingState


class _FastAdam(Adam):
    """Adam that calls the fused kernel directly.

    torch's Python wrappers take four times as long as the kernel, and a second to import `torch._dynamo`.
    """

    add_param_group = inspect.unwrap(Optimizer.add_param_group)

    def fused_step(self) -> None:
        """Update the single tensor of each parameter group."""
        for settings in self.param_groups:
            self._update_group(settings)

    def _update_group(self, settings: dict[str, Any]) -> None:
        """Call the fused kernel on the parameter group `settings`."""
        [weights] = settings["params"]
        state = self.state[weights]
        if not state:
            state["step"] = weights.new_zeros(())
            state["exp_avg"] = torch.zeros_like(weights)
            state["exp_avg_sq"] = torch.zeros_like(weights)
        self._opt_called = True  # otherwise the scheduler warns that it was stepped before the optimizer
        kernel: Any = torch._fused_adamw_ if settings["decoupled_weight_decay"] else torch._fused_adam_
        kernel(
            *([tensor] for tensor in (weights, weights.grad, state["exp_avg"], state["exp_avg_sq"])),
            [],
            [state["step"].add_(1)],
            beta1=settings["betas"][0],
            beta2=settings["betas"][1],
            **{key: settings[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
        )


class _FastAdamW(_FastAdam, AdamW):
    """AdamW that calls the fused kernel directly."""


class _StackedMuon(Muon):
    """Muon on the flat tensors of a stack, which orthogonalizes one matrix of all members in each batched product."""

    def view_matrices(self, tensor: Tensor, group: dict[str, Any]) -> list[Tensor]:
        return [view.view(*view.shape[:2], -1) for view in view_parameters(tensor, group["shapes"])]


def build_fast_optimizer(call: Call, groups: list[dict[str, Any]]) -> Optimizer:
    """Build the optimizer of `call` for the parameter `groups`, as its subclass for a stack if it has one."""
    call = call.drop_arguments(GROUPS_KEY)
    call.get_parameters()  # validates the keys, so that an error names the configured class and not the subclass
    target = resolve_target(call.target)
    settings = [{**call.arguments, **group} for group in groups]
    if any(not group.get("fused", True) or group.get("amsgrad") or group.get("foreach") for group in settings):
        return call.build(groups)
    subclass = {Adam: _FastAdam, AdamW: _FastAdamW, Muon: _StackedMuon}.get(target, target)
    return Call(subclass, call.arguments).build(groups, **({"fused": True} if target in (SGD, Adam, AdamW) else {}))


@dataclass
class _OptimizerGroup:
    """The optimizer and scheduler of the members at `positions`."""

    optimizer: Optimizer
    scheduler: LRScheduler | None
    positions: range

    def step(self) -> None:
        """Take one optimizer step."""
        getattr(self.optimizer, "fused_step", self.optimizer.step)()


class StackedOptimizer:
    """The optimizers and schedulers of `stack`, whose members have the settings in `states`."""

    def __init__(self, stack: Stack, states: list[TrainingState]) -> None:
        self.stack = stack
        scheduler_call = states[0].spec.scheduler
        self.schedules_per_step = has_step_interval(scheduler_call)
        self.groups: list[_OptimizerGroup] = []
        start = 0
        for call, equal_calls in groupby(state.spec.optimizer for state in states):
            assert call, "only a LightningModule may have no optimizer"
            stop = start + len(list(equal_calls))
            groups = zip(
                stack.get_parameters(slice(start, stop)),
                stack.shapes_by_group,
                group_parameters(call, states[start].net),
                strict=True,
            )
            optimizer = build_fast_optimizer(
                call,
                [{"params": [rows], "shapes": [*shapes.values()], **group.settings} for rows, shapes, group in groups],
            )
            scheduler = build_scheduler(scheduler_call, states[0].duration, optimizer) if scheduler_call else None
            self.groups.append(_OptimizerGroup(optimizer, scheduler, range(start, stop)))
            start = stop

    def step(self) -> None:
        """Step every optimizer, and every scheduler with `interval=step`."""
        for group in self.groups:
            group.step()
            if group.scheduler and self.schedules_per_step:
                group.scheduler.step()

    def end_epoch(self) -> None:
        """Step every scheduler with `interval=epoch`."""
        for group in self.groups:
            if group.scheduler and not self.schedules_per_step:
                group.scheduler.step()

    def select_members(self, positions: list[int]) -> None:
        """Keep only the optimizer state of the members at `positions`. Call it after `Stack.select_members`."""
        start = 0
        for group in self.groups:
            rows = [position - group.positions.start for position in positions if position in group.positions]
            stop = start + len(rows)
            group.positions = range(start, stop)
            parameters = self.stack.get_parameters(slice(start, stop))
            for settings, weights in zip(group.optimizer.param_groups, parameters, strict=True):
                old_state = group.optimizer.state.pop(settings["params"][0], {})
                settings["params"] = [weights]
                group.optimizer.state[weights] = {
                    key: value[rows] if value.ndim else value for key, value in old_state.items()
                }
            start = stop
        self.groups = [group for group in self.groups if group.positions]

    def get_member_state(self, position: int) -> dict[str, Tensor]:
        """Copy the optimizer state of the member at `position`. Keys end in `:N` for parameter group N."""
        group = next(group for group in self.groups if position in group.positions)
        row = position - group.positions.start
        return {
            f"{key}:{index}" if index else key: (value[row] if value.ndim else value).clone()
            for index, settings in enumerate(group.optimizer.param_groups)
            for key, value in group.optimizer.state[settings["params"][0]].items()
        }

    def load_member_states(self, states: list[dict[str, Tensor]], n_epochs: int, n_steps: int) -> None:
        """Restore the optimizer `states`, one per member, and advance the schedulers by `n_epochs` or `n_steps`.

        A stacked scheduler depends only on its step count, so it is replayed rather than saved.
        """
        for group in self.groups:
            group_states = states[group.positions.start : group.positions.stop]
            stacked_state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in group_states[0].items():
                name, _, index = key.partition(":")
                stacked = torch.stack([state[key] for state in group_states]) if value.ndim else value
                stacked_state[int(index or 0)][name] = stacked
            group.optimizer.load_state_dict(group.optimizer.state_dict() | {"state": stacked_state})
            if group.scheduler:
                with warnings.catch_warnings(action="ignore"):  # about scheduler steps without optimizer steps
                    for _ in range(n_steps if self.schedules_per_step else n_epochs):
                        group.scheduler.step()
