"""Full fine-tuning of a pretrained backbone."""

import torch
from torch import Tensor, nn

from pairfold.pretrained.backbones import load_backbone

# The head trains from zero at the backbone's small learning rate. Under Adam, this multiplies its effective rate.
HEAD_GAIN = 10


class FineTuned(nn.Module):
    """A pretrained backbone with a new linear head. All parameters are trainable."""

    def __init__(self, *, backbone: str, kind: str, d_out: int, bfloat16: bool = True, native: bool = True) -> None:
        super().__init__()
        self.backbone, self.mixed_precision = load_backbone(backbone, kind, native), bfloat16
        example = self.backbone.make_example_input()
        self.head = nn.Linear(self.backbone.eval()(*example).shape[1], d_out)
        nn.init.zeros_(self.head.weight)  # a random head's gradients would damage the backbone
        nn.init.zeros_(self.head.bias)
        self.train()

    def forward(self, *inputs: Tensor) -> Tensor:
        device = inputs[0].device.type
        # Only in training: in bfloat16, a row's prediction would depend on the rest of its batch through rounding.
        use_autocast = self.training and self.mixed_precision and _has_native_bfloat16(device)
        with torch.autocast(device, torch.bfloat16, use_autocast):
            features = self.backbone(*inputs)
        return self.head(features.float()) * HEAD_GAIN


def _has_native_bfloat16(device: str) -> bool:
    """Return whether `device` is a CPU with bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
