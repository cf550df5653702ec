"""Convert a net's raw outputs to per-row losses and to predictions.

Outputs have shape (rows, d_out), or (rows, heads, d_out) for an ensemble. Each head has its own loss, and the heads'
predictions are averaged.
"""

import torch
from torch import Tensor, nn

from pairfold.data.task import Task
from pairfold.spec.calls import Call


class PerRowLoss(nn.Module):
    """The loss `call` with `reduction="none"`, which returns one value per row, averaged over heads."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        weights = {
            key: torch.tensor(call.arguments[key]).float()
            for key in ("weight", "pos_weight")
            if call.arguments.get(key)
        }
        self.loss = call.with_arguments(**weights).build(reduction="none")

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.ndim == 2:
            return self.loss(outputs, targets).view(len(outputs))
        n_rows, n_heads, _ = outputs.shape
        return self.loss(outputs.flatten(0, 1), targets.repeat_interleave(n_heads, 0)).view(n_rows, n_heads).mean(1)


def apply_sample_weights(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Multiply the per-row `losses` by `weights`, if there are any.

    They are not normalised per batch, since a batch of low-weight rows would then count as much as any other.
    """
    return losses if weights is None else losses * weights.to(losses.device)


def compute_predictions(outputs: Tensor, task: Task, target_scale: tuple[float, float]) -> Tensor:
    """Convert raw `outputs` to the probabilities of `task`, or undo `target_scale`, and average over heads."""
    predictions = task.convert_outputs(outputs, target_scale)
    return predictions.mean(1) if outputs.ndim == 3 else predictions
