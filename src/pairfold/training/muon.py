"""The Muon optimizer (Jordan and others, 2024), with AdamW for the parameters that are no hidden weight matrices."""

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # the published quintic, which is steepest near zero
ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that both share one learning rate (Liu and others, 2025)
ALIGNMENT = 16  # elements; BLAS rounds a matrix alike at every batch index only if each starts on such a boundary


class Muon(Optimizer):
    """Muon for the parameter groups with `orthogonalize=True`, and AdamW for the others.

    Muon replaces a matrix's Nesterov momentum by the nearest orthogonal matrix, so that rare directions are learned as
    fast as common ones. `optimizers.group_parameters` sets `orthogonalize` for a net's hidden weight matrices.
    """

    add_param_group = inspect.unwrap(Optimizer.add_param_group)  # the wrapper takes a second to import torch._dynamo

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        momentum: float = 0.9,
        ns_steps: int = 5,
        betas: tuple[float, float] = (0.9, 0.95),
        eps: float = 1e-8,
        orthogonalize: bool = False,
    ) -> None:
        """`momentum` and `ns_steps`, the number of Newton-Schulz iterations, are Muon's; `betas` and `eps` AdamW's."""
        if not all(0 <= value < 1 for value in (momentum, *betas)) or type(ns_steps) is not int or ns_steps < 1:
            raise ValueError("momentum and betas must be at least 0 and below 1, and ns_steps an integer above 0.")
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "ns_steps": ns_steps}
        super().__init__(params, defaults | {"betas": betas, "eps": eps, "orthogonalize": orthogonalize})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient, and return the loss of `closure`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if group["weight_decay"]:
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                apply_update = self._apply_muon if group["orthogonalize"] else self._apply_adam
                apply_update(parameter, parameter.grad.to_dense(), group)
        return loss

    def view_matrices(self, tensor: Tensor, group: dict[str, Any]) -> list[Tensor]:
        """View `tensor`, shaped like a parameter of `group`, as batches of matrices: (batch, rows, columns)."""
        return [tensor.view(1, len(tensor), -1)]

    def _apply_muon(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        """Subtract the orthogonalized Nesterov momentum of `gradient` from `parameter`."""
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
        update = gradient.lerp(state["momentum_buffer"], group["momentum"]).contiguous()
        for matrices in self.view_matrices(update, group):
            scale = ADAMW_UPDATE_RMS * math.sqrt(max(matrices.shape[1:]))
            torch.mul(orthogonalize_matrices(matrices, group["ns_steps"]), scale, out=matrices)
        parameter.sub_(update, alpha=group["lr"])

    def _apply_adam(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        """Subtract Adam's update for `gradient` from `parameter`."""
        state, (beta1, beta2) = self.state[parameter], group["betas"]
        if not state:
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(parameter))
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        step = state["step"].add_(1).item()
        state["exp_avg"].lerp_(gradient, 1 - beta1)
        state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
        denominator = (state["exp_avg_sq"] / (1 - beta2**step)).sqrt_().add_(group["eps"])
        parameter.addcdiv_(state["exp_avg"], denominator, value=-group["lr"] / (1 - beta1**step))


def orthogonalize_matrices(matrices: Tensor, n_steps: int) -> Tensor:
    """Move the singular values of `matrices`, (batch, rows, columns), towards 1 by `n_steps` Newton-Schulz steps."""
    _, n_rows, n_columns = matrices.shape
    if n_rows > n_columns:  # the Gram matrix of the shorter side is the cheaper one
        return orthogonalize_matrices(matrices.mT, n_steps).mT
    x = nn.functional.pad(matrices, (0, -n_columns % ALIGNMENT, 0, -n_rows % ALIGNMENT)).contiguous()
    x /= torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(n_steps):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x[:, :n_rows, :n_columns]


def find_hidden_matrices(net: nn.Module) -> set[str]:
    """Return the names of the weights of the linear, convolutional and recurrent layers of `net`, except the last."""
    layer_types = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase, nn.MultiheadAttention)
    names = [
        name
        for prefix, layer in net.named_modules()
        if isinstance(layer, layer_types)
        for name, parameter in layer.named_parameters(prefix, recurse=False)
        if parameter.ndim > 1
    ]
    return set(names[:-1])
