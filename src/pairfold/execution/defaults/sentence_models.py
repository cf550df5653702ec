"""Select the frozen sentence model that embeds a table's text columns for each net. It becomes the net's `backbone`."""

import numpy as np

from pairfold.data.dataset import Dataset
from pairfold.data.encoders.column_types import list_text_columns
from pairfold.data.encoders.table import TableEncoder
from pairfold.data.io.options import format_list
from pairfold.data.kind import get_data_kind
from pairfold.errors import InputError, error_context
from pairfold.pretrained import resolve_backbone_name
from pairfold.pretrained.hub import BackboneUnavailableError
from pairfold.spec.model import ModelSpec, NetSpec


def resolve_sentence_models(models: dict[str, ModelSpec], dataset: Dataset) -> dict[str, ModelSpec]:
    """Return `models` with each net's `sentence_model` resolved for `dataset`.

    `auto` becomes the default model if it is available, and otherwise None. A saved run has no `auto` left, so it
    never checks availability.
    """
    default, resolved = str(get_data_kind("text").backbone), dict(models)
    requested: dict[str, str | None] = {}
    for name, spec in models.items():
        if isinstance(spec, NetSpec):
            with error_context(name):
                if list_text_columns(dataset.features) and isinstance(spec.encoder_call.build(), TableEncoder):
                    requested[name] = spec.backbone or spec.sentence_model
                else:
                    resolved[name] = _remove_sentence_model(spec)
    if "auto" in requested.values() and (reason := _explain_unavailable(default)):
        dataset.add_note(f"No sentence model reads the texts: {reason}")
        requested = {name: None if choice == "auto" else choice for name, choice in requested.items()}
    for choice in dict.fromkeys(requested.values()):
        names = [name for name in requested if requested[name] == choice]
        backbone = choice and resolve_backbone_name(choice, default)
        resolved |= {name: models[name].replace(sentence_model=backbone, backbone=backbone) for name in names}
        encoding = f"n-grams, and through the frozen sentence model {backbone}" if backbone else "n-grams alone"
        dataset.add_note(f"For {format_list(names)}, texts are read as {encoding}.")
    return resolved


def is_sentence_model(spec: ModelSpec, dataset: Dataset) -> bool:
    """Return whether the backbone of `spec` embeds the text columns of `dataset`, as opposed to whole rows."""
    if not isinstance(spec, NetSpec):
        return False
    return _has_resolved_sentence_model(spec) or bool(list_text_columns(dataset.features))


def _has_resolved_sentence_model(spec: NetSpec) -> bool:
    """Return whether `spec` has the same backbone and sentence model. Two `auto` values may resolve differently."""
    return spec.backbone == spec.sentence_model and spec.backbone not in (None, "auto")


def _remove_sentence_model(spec: NetSpec) -> NetSpec:
    """Return `spec`, which has no text column to embed, without a sentence model. An explicit one is an error."""
    if _has_resolved_sentence_model(spec):  # a saved run, reproduced without its text columns
        return spec.replace(sentence_model=None, backbone=None, backbone_fingerprint=None)
    if spec.sentence_model not in (None, "auto"):
        raise InputError("sentence_model needs a table with a text column, and a built-in encoder.")
    return spec.replace(sentence_model=None)


def _explain_unavailable(backbone: str) -> str | None:
    """Return why the sentence model `backbone` cannot be loaded, or None if it can."""
    from pairfold.pretrained.frozen import embed

    try:
        embed(backbone, "text", np.array(["a"], object))
    except BackboneUnavailableError as error:
        return error.format_message("sentence_model")
    return None
