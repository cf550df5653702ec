"""The LightningModule that trains a plain `nn.Module`, and supplies the hooks that a custom module leaves out.

Edit it freely. An edit selects the Lightning backend for every net, and predictions then use this class's `forward`.
"""

from typing import Any

from lightning import LightningModule
from torch import Tensor, nn

from pairfold.data.task import Task
from pairfold.spec.model import NetSpec
from pairfold.training.losses import PerRowLoss, apply_sample_weights
from pairfold.training.optimizers import SCHEDULER_CONFIG_KEYS, TrainingDuration, build_optimizer, build_scheduler
from pairfold.training.state import Batch, call_net
from pairfold.training.validation_metrics import build_metric_collection, to_metric_inputs


class NetModule(LightningModule):
    """Trains `net` for `task` with the loss, optimizer, scheduler and validation metrics configured in `spec`.

    `duration` sets the length of the learning rate schedule. `target_scale` is the center and spread with which
    regression targets were standardised. There is no `test_step`: the test set is predicted through `forward`.
    """

    def __init__(
        self, net: nn.Module, spec: NetSpec, duration: TrainingDuration, task: Task, target_scale: tuple[float, float]
    ) -> None:
        super().__init__()
        self.net = net
        self.spec = spec
        self.duration = duration
        self.task = task
        self.target_scale = target_scale
        self.criterion = PerRowLoss(spec.loss)  # with reduction="none"
        self.val_metrics = build_metric_collection(spec, task)  # a torchmetrics.MetricCollection

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return the net's raw outputs for `inputs`: logits, or standardised regression predictions."""
        return self.net(*inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Perform one training step: return the mean loss on `batch`, weighted by its sample weights."""
        x, y = batch
        outputs = call_net(self, x)  # self(x), or self(*x) for a net with several inputs
        losses = self.criterion(outputs, y)
        weights = self.trainer.datamodule.get_batch_weights(batch_idx)  # type: ignore[attr-defined]
        loss = apply_sample_weights(losses, weights).mean()
        if self.logger:
            self.log("batch_loss", loss)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        """Update and log the validation metrics on `batch`.

        `EarlyStoppingCallback` (callbacks.py) turns the returned tensors into `stop_loss` and `stop_score`.
        """
        x, y = batch
        outputs = call_net(self, x)
        losses = self.criterion(outputs, y)
        self.val_metrics.update(*to_metric_inputs(outputs, y, self.task, self.target_scale))
        self.log_dict(self.val_metrics, on_step=False, on_epoch=True, batch_size=len(y))
        return {"raw_outputs": outputs, "row_losses": losses}

    def configure_optimizers(self) -> Any:
        """Build the optimizer of `spec.optimizer`, and the learning rate scheduler of `spec.scheduler` if it is set."""
        assert self.spec.optimizer, "only a module with a custom configure_optimizers may have no optimizer"
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning cannot clip gradients when a fused optimizer does the unscaling of mixed precision.
        fused = None if "precision" in self.spec.trainer.flags else True
        optimizer = build_optimizer(self.spec.optimizer, parameters, net=self.net, fused=fused)
        if not self.spec.scheduler:
            return optimizer

        scheduler = build_scheduler(self.spec.scheduler, self.duration, optimizer)
        options = {key: value for key, value in self.spec.scheduler.arguments.items() if key in SCHEDULER_CONFIG_KEYS}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "stop_loss", **options}}

    def __setattr__(self, name: str, value: Any) -> None:
        """Bypass `nn.Module`'s slow type checks for hook names, which Lightning assigns about 50 times per step."""
        if (value is None or isinstance(value, str)) and name in vars(self):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)
