"""Bagging: several nets per fold, each with a different validation split, whose predictions are averaged."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pairfold.data.dataset import Dataset, Rows
from pairfold.data.splitting.folds import split_train_validation
from pairfold.data.task import Task
from pairfold.spec.model import NetSpec
from pairfold.training.base import FitContext, FitRequest


class Bag(nn.ModuleList):
    """An ensemble that returns the outputs of its nets as heads, with shape (rows, heads, d_out)."""

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs = [net(*(x.clone() for x in inputs)) for net in self]  # a net may modify its inputs in place
        return torch.cat([output if output.ndim == 3 else output[:, None] for output in outputs], 1)


def combine_nets(nets: list[nn.Module]) -> nn.Module:
    """Return `nets` as a `Bag`, or the net itself if there is only one."""
    return Bag(nets) if len(nets) > 1 else nets[0]


def get_trainable_rows(request: FitRequest) -> Rows:
    """Return the rows of `request` on which at least one net of its bag may train.

    The validation rows are left out for a tuning trial, which is scored on them; for `leaky=true`, where they are the
    test rows; and for a single net that holds them out.
    """
    spec = cast(NetSpec, request.spec)
    if request.is_trial or spec.leaky or (spec.holdout and spec.n_nets == 1):
        return request.train
    return request.train + request.validation


def iter_bag_splits(request: FitRequest, trainable_rows: Rows, task: Task) -> Iterator[tuple[Rows, Rows]]:
    """Yield the training and validation rows for each net in the bag of `request`.

    The first net uses the fold's split. The others split `trainable_rows` by the same rules, with their own seeds.
    """
    spec = cast(NetSpec, request.spec)
    if not spec.holdout or spec.leaky:
        yield from repeat((trainable_rows, request.validation), spec.n_nets)
        return
    yield request.train, request.validation
    for net_index in range(1, spec.n_nets):
        dataset = Dataset(
            "", None, trainable_rows.targets, task, groups=trainable_rows.groups, times=trainable_rows.times
        )
        seed = to_integer_seed(get_net_seed(request, net_index))
        train, validation = split_train_validation(dataset, np.arange(len(trainable_rows)), seed)
        yield trainable_rows[train], trainable_rows[validation]


def get_net_seed(request: FitRequest, net_index: int) -> tuple[int, ...]:
    """Return the `SeedSequence` entropy of net `net_index` in the bag of `request`."""
    fold_seed = (request.spec.seed, request.fold_index)
    return (*fold_seed, net_index) if net_index else fold_seed


def to_integer_seed(seed: tuple[int, ...]) -> int:
    """Hash the tuple `seed` to a 32-bit integer."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0])


def get_net_context(request: FitRequest, net_index: int) -> FitContext:
    """Return the context of net `net_index` in the bag of `request`. Each has its own files; only the first logs."""
    context = request.context
    if net_index == 0:
        return context
    directory = context.output_directory
    if directory:
        directory = directory.with_name(f"{directory.name}_net_{net_index}")
    scratch_stem = context.get_scratch_path(f".net{net_index}")
    return replace(context, scratch_stem=scratch_stem, output_directory=directory, log=None)
