"""The encoder for a backbone that is fine-tuned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder


@dataclass
class BackboneInputs(Encoder):
    """Passes images through, since the backbone preprocesses each batch, and converts texts to tokens and lengths."""

    backbone: str
    kind: str
    native: bool = True

    def fit(self, rows: Rows) -> None:
        pass

    def transform(self, features: np.ndarray) -> Any:
        from pairfold.pretrained.backbones import get_backbone_class

        return get_backbone_class(self.kind).prepare_inputs(self.backbone, features, self.native)

    @property
    def sizes(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "kind": self.kind, "native": self.native}
