"""The encoder that averages the layers of a frozen backbone."""

from dataclasses import dataclass

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.encoders.standardised import Standardised
from pairfold.errors import InputError


@dataclass
class LayerMix(Standardised):
    """Maps (rows, layers, width) to (rows, width) by averaging the layers, each standardised first.

    A speech model's last layer is specialised to its pretraining task, and selecting one layer on a few speakers is
    mostly noise.
    """

    layers: list[int] | int | None = None  # default: all; 0 is the input of the first

    def fit(self, rows: Rows) -> None:
        self.fit_scale(self._select_layers(rows.features).reshape(len(rows), -1))

    def transform(self, features: np.ndarray) -> np.ndarray:
        selected = self._select_layers(features)
        return self.standardize(selected.reshape(len(selected), -1)).reshape(selected.shape).mean(1)

    def _select_layers(self, features: np.ndarray) -> np.ndarray:
        """Return the layers of `features` that `layers` names."""
        if self.layers is None:
            return features
        layers = np.ravel(self.layers)
        if layers.dtype.kind != "i" or not np.isin(layers, range(features.shape[1])).all():
            raise InputError(
                f"the encoder's `layers` is {self.layers}, and the backbone gives 0 to {features.shape[1] - 1}."
            )
        return features[:, layers]
