"""The Lightning backend: build a `Trainer` and fit one net with it."""

import copy
import inspect
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from pairfold.edits import MODULE_FILE, find_edited_lightning_files
from pairfold.errors import InputError, ModelError, format_suggestion
from pairfold.files import is_valid_file, write_text
from pairfold.spec.calls import build_nested
from pairfold.spec.model import NetSpec
from pairfold.training.base import FitContext
from pairfold.training.callbacks import EarlyStoppingCallback, ResumableEarlyStoppingCallback
from pairfold.training.datamodule import FoldDataModule
from pairfold.training.environment.seeding import use_seed
from pairfold.training.logger_proxy import LoggerProxy
from pairfold.training.module import NetModule
from pairfold.training.state import GLOBAL_SEED_STREAM, TrainingState, is_lightning_module
from pairfold.training.target_transform import make_sample_weight_error
from pairfold.training.validation_metrics import check_val_metrics

# Trainer arguments that pairfold sets, each with the advice for a user who overrides it.
RESERVED_TRAINER_FLAGS = {
    "logger": "Choose one with logger=NAME.",
    "callbacks": "Add one with callbacks=NAME or +callbacks.NAME._target_=...",
    "default_root_dir": "Each fold writes into the run directory; see output_dir.",
    "strategy": "A fold trains in one process; folds are distributed over the cores and GPUs.",
    "num_nodes": "A fold trains on one node; see hydra/launcher.",
    "barebones": "It would disable early stopping on the validation set.",
}
PROCESS_WIDE_TRAINER_FLAGS = ("deterministic", "benchmark")  # `Trainer()` applies them to torch's global state
BANNER_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "lightning.pytorch.accelerators.cuda")


def train_with_lightning(state: TrainingState) -> None:
    """Run `Trainer.fit` on `state`. Afterwards `state.net` has the best weights, or `state.error` is set."""
    context = state.context
    seed = int(state.create_generator(GLOBAL_SEED_STREAM).integers(2**63))
    with (
        use_seed(seed, context.device_index),
        _suppress_lightning_output(),
        _open_output_directory(context) as directory,
    ):
        checkpoint_path = context.get_scratch_path(".ckpt")
        user_callbacks = _build_callbacks(state.spec, directory)
        if checkpoint_path:
            early_stopping: EarlyStoppingCallback = ResumableEarlyStoppingCallback(state, checkpoint_path)
        else:
            early_stopping = EarlyStoppingCallback(state)
        needs_logger = context.log or user_callbacks or is_lightning_module(state.net)
        trainer = _build_trainer(
            state.spec,
            [early_stopping, *user_callbacks],
            logger=LoggerProxy(context.log, directory) if needs_logger else False,
            default_root_dir=directory,
            device_index=context.device_index,
        )
        # An untrusted checkpoint could name any file for ModelCheckpoint to delete.
        is_safe = context.is_trusted or not trainer.checkpoint_callbacks
        can_resume = checkpoint_path and is_valid_file(checkpoint_path) and is_safe
        module = _build_lightning_module(state)
        if module is not state.net and MODULE_FILE in find_edited_lightning_files():
            state.net, state.is_wrapped = module, True  # its `forward` and its parameters may differ from the net's
        try:
            trainer.fit(
                module,
                datamodule=FoldDataModule(state),
                ckpt_path=checkpoint_path if can_resume else None,
                weights_only=not context.is_trusted,
            )
        except ModelError as error:
            state.error = str(error)
            return
        early_stopping.restore_best_weights()
        if trainer.precision in ("16-true", "bf16-true", "64-true"):
            state.net.float()
        if profile := trainer.profiler.summary():  # type: ignore[attr-defined]
            write_text(directory / "profile.txt", profile)


def check_lightning_settings(state: TrainingState) -> dict[str, str]:
    """Build the module, callbacks and Trainer of `state` without training, and return the unused settings.

    Invalid settings raise `InputError`. This runs on the CPU, since a machine that only submits jobs may have no GPU.
    """
    spec = state.spec
    trainer_parameters = inspect.signature(Trainer).parameters
    for key in spec.trainer.flags:
        if key in RESERVED_TRAINER_FLAGS or key not in trainer_parameters:
            advice = RESERVED_TRAINER_FLAGS.get(key) or format_suggestion(key, trainer_parameters)
            raise InputError(f"trainer.{key} cannot be set. {advice}")
    unused_settings = _find_unused_settings(state)  # before the default hooks are added
    module = _build_lightning_module(state)
    if spec.val_metrics:
        check_val_metrics(spec, state.problem.task, state.train.targets, state.target_scale)
    for hook in ("train_dataloader", "val_dataloader"):
        if is_overridden(hook, module):
            raise InputError(f"its {hook} would never run, since each fold has its own. Pass that data as `dataset`.")
    if not module.automatic_optimization and spec.clip_norm:
        raise InputError("clip_norm needs automatic optimization. Call self.clip_gradients in your training_step.")
    local_spec = spec.with_settings({f"trainer.{key}": None for key in PROCESS_WIDE_TRAINER_FLAGS})
    with _suppress_lightning_output():
        _build_trainer(local_spec, _build_callbacks(spec, Path()), logger=False, device_index=None)
    return unused_settings


