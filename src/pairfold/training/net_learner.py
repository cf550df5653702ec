"""The learner for nets: encode each request's rows, train its nets with either backend, and wrap the result."""

import copy
import json
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import nn

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder
from pairfold.data.task import Task
from pairfold.errors import InputError
from pairfold.spec.model import ModelSpec, NetSpec
from pairfold.training.bagging import (
    combine_nets,
    get_net_context,
    get_net_seed,
    get_trainable_rows,
    iter_bag_splits,
    to_integer_seed,
)
from pairfold.training.base import (
    MAX_STACK_BYTES,
    MAX_STACK_SIZE,
    DryRunResult,
    FitRequest,
    FitResult,
    Learner,
    Model,
    StackCost,
    fit_encoder,
    load_encoder,
)
from pairfold.training.early_stopping import EarlyStopper
from pairfold.training.environment.devices import get_device, get_device_indices
from pairfold.training.environment.epoch_progress import ProgressEstimator
from pairfold.training.environment.seeding import use_seed
from pairfold.training.losses import PerRowLoss, compute_predictions
from pairfold.training.optimizers import TrainingDuration, build_scheduler, get_cycle_ends, group_parameters
from pairfold.training.refitting import make_refit_request, make_selection_request, needs_refit
from pairfold.training.single_row_forward import SingleRowForward
from pairfold.training.stacked.equivalence import Backend, BackendSelector, describe_edits, estimate_step_cost
from pairfold.training.stacked.loop import get_stack_group_key, train_stack
from pairfold.training.stacked.optimizers import build_fast_optimizer
from pairfold.training.state import TensorRows, TrainingState, as_inputs, build_net, compute_duration, select_rows
from pairfold.training.target_transform import TargetTransform, load_task


