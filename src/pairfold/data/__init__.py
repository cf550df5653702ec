"""Data loading, fold splitting and per-fold encoding. The lazy exports are the `_target_`s used in `conf/`."""

from typing import TYPE_CHECKING

from pairfold.lazy import create_lazy_exports

EXPORTS = {
    "Dataset": ".dataset",
    "Binary": ".task",
    "Multiclass": ".task",
    "Regression": ".task",
    "load_wine": ".reference_datasets",
    "load_adult": ".reference_datasets",
    "load_digits": ".reference_datasets",
    "load_table": ".tables.load",
    "load_images": ".images",
    "load_audio": ".audio",
    "load_sequences": ".sequences.load",
    "load_text": ".text",
    "read_new_rows": ".tables.new_rows",
    "read_new_images": ".images",
    "read_new_sequences": ".sequences.load",
    "read_new_texts": ".text",
    "Augment": ".augment",
    "Pixels": ".encoders.pixels",
    "FlatPixels": ".encoders.pixels",
    "Steps": ".encoders.sequences",
    "Summaries": ".encoders.sequences",
    "Spectrogram": ".encoders.clips",
    "MelSteps": ".encoders.clips",
    "MelSummaries": ".encoders.clips",
    "Words": ".encoders.words",
    "TfIdf": ".encoders.words",
    "Standardised": ".encoders.standardised",
    "LayerMix": ".encoders.layer_mix",
    "AsGiven": ".torch_source",
    "OwnColumns": ".tables.raw_columns",
    "AsIs": ".encoders.codes",
    "Embeddable": ".encoders.embeddable",
    "OneHot": ".encoders.one_hot",
    "Ordinal": ".encoders.codes",
    "Categories": ".encoders.codes",
}
__all__ = [
    "AsGiven",
    "AsIs",
    "Augment",
    "Binary",
    "Categories",
    "Dataset",
    "Embeddable",
    "FlatPixels",
    "LayerMix",
    "MelSteps",
    "MelSummaries",
    "Multiclass",
    "OneHot",
    "Ordinal",
    "OwnColumns",
    "Pixels",
    "Regression",
    "Spectrogram",
    "Standardised",
    "Steps",
    "Summaries",
    "TfIdf",
    "Words",
    "load_adult",
    "load_audio",
    "load_digits",
    "load_images",
    "load_sequences",
    "load_table",
    "load_text",
    "load_wine",
    "read_new_images",
    "read_new_rows",
    "read_new_sequences",
    "read_new_texts",
]

if TYPE_CHECKING:
    from pairfold.data.audio import load_audio
    from pairfold.data.augment import Augment
    from pairfold.data.dataset import Dataset
    from pairfold.data.encoders.clips import MelSteps, MelSummaries, Spectrogram
    from pairfold.data.encoders.codes import AsIs, Categories, Ordinal
    from pairfold.data.encoders.embeddable import Embeddable
    from pairfold.data.encoders.layer_mix import LayerMix
    from pairfold.data.encoders.one_hot import OneHot
    from pairfold.data.encoders.pixels import FlatPixels, Pixels
    from pairfold.data.encoders.sequences import Steps, Summaries
    from pairfold.data.encoders.standardised import Standardised
    from pairfold.data.encoders.words import TfIdf, Words
    from pairfold.data.images import load_images, read_new_images
    from pairfold.data.reference_datasets import load_adult, load_digits, load_wine
    from pairfold.data.sequences.load import load_sequences, read_new_sequences
    from pairfold.data.tables.load import load_table
    from pairfold.data.tables.new_rows import read_new_rows
    from pairfold.data.tables.raw_columns import OwnColumns
    from pairfold.data.task import Binary, Multiclass, Regression
    from pairfold.data.text import load_text, read_new_texts
    from pairfold.data.torch_source import AsGiven
else:
    __getattr__, __dir__ = create_lazy_exports(__name__, EXPORTS)
