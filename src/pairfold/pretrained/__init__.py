"""Pretrained backbones. This is the only package that uses the optional `transformers` library."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from pairfold.errors import InputError
from pairfold.lazy import create_lazy_exports
from pairfold.pretrained.hub import list_backbone_files
from pairfold.spec.model import ModelSpec

EXPORTS = {"BackboneInputs": ".inputs"}
__all__ = ["BackboneInputs"]

if TYPE_CHECKING:
    from pairfold.pretrained.inputs import BackboneInputs
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)


def resolve_backbone_name(backbone: str, default: str) -> str:
    """Return `backbone` as a hub name or an absolute directory path, or `default` if it is "auto"."""
    if backbone == "auto":
        return default
    directory = Path(backbone).expanduser()
    if backbone.startswith((".", "/", "~")) and not directory.is_dir():
        raise InputError(f"model.backbone: there is no directory {backbone}.")
    return str(directory.absolute()) if directory.is_dir() else backbone


def with_backbone_fingerprint(spec: ModelSpec) -> ModelSpec:
    """Return `spec` with the hash of its backbone's files, or raise `InputError` if it records another hash.

    A fitted head is valid only with the weights that it was trained on.
    """
    if spec.backbone is None:
        return spec
    digest = hashlib.sha256()
    for path in list_backbone_files(spec.backbone, spec.is_native):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    if spec.backbone_fingerprint not in (None, fingerprint := digest.hexdigest()[:16]):
        raise InputError(
            f"The backbone '{spec.backbone}' changed since this run was made. Restore it, or start a new run."
        )
    return spec.replace(backbone_fingerprint=fingerprint)
