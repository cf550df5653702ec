"""Optimizers and learning rate schedulers, for both training backends."""

import fnmatch
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from pairfold.errors import InputError, format_suggestion
from pairfold.spec.calls import Call, Frozen, resolve_target
from pairfold.spec.tree import Config
from pairfold.training.muon import Muon, find_hidden_matrices

GROUPS_KEY = "parameter_groups"
# Keys of a scheduler's config that belong to Lightning's `lr_scheduler` dict, and not to its constructor.
SCHEDULER_CONFIG_KEYS = ("interval", "frequency", "monitor")


@dataclass(frozen=True)
class TrainingDuration:
    """The number of epochs and of optimizer steps, without early stopping."""

    epochs: int
    steps: int


@dataclass(frozen=True)
class ParameterGroup:
    """The `names` of the parameters that share `settings`, which override the optimizer's own."""

    names: tuple[str, ...]
    settings: Frozen[Any]


def group_parameters(call: Call, net: nn.Module) -> list[ParameterGroup]:
    """Partition the trainable parameters of `net` by the settings that the optimizer `call` has for them.

    Each entry of `optimizer.parameter_groups` applies to the names that match its `pattern`, and a later entry wins.
    """
    settings: dict[str, Config] = {name: {} for name, parameter in net.named_parameters() if parameter.requires_grad}
    if "orthogonalize" in call.drop_arguments(GROUPS_KEY).get_parameters() and "orthogonalize" not in call.arguments:
        for name in find_hidden_matrices(net) & settings.keys():
            settings[name]["orthogonalize"] = True
    for pattern, overrides in _parse_parameter_groups(call):
        if not (matches := fnmatch.filter(settings, pattern)):
            raise InputError(
                f"optimizer.{GROUPS_KEY}: the pattern '{pattern}' matches no parameter. "
                + format_suggestion(pattern, settings)
            )
        for name in matches:
            settings[name] |= overrides
    if resolve_target(call.target) is Muon:
        _require_muon_keys_apply(call, settings)
    names_by_settings = defaultdict(list)
    for name, overrides in settings.items():
        names_by_settings[Frozen(overrides)].append(name)
    return [ParameterGroup(tuple(names), overrides) for overrides, names in names_by_settings.items()]


def _require_muon_keys_apply(call: Call, settings: dict[str, Config]) -> None:
    """Reject a key in a group of the Muon `call` that no matched parameter's update reads, given their `settings`."""
    default = call.arguments.get("orthogonalize")
    for pattern, overrides in _parse_parameter_groups(call):
        modes = {bool(settings[name].get("orthogonalize", default)) for name in fnmatch.filter(settings, pattern)}
        for key, mode in {"momentum": True, "ns_steps": True, "betas": False, "eps": False}.items():
            if key in overrides and mode not in modes:
                raise InputError(
                    f"optimizer.{GROUPS_KEY}: '{key}' has no effect on '{pattern}', whose parameters are updated by "
                    f"{'AdamW' if mode else 'Muon'}. Remove it, or add orthogonalize: {str(mode).lower()}."
                )


def _parse_parameter_groups(call: Call) -> Iterator[tuple[str, Config]]:
    """Validate each entry of the `parameter_groups` of `call`, and yield its pattern and its settings."""
    entries = call.arguments.get(GROUPS_KEY) or ()
    for entry in entries if isinstance(entries, tuple) else [None]:
        if not isinstance(entry, Frozen) or not isinstance(entry.get("pattern"), str):
            raise InputError(f"optimizer.{GROUPS_KEY} must be a list such as [{{pattern: '*.bias', weight_decay: 0}}].")
        overrides = {key: value for key, value in entry.items() if key != "pattern"}
        # torch validates a constructor's arguments, but not those of a group.
        call.drop_arguments(GROUPS_KEY).with_arguments(**overrides).build([torch.zeros(1, 1)])
        yield entry["pattern"], overrides


def build_optimizer(
    call: Call, params: Iterable[Any], *, net: nn.Module | None = None, fused: bool | None = True
) -> Optimizer:
    """Instantiate the optimizer `call` for `params`, grouped by their names in `net`.

    `fused` is offered only to Adam and AdamW, since fused SGD fails on sparse gradients and on skipped layers.
    """
    params = list(params)
    is_adam = resolve_target(call.target) in (Adam, AdamW)
    can_fuse = is_adam and all(isinstance(item, Tensor) and item.is_floating_point() for item in params)
    groups = group_parameters(call, net) if net is not None else []
    if net is not None and any(group.settings for group in groups):
        params = _select_groups(groups, params, net)
    offered = {"fused": fused} if can_fuse and not call.arguments.get("foreach") else {}  # torch rejects both at once
    return call.drop_arguments(GROUPS_KEY).build(params, **offered)


def _select_groups(groups: list[ParameterGroup], params: list[Any], net: nn.Module) -> list[Config]:
    """Return `groups` as the `params` of a torch optimizer, followed by a group of the `params` outside `net`."""
    if not all(isinstance(item, Tensor) for item in params):
        raise InputError("this optimizer forms its own parameter groups, so pass it plain parameters.")
    selected_ids = {id(parameter) for parameter in params}
    selected = {name: parameter for name, parameter in net.named_parameters() if id(parameter) in selected_ids}
    torch_groups = [
        {"params": [selected[name] for name in group.names if name in selected], **group.settings} for group in groups
    ]
    named_ids = {id(parameter) for parameter in selected.values()}
    torch_groups.append({"params": [parameter for parameter in params if id(parameter) not in named_ids]})
    return [group for group in torch_groups if group["params"]]