def _build_lightning_module(state: TrainingState) -> LightningModule:
    """Wrap `state.net` in a `NetModule`. If it is a LightningModule already, add the hooks that it lacks instead."""
    net = state.net
    arguments = net, state.spec, state.duration, state.problem.task, state.target_scale
    if not is_lightning_module(net):
        return NetModule(*arguments)
    if not isinstance(net, LightningModule):
        raise InputError("it derives from pytorch_lightning. Import LightningModule from `lightning` instead.")
    if is_overridden("training_step", net) and state.train.weights is not None:
        raise make_sample_weight_error(state.spec, "it has a custom training_step")
    default_hooks = _DefaultHooks(*arguments).to(state.device)  # the Trainer moves only `net`
    for hook in ("training_step", "validation_step", "configure_optimizers"):
        if not is_overridden(hook, net):
            setattr(net, hook, getattr(default_hooks, hook))
    return net


class _DefaultHooks(NetModule):
    """Runs the hooks of `NetModule` for the custom LightningModule `net`, with its `forward`, Trainer and `log`."""

    net: LightningModule

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.net(*inputs)

    @property  # type: ignore[misc]
    def trainer(self) -> Trainer:
        return self.net.trainer

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """Log `value` through `net`. Without `metric_attribute`, Lightning requires a metric to be its attribute."""
        kwargs["metric_attribute"] = name
        self.net.log(name, value, *args, **kwargs)


def _find_unused_settings(state: TrainingState) -> dict[str, str]:
    """Return the config keys that `state.net` ignores, each with the reason.

    A LightningModule that overrides a hook uses that hook's settings only if its constructor takes them.
    """
    if not isinstance(state.net, LightningModule):
        return {}
    injected = state.spec.model.get_parameters().keys() - state.spec.model.arguments.keys()
    hooks = {"optimizer": "configure_optimizers", "scheduler": "configure_optimizers", "loss": "training_step"}
    unused_settings = {
        key: f"the module overrides {hook}, and its constructor takes no `{key}`"
        for key, hook in hooks.items()
        if is_overridden(hook, state.net) and key not in injected
    }
    if is_overridden("validation_step", state.net):
        unused_settings["val_metrics"] = "the module overrides validation_step, which logs its own metrics"
    return unused_settings


def _build_callbacks(spec: NetSpec, directory: Path) -> list[Callback]:
    """Build new instances of `spec.callbacks` for the fold whose output directory is `directory`."""
    callbacks = []
    for name, call in spec.callbacks.items():
        callback = copy.deepcopy(call.target) if isinstance(call.target, Callback) else call.build()
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks.{name} must be a Callback of `lightning`, and is a {type(callback).__name__}.")
        if isinstance(callback, ModelCheckpoint) and callback.dirpath:  # folds must not overwrite each other's files
            if directory.parent.name == "lightning":  # <model>/lightning/fold_N -> <dirpath>/<model>/fold_N
                callback.dirpath = str(Path(callback.dirpath, directory.parts[-3], directory.name))
            else:  # a temporary directory, as for a tuning trial
                callback.dirpath = str(directory)
        callbacks.append(callback)
    return callbacks


def _build_trainer(spec: NetSpec, callbacks: list[Callback], *, device_index: int | None, **kwargs: Any) -> Trainer:
    """Build a Trainer from `spec.trainer`, `callbacks` and `kwargs`, on GPU `device_index` or, for None, the CPU."""
    defaults = {
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "inference_mode": False,
        "gradient_clip_val": spec.clip_norm,
    }
    flags = defaults | build_nested(spec.trainer.flags, {})
    plugins = flags.pop("plugins", None) or []
    return Trainer(
        max_epochs=spec.n_epochs,
        min_epochs=spec.trainer.min_epochs,
        accelerator="cpu" if device_index is None else "gpu",
        devices=1 if device_index is None else [device_index],
        callbacks=callbacks,
        # Without an explicit environment, Lightning would detect a Slurm job and take over its signals and ranks.
        plugins=[*(plugins if isinstance(plugins, list) else [plugins]), LightningEnvironment()],
        **flags,
        **kwargs,
    )


@contextmanager
def _open_output_directory(context: FitContext) -> Iterator[Path]:
    """Yield `context.output_directory`, or a temporary directory if it is None."""
    if context.output_directory:
        yield context.output_directory
    else:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory)


@contextmanager
def _suppress_lightning_output() -> Iterator[None]:
    """Suppress the banners and warnings of Lightning and torchmetrics, which would repeat for every fold."""
    levels = {logger: logger.level for logger in map(logging.getLogger, BANNER_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning|torchmetrics")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
