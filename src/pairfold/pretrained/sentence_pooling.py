"""The tokenization, prompt and pooling settings in a sentence-transformers model's config files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairfold.errors import InputError

MAX_TOKENS = 256
POOLING_FILE, PROMPTS_FILE, TOKENIZATION_FILE = (
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
)
# Each pooling mode with its flag in older config files, in the order in which the results are concatenated.
POOLING_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class SentenceConfig:
    """How a text is tokenized and pooled. The defaults apply to a model without such files."""

    modes: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    max_tokens: int = MAX_TOKENS
    lower_case: bool = False


def read_sentence_config(files: dict[str, Path]) -> SentenceConfig:
    """Parse the config `files`, given by file name."""
    pooling, prompts, tokenization = (
        _read_settings(files.get(file)) for file in (POOLING_FILE, PROMPTS_FILE, TOKENIZATION_FILE)
    )
    modes = pooling.get("pooling_mode") or [mode for mode, flag in POOLING_MODES.items() if pooling.get(flag)] or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if unknown := set(modes) - POOLING_MODES.keys():
        raise InputError(
            f"{files[POOLING_FILE]} asks for the pooling '{min(unknown)}'. Choose from: {', '.join(POOLING_MODES)}."
        )
    return SentenceConfig(
        modes,
        (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or "",
        pooling.get("include_prompt", True),
        min(MAX_TOKENS, tokenization.get("max_seq_length") or MAX_TOKENS),
        bool(tokenization.get("do_lower_case")),
    )


def _read_settings(path: Path | None) -> dict[str, Any]:
    """Read the JSON object at `path`, or return an empty one if `path` is None."""
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
