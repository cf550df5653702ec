"""Per-fold feature encoding: everything that is learned from the features before a model sees them."""

from abc import ABC, abstractmethod
from dataclasses import asdict, fields
from typing import Any

from pairfold.data.dataset import Features, Rows


class Encoder(ABC):
    """The base of all encoders. Subclasses are dataclasses whose fields, settings and fitted state, are JSON values."""

    @abstractmethod
    def fit(self, rows: Rows) -> None:
        """Learn the encoding from a fold's training `rows`."""

    @abstractmethod
    def transform(self, features: Features) -> Any:
        """Encode `features`. A net gets an array, or a tuple of arrays as the arguments of `forward`."""

    def transform_known(self, rows: Rows) -> Any:
        """Encode `rows` that `fit` has seen. This differs from `transform` only where that would leak their targets."""
        return self.transform(rows.features)

    @property
    def sizes(self) -> dict[str, Any]:
        """Arguments offered to a net's constructor, in addition to `d_in`, `shape` and `d_out`."""
        return {}


def serialize_encoder(encoder: Encoder) -> dict[str, Any]:
    """Return the fields of `encoder` under the keys of encoder.json."""
    keys = _get_stored_keys(encoder)
    return {keys[name]: value for name, value in asdict(encoder).items()}  # type: ignore[call-overload]


def restore_encoder(encoder: Encoder, state: dict[str, Any]) -> None:
    """Set the fields of `encoder` from `state`, the contents of encoder.json."""
    names = {key: name for name, key in _get_stored_keys(encoder).items()}
    vars(encoder).update({names.get(key, key): value for key, value in state.items()})


def _get_stored_keys(encoder: Any) -> dict[str, str]:
    """Map each field of `encoder` to its key in encoder.json: its `stored_as` metadata, or else its name."""
    return {field.name: field.metadata.get("stored_as", field.name) for field in fields(encoder)}
