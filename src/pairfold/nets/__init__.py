"""The built-in architectures: plain `nn.Module`s, one per file, independent of folds, Lightning and configs."""

from typing import TYPE_CHECKING

from pairfold.lazy import create_lazy_exports

EXPORTS = {
    "MLP": ".mlp",
    "EmbeddedMLP": ".embedded_mlp",
    "WaveMLP": ".wave_mlp",
    "TabM": ".tabm",
    "CNN": ".cnn",
    "Conv1D": ".conv1d",
    "GRU": ".gru",
    "Attention": ".attention",
    "FineTuned": ".fine_tuned",
}
__all__ = ["Attention", "CNN", "Conv1D", "EmbeddedMLP", "FineTuned", "GRU", "MLP", "TabM", "WaveMLP"]

if TYPE_CHECKING:
    from pairfold.nets.attention import Attention
    from pairfold.nets.cnn import CNN
    from pairfold.nets.conv1d import Conv1D
    from pairfold.nets.embedded_mlp import EmbeddedMLP
    from pairfold.nets.fine_tuned import FineTuned
    from pairfold.nets.gru import GRU
    from pairfold.nets.mlp import MLP
    from pairfold.nets.tabm import TabM
    from pairfold.nets.wave_mlp import WaveMLP
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)