@dataclass(eq=False)
class OptimizerFactory:
    """The `optimizer` that a custom LightningModule gets: call it as `optimizer(params=...)`."""

    call: Call
    net: nn.Module | None = field(default=None, repr=False)  # set once it is built; it names the parameters

    def __call__(self, params: Iterable[Any], **arguments: Any) -> Optimizer:
        return build_optimizer(self.call.with_arguments(**arguments), params, net=self.net, fused=None)

    def __reduce__(self) -> tuple[Any, ...]:
        return OptimizerFactory, (self.call,)  # `save_hyperparameters` must not copy the net into checkpoints


def build_scheduler(call: Call, duration: TrainingDuration, optimizer: Optimizer) -> LRScheduler:
    """Instantiate the scheduler `call` for `optimizer`, filling in arguments such as `T_max` from `duration`."""
    n_steps = (duration.steps if has_step_interval(call) else duration.epochs) // call.arguments.get("frequency", 1)
    if n_steps * call.arguments.get("pct_start", 0) == 1:
        n_steps += 1  # OneCycleLR divides by zero when it warms up for exactly one step
    defaults: dict[str, Any] = {
        "T_max": n_steps,
        "total_steps": n_steps,
        "max_lr": [group.get("max_lr", group.get("initial_lr", group["lr"])) for group in optimizer.param_groups],
        "planned": duration,
    }
    constructor = call.drop_arguments(*SCHEDULER_CONFIG_KEYS, "schedulers")
    if children := call.arguments.get("schedulers"):  # of SequentialLR or ChainedScheduler; they need `optimizer` too
        schedulers = [Call(child.target, child.arguments).build(optimizer, **defaults) for child in children]
        if "milestones" not in call.get_parameters():  # ChainedScheduler takes `schedulers` first
            return constructor.build(schedulers)
        defaults["schedulers"] = schedulers
    return constructor.build(optimizer, **defaults)


def has_step_interval(scheduler: Call | None) -> bool:
    """Return whether `scheduler` steps after every optimizer step, rather than after every epoch."""
    return scheduler is not None and scheduler.arguments.get("interval") == "step"


def warm_up(optimizer: Optimizer, *, total_steps: int, share: float, then: str) -> LRScheduler:
    """Build `scheduler=warmup`: linear warmup over the fraction `share` of `total_steps`, `then` constant or cosine."""
    if not 0 < share <= 1 or then not in ("constant", "cosine"):
        raise InputError("scheduler.share must be above 0 and at most 1, and scheduler.then constant or cosine.")
    warmup_steps = max(1, round(share * total_steps))
    return LambdaLR(optimizer, partial(_compute_warmup_factor, warmup_steps, total_steps, then == "cosine"))


def cycles(optimizer: Optimizer, *, planned: TrainingDuration, shortest: int, growth: float) -> LRScheduler:
    """Build `scheduler=cycles`: cosine annealing with warm restarts over `planned`, with a warmup in each cycle.

    The first cycle has at least `shortest` steps, and each one multiplies the total by `growth`. A cycle ends at a
    low learning rate, where early stopping can evaluate a converged net.
    """
    end_steps = [epoch * planned.steps // planned.epochs for epoch in _compute_cycle_ends(planned, shortest, growth)]
    return LambdaLR(optimizer, partial(_compute_cycle_factor, [0, *end_steps]))


def get_cycle_ends(scheduler: Call | None, duration: TrainingDuration) -> list[int]:
    """Return the epochs within `duration` at which a cycle of `scheduler` ends. Only `cycles` has any."""
    if not scheduler or not has_cycles(scheduler):
        return []
    if not has_step_interval(scheduler) or "frequency" in scheduler.arguments:
        raise InputError("scheduler=cycles updates at every step: it needs interval=step, and no frequency.")
    return _compute_cycle_ends(duration, scheduler.arguments["shortest"], scheduler.arguments["growth"])


def has_cycles(scheduler: Call | None) -> bool:
    """Return whether `scheduler` is `cycles`."""
    return scheduler is not None and resolve_target(scheduler.target) is cycles


def _compute_cycle_ends(duration: TrainingDuration, shortest: int, growth: float) -> list[int]:
    """Return each cycle's last epoch: `duration.epochs`, divided by `growth` while `shortest` steps remain."""
    if shortest < 1 or growth < 1.5:
        raise InputError("scheduler.shortest must be at least 1, and scheduler.growth at least 1.5.")
    ends = [duration.epochs]
    while (earlier := int(ends[0] / growth)) * duration.steps >= shortest * duration.epochs:
        ends.insert(0, earlier)
    return ends


def _compute_cycle_factor(boundaries: list[int], step: int) -> float:
    """Return the learning rate factor at `step`, for cycles between consecutive `boundaries` with 10 % warmup."""
    cycle = min(bisect(boundaries, step), len(boundaries) - 1)
    n_steps = boundaries[cycle] - boundaries[cycle - 1]
    return _compute_warmup_factor(max(1, n_steps // 10), n_steps, True, step - boundaries[cycle - 1])


def _compute_warmup_factor(warmup_steps: int, total_steps: int, decays: bool, step: int) -> float:
    """Return the learning rate factor at `step`: linear until `warmup_steps`, then a cosine if `decays`, or else 1."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    if not decays:
        return 1.0
    return (1 + math.cos(math.pi * (step - warmup_steps) / max(1, total_steps - warmup_steps))) / 2
