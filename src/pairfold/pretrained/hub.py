"""Loading of a backbone's components from a directory, the Hugging Face cache or the hub. No remote code runs."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pairfold.errors import InputError
from pairfold.pretrained.sentence_pooling import (
    POOLING_FILE,
    PROMPTS_FILE,
    TOKENIZATION_FILE,
    SentenceConfig,
    read_sentence_config,
)

HUB_TIMEOUT_SECONDS = 5
OPTIONAL_WEIGHTS = "pooler|num_batches_tracked|masked_spec_embed"  # a speech model masks only while it trains


class BackboneUnavailableError(InputError):
    """The `pretrained` extra or a backbone's weights are not available on this machine.

    `is_offline` is true when the hub is unreachable, so that a local copy of the backbone would help.
    """

    def __init__(self, cause: str, is_offline: bool = False) -> None:
        super().__init__(cause, is_offline)  # the arguments with which pickle rebuilds it
        self.cause, self.is_offline = cause, is_offline

    def __str__(self) -> str:
        return self.format_message("model.backbone")

    def format_message(self, setting: str) -> str:
        """Return the cause and its remedy, where `setting` is the config key that selects the backbone."""
        if self.is_offline:
            return f"{self.cause} Connect to the Hugging Face hub once, or set {setting}=DIRECTORY."
        return self.cause


def load_model(name: str) -> Any:
    """Load the model `name` with fresh weights, and raise `InputError` if its checkpoint lacks any."""
    model, loading_info = _load_component("AutoModel", name, dtype="float32", output_loading_info=True)
    if missing := sorted(key for key in loading_info["missing_keys"] if not re.search(OPTIONAL_WEIGHTS, key)):
        raise InputError(f"the backbone '{name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
    model.has_random_pooler = any("pooler" in key for key in loading_info["missing_keys"])
    return model


@cache
def load_tokenizer(name: str) -> Any:
    """Load the tokenizer of the backbone `name`."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # every core already has a worker
    return _load_component("AutoTokenizer", name)


@cache
def load_image_processor(name: str) -> Any:
    """Load the image processor of the backbone `name`."""
    return _load_component("AutoImageProcessor", name)


@cache
def load_feature_extractor(name: str) -> Any:
    """Load the audio feature extractor of the backbone `name`."""
    return _load_component("AutoFeatureExtractor", name)


@cache
def load_sentence_config(name: str) -> SentenceConfig:
    """Load the sentence-transformers settings of the backbone `name`, or their defaults."""
    return read_sentence_config(_fetch_sentence_files(name))


def list_backbone_files(name: str, native: bool = True) -> list[Path]:
    """Return the files of the backbone `name` that a fitted head depends on.

    With `native`, they include its sentence-transformers files if those differ from the defaults.
    """
    files = _list_model_files(name)
    if native and read_sentence_config(sentence_files := _fetch_sentence_files(name)) != SentenceConfig():
        files += sentence_files.values()
    return files


def _list_model_files(name: str) -> list[Path]:
    """Return the model files in the directory `name`, or only the weights if `name` is a hub name.

    Which other files the hub's cache holds depends on how the model has been used.
    """
    if (directory := Path(name)).is_dir():
        return sorted(path for path in directory.iterdir() if path.suffix in (".safetensors", ".bin", ".json", ".txt"))
    load_model(name)  # downloads it, or raises
    return sorted(_locate_directory(name).glob("*.safetensors")) or sorted(_locate_directory(name).glob("*.bin"))


def _locate_directory(name: str) -> Path:
    """Return the directory of the backbone `name`: itself, or its snapshot in the hub's cache."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    return Path(str(try_to_load_from_cache(name, "config.json"))).parent


def _fetch_sentence_files(name: str) -> dict[str, Path]:
    """Return the sentence-transformers files that the backbone `name` has, by file name.

    `transformers` does not download them, so they are downloaded here, at the cached revision.
    """
    if not Path(name).is_dir() and "vocab_size" in _load_component("AutoConfig", name).to_dict():
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        uncached = [
            file
            for file in (POOLING_FILE, PROMPTS_FILE, TOKENIZATION_FILE)
            if try_to_load_from_cache(name, file) is None
        ]
        with suppress(BackboneUnavailableError):  # then use whatever is cached
            if uncached:
                _require_hub(name)
            for file in uncached:
                with suppress(errors.EntryNotFoundError):
                    hf_hub_download(name, file, revision=_locate_directory(name).name)
    return {
        file: path
        for file in (POOLING_FILE, PROMPTS_FILE, TOKENIZATION_FILE)
        if (path := _locate_directory(name) / file).is_file()
    }


def _load_component(auto_class: str, name: str, **settings: Any) -> Any:
    """Load `name` with the `transformers` class `auto_class` and `settings`, from local files if possible."""
    try:
        import transformers
    except ImportError as error:
        raise BackboneUnavailableError(
            'a backbone needs the extra pairfold[pretrained]: pip install -e ".[pretrained]"'
        ) from error
    transformers.logging.set_verbosity_error()  # it would list the unused weights of the old head
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, auto_class)
    try:
        return _from_pretrained(loader, name, local_files_only=True, **settings)
    except (OSError, ValueError) as error:
        if Path(name).is_dir():
            raise InputError(f"Cannot load the backbone in {name}: {_get_first_line(error)}") from error
    _require_hub(name)
    try:
        return _from_pretrained(loader, name, **settings)
    except (OSError, ValueError) as error:
        raise BackboneUnavailableError(f"the backbone '{name}' cannot be loaded: {_get_first_line(error)}") from error


def _from_pretrained(loader: Any, name: str, **settings: Any) -> Any:
    """Call `loader.from_pretrained` on `name` with `settings`, without remote code."""
    loaded = loader.from_pretrained(name, trust_remote_code=False, **settings)
    if hasattr(loaded, "all_special_ids") and len(loaded) <= len(loaded.all_special_ids):
        raise OSError("it has no tokenizer files.")  # without them, every word would be the unknown token
    return loaded


def _require_hub(name: str) -> None:
    """Raise `BackboneUnavailableError` unless the hub serves `name`.

    This makes a single request, whereas a download would keep retrying without a network.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:  # hub, HTTP client and offline-mode errors share no base class
        raise BackboneUnavailableError(
            f"the backbone '{name}' is not a directory and cannot be downloaded ({_get_first_line(error)}).",
            is_offline=True,
        ) from error


def _get_first_line(error: Exception) -> str:
    """Return the first line of the message of `error`."""
    return str(error).strip().partition("\n")[0]