@dataclass
class NetModel(Model):
    """A trained net, or a `Bag` of them, with its encoder."""

    encoder: Encoder
    net: nn.Module
    task: Task
    target_scale: tuple[float, float]
    sizes: dict[str, Any]  # constructor arguments that come from the data, such as `d_in`
    seeds: list[int]  # one per net; rebuilding with it restores random attributes that are not in `state_dict`
    device_index: int | None = None
    is_wrapped: bool = False  # whether each net is held by an edited `NetModule`, whose `forward` predicts

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the net on the CPU, since the pickle may be loaded on a machine without this GPU."""
        return vars(self) | ({} if self.device_index is None else {"net": copy.deepcopy(self.net).cpu()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.device_index is not None and self.device_index >= torch.accelerator.device_count():
            self.device_index = None

    @torch.no_grad()
    def _predict(self, inputs: Any) -> np.ndarray:
        device, inputs = get_device(self.device_index), as_inputs(inputs)
        n_rows = len(inputs[0])
        if n_rows == 1 and (outputs := self._single_row_forward(inputs)) is not None:
            return compute_predictions(outputs, self.task, self.target_scale).numpy()
        self.net.to(device).eval()
        example = select_rows(inputs, slice(1))[0]
        batch_size = 512 if example.ndim == 2 and example.is_floating_point() else 64  # tables have small rows
        with use_seed(self.seeds[0], self.device_index):  # some nets are random in eval mode too
            batches = (select_rows(inputs, slice(start, start + batch_size)) for start in range(0, n_rows, batch_size))
            outputs = torch.cat([self.net(*(x.to(device) for x in batch)).cpu() for batch in batches])
        return compute_predictions(outputs, self.task, self.target_scale).numpy()

    @cached_property
    def _single_row_forward(self) -> SingleRowForward:
        return SingleRowForward(self.net)

    def _save(self, directory: Path) -> None:
        tensors = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in self.net.state_dict().items()
        }
        (directory / "net.safetensors").write_bytes(save(tensors))  # `save_file` would drop the errno of a full disk
        metadata = {
            "target_scale": self.target_scale,
            "sizes": self.sizes,
            "seed": self.seeds[0],
            "other_seeds": self.seeds[1:],
            "is_wrapped": self.is_wrapped,
        }
        (directory / "net.json").write_text(json.dumps(metadata))


@dataclass(eq=False)
class _BagState:
    """The preprocessing that the nets of one request share, and the results of those that have finished."""

    request: FitRequest
    trainable_rows: Rows
    transform: TargetTransform
    encoder: Encoder
    target_scale: tuple[float, float]
    preprocessing_seconds: float
    sizes: dict[str, Any] = field(default_factory=dict)
    nets: dict[int, nn.Module] = field(default_factory=dict)  # by index in the bag
    stoppers: dict[int, EarlyStopper] = field(default_factory=dict)
    error: str | None = None
    is_stacked: bool = True
    is_wrapped: bool = False


class NetLearner(Learner):
    """Fits each request as a bag of one or more nets."""

    def fit(self, requests: Iterable[FitRequest]) -> Iterator[tuple[FitRequest, FitResult]]:
        originals: dict[FitRequest, FitRequest] = {}

        def iter_first_requests() -> Iterator[FitRequest]:
            for request in requests:
                first_request = make_selection_request(request) if needs_refit(request) else request
                originals[first_request] = request
                yield first_request

        for first_request, result in self._fit_bags(iter_first_requests()):
            request = originals.pop(first_request)
            if needs_refit(request) and result.model:
                [(_, refitted)] = self._fit_bags([make_refit_request(request, result)])
                seconds = result.seconds + refitted.seconds
                result = replace(result, model=refitted.model, error=refitted.error, seconds=seconds)
            yield request, result
            del result

    def _fit_bags(self, requests: Iterable[FitRequest]) -> Iterator[tuple[FitRequest, FitResult]]:
        """Train the bag of each of `requests` once, and yield it as soon as its last net ends."""
        # Each `del` frees a net's encoded rows before the next net's rows are encoded.
        pending: dict[TrainingState, tuple[_BagState, int]] = {}

        def iter_states() -> Iterator[TrainingState]:
            for bag in map(self._create_bag, requests):
                for net_index, split in enumerate(iter_bag_splits(bag.request, bag.trainable_rows, self.problem.task)):
                    state = self._create_state(bag, net_index, *split)
                    pending[state] = bag, net_index
                    yield state
                    del state

        for state, is_stacked in _train_nets(iter_states()):
            bag, net_index = pending.pop(state)
            bag.nets[net_index] = state.net
            bag.stoppers[net_index] = state.stopper
            bag.error = bag.error or state.error
            bag.is_stacked = bag.is_stacked and is_stacked
            bag.is_wrapped = state.is_wrapped
            is_complete = len(bag.nets) == state.spec.n_nets
            del state
            if is_complete:
                yield bag.request, _build_result(bag)
            del bag

    def prepare(self, request: FitRequest) -> tuple[TrainingState, dict[str, Any]]:
        """Return the untrained state of the first net of `request`, and the sizes that it was built with."""
        bag = self._create_bag(request)
        train, validation = next(iter_bag_splits(request, bag.trainable_rows, self.problem.task))
        return self._create_state(bag, 0, train, validation), bag.sizes

    def dry_run(self, request: FitRequest) -> DryRunResult:
        state, sizes = self.prepare(request)
        with use_seed(0):
            _check_parameters_not_shared(state, sizes)
            _check_one_batch(state)
            backend = BackendSelector().select_backend(state)
            if backend is Backend.LIGHTNING:
                from pairfold.training.lightning_backend import check_lightning_settings

                unused = check_lightning_settings(state) | {"bfloat16": "the net uses the Lightning backend"}
                return DryRunResult(unused_settings=unused)
        if backend is Backend.STACK_OF_ONE:
            return DryRunResult()
        row_bytes = sum(x[0].nbytes for x in state.train.inputs)
        return DryRunResult(stack_cost=StackCost(estimate_step_cost(state), row_bytes))

    def load(self, spec: ModelSpec, directory: Path, *, trust: bool) -> Model:
        spec = cast(NetSpec, spec)
        metadata = json.loads((directory / "net.json").read_text())
        seeds = [metadata.pop("seed"), *metadata.pop("other_seeds", ())]
        task = load_task(spec, self.problem.task, directory)
        duration = TrainingDuration(spec.n_epochs, spec.n_epochs)
        nets = []
        for seed in seeds:
            with use_seed(seed):
                net = build_net(spec, metadata["sizes"], duration)
                if metadata.get("is_wrapped"):
                    from pairfold.training.module import NetModule  # importing Lightning is slow

                    net = NetModule(net, spec, duration, task, metadata["target_scale"])
            nets.append(net)
        net = combine_nets(nets)
        net.eval().load_state_dict(load_file(directory / "net.safetensors"))
        device_index = next(iter(get_device_indices(spec, allow_missing=True)), None)
        return NetModel(load_encoder(spec, directory), net, task, **metadata, seeds=seeds, device_index=device_index)

    def _create_bag(self, request: FitRequest) -> _BagState:
        """Fit the target transform, the encoder and the target scale on the trainable rows of `request`."""
        start_time = time.perf_counter()
        rows = get_trainable_rows(request)
        transform = TargetTransform.from_rows(request.spec, self.problem.task, rows, request.validation)
        transformed_rows = transform.transform_rows(rows)
        encoder = fit_encoder(request.spec, transformed_rows)
        target_scale = transform.task.compute_target_scale(transformed_rows.targets)
        return _BagState(request, rows, transform, encoder, target_scale, time.perf_counter() - start_time)

    def _create_state(self, bag: _BagState, net_index: int, train_rows: Rows, validation_rows: Rows) -> TrainingState:
        """Encode `train_rows` and `validation_rows`, and initialise net `net_index` of `bag`."""
        start_time = time.perf_counter()
        spec, task, encoder = cast(NetSpec, bag.request.spec), bag.transform.task, bag.encoder
        train_rows = bag.transform.transform_rows(train_rows)
        train = _encode_rows(bag, train_rows)
        validation = _encode_rows(bag, bag.transform.transform_rows(validation_rows))
        shape = list(train.inputs[0].shape[1:])
        bag.sizes = bag.sizes or {"d_in": math.prod(shape), "shape": shape, "d_out": task.d_out, **encoder.sizes}

        seed = get_net_seed(bag.request, net_index)
        duration = compute_duration(spec, len(train))
        with use_seed(to_integer_seed(seed)):
            net = build_net(spec, bag.sizes, duration)
            if any(map(nn.parameter.is_lazy, net.parameters())):  # a forward pass initialises lazy modules
                net.eval()(*select_rows(train.inputs, slice(2)))
                net.train()

        context = get_net_context(bag.request, net_index)
        stopper = EarlyStopper(spec, self.problem.metric, context.log, get_cycle_ends(spec.scheduler, duration))
        if context.scratch_stem:
            stopper.progress = ProgressEstimator(context.scratch_stem.parent, spec.n_epochs)
        stopper.seconds = time.perf_counter() - start_time
        problem = replace(self.problem, task=task)
        state = TrainingState(
            net, spec, problem, seed, train, validation, validation_rows, bag.target_scale, stopper, context
        )
        if resample := bag.request.resample_features:
            state.resample_inputs = lambda: as_inputs(encoder.transform_known(replace(train_rows, source=resample())))
        return state


def _train_nets(states: Iterable[TrainingState]) -> Iterator[tuple[TrainingState, bool]]:
    """Train each of `states` with its backend, and yield it with whether it was stacked.

    A net that trains alone starts at once. The others are queued by stack group, until a size limit is reached or
    `states` is exhausted.
    """
    groups: dict[Hashable, list[TrainingState]] = defaultdict(list)
    selector = BackendSelector()

    def train_largest_group() -> Iterator[tuple[TrainingState, bool]]:
        largest_key = max(groups, key=lambda key: len(groups[key]))
        return ((state, True) for state in train_stack(groups.pop(largest_key)))

    for state in states:
        backend = selector.select_backend(state)
        if backend is Backend.STACKED:
            groups[get_stack_group_key(state)].append(state)
        elif backend is Backend.STACK_OF_ONE:
            yield next(train_stack([state], is_shared=False)), True
        else:
            from pairfold.training.lightning_backend import train_with_lightning  # importing Lightning is slow

            train_with_lightning(state)
            yield state, False
        del state
        queued_bytes = sum(x.nbytes for group in groups.values() for member in group for x in member.train.inputs)
        if 2 * queued_bytes > MAX_STACK_BYTES or MAX_STACK_SIZE in map(len, groups.values()):
            yield from train_largest_group()
    while groups:
        yield from train_largest_group()


def _build_result(bag: _BagState) -> FitResult:
    """Combine the trained nets of `bag`. Curves and epochs are the first net's, which used the fold's own split."""
    spec = cast(NetSpec, bag.request.spec)
    first_stopper, net_indices = bag.stoppers[0], range(len(bag.nets))
    details: dict[str, Any] = {
        "epochs": len(first_stopper.epochs),
        "best_epochs": first_stopper.selected_epoch,
        "stacked": bag.is_stacked,
    }
    if not bag.is_stacked and (edit_description := describe_edits()):
        details["backend_reason"] = edit_description
    if 2 * sum(stopper.needs_more_epochs for stopper in bag.stoppers.values()) >= len(net_indices):
        details["wants_more"] = spec.suggest_budget_override(spec.n_epochs)
    net = combine_nets([bag.nets[index] for index in net_indices])
    seeds = [to_integer_seed(get_net_seed(bag.request, index)) for index in net_indices]
    device_index = bag.request.context.device_index
    model = NetModel(
        bag.encoder, net, bag.transform.task, bag.target_scale, bag.sizes, seeds, device_index, bag.is_wrapped
    )
    seconds = bag.preprocessing_seconds + sum(stopper.seconds for stopper in bag.stoppers.values())
    return FitResult(None if bag.error else model, seconds, bag.error, first_stopper.curves, details)


def _encode_rows(bag: _BagState, rows: Rows) -> TensorRows:
    """Convert `rows` to tensors with the encoder and target scale of `bag`, and normalise their weights to mean 1."""
    weights = None if rows.weights is None else torch.tensor(rows.weights / rows.weights.mean()).float()
    inputs = as_inputs(bag.encoder.transform_known(rows))
    targets = torch.tensor(bag.transform.task.to_loss_targets(rows.targets, bag.target_scale))
    return TensorRows(inputs, targets, weights)


def _check_parameters_not_shared(state: TrainingState, sizes: dict[str, Any]) -> None:
    """Raise `InputError` if a second net, built with `sizes`, shares a trainable parameter with `state.net`."""
    second_net = build_net(state.spec, sizes, state.duration)
    trainable_ids = {id(parameter) for parameter in second_net.parameters() if parameter.requires_grad}
    if trainable_ids & set(map(id, state.net.parameters())):
        raise InputError("every call must build new layers, or one fold's training would leak into the next.")


def _check_one_batch(state: TrainingState) -> None:
    """Run the net and the loss of `state` on four rows, check the output shape, and build optimizer and scheduler."""
    spec, task = state.spec, state.problem.task
    first_input, *other_inputs = select_rows(state.train.inputs, slice(4))
    targets = state.train.targets[:4]
    if spec.augment:
        first_input = spec.augment.build()(first_input)
    outputs = state.net.eval()(first_input, *other_inputs)
    shape = tuple(getattr(outputs, "shape", ()))
    if len(shape) not in (2, 3) or (shape[0], shape[-1]) != (len(targets), task.d_out):
        message = (
            f"its forward returned {shape or type(outputs).__name__} for {len(targets)} rows, but must return "
            f"one tensor of shape (rows, d_out) = ({len(targets)}, {task.d_out})."
        )
        if task.positive:
            message += " Binary classification uses one logit, and float targets of that shape."
        raise InputError(message)
    PerRowLoss(spec.loss)(outputs, targets)
    if spec.optimizer:
        parameters = dict(state.net.named_parameters())
        groups = [
            {"params": [parameters[name] for name in group.names], **group.settings}
            for group in group_parameters(spec.optimizer, state.net)
        ]
        optimizer = build_fast_optimizer(spec.optimizer, groups)
        if spec.scheduler:
            build_scheduler(spec.scheduler, TrainingDuration(100, 100), optimizer)
