"""Skip the default pretrained models whose backbone is unavailable on this machine."""

from pairfold.data.dataset import Dataset
from pairfold.data.kind import get_data_kind
from pairfold.pretrained.hub import BackboneUnavailableError
from pairfold.spec.run import RunSpec


def drop_unavailable_models(spec: RunSpec, dataset: Dataset) -> RunSpec:
    """Return `spec` without the models that use the default backbone for `dataset`, if that is unavailable.

    A backbone that the user chose is never skipped, and no model is if none would remain.
    """
    default, models = get_data_kind(dataset.kind).backbone, spec.models
    names = [name for name, model in models.items() if default and model.backbone == default]
    if not default or len(names) in (0, len(models)):
        return spec
    from pairfold.pretrained.frozen import embed

    try:
        embed(default, dataset.kind, dataset.features[:1])
    except BackboneUnavailableError as error:
        spec = spec.select_models([name for name in models if name not in names])
        dataset.add_note(f"Skipped {', '.join(names)}: {error}")
    return spec
