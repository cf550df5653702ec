"""Pretrained backbones for text."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairfold.data.encoders.padding import pad_tokens
from pairfold.pretrained.backbones import Backbone, has_two_towers, map_equal_length_batches
from pairfold.pretrained.hub import load_sentence_config, load_tokenizer
from pairfold.pretrained.sentence_pooling import SentenceConfig

TOKENS_PER_BATCH = 1024


class TextBackbone(Backbone):
    """A text model with its own prompt and pooling."""

    @classmethod
    def from_model(cls, model: Any, name: str, native: bool) -> Backbone | None:
        # Other text towers pool at a fixed position, so that a text's embedding would depend on its padding.
        if has_two_towers(model):
            if model.config.model_type != "clip":
                return None
            model.vision_model = None
        elif model.main_input_name != "input_ids":
            return None
        return cls(model, name, native)

    @staticmethod
    def prepare_inputs(name: str, rows: np.ndarray, native: bool) -> Any:
        return tokenize(name, rows, native)

    def __init__(self, model: Any, name: str, native: bool) -> None:
        super().__init__()
        self.name, self.native = name, native
        config = load_sentence_config(name) if native else SentenceConfig()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.modes, self.n_unpooled = config.modes, 0
        if config.prompt and not config.pools_prompt:
            tokenizer = load_tokenizer(name)
            tokens = tokenizer(config.prompt.lower() if config.lower_case else config.prompt)["input_ids"]
            self.n_unpooled = len(tokens) - (tokens[-1] in tokenizer.all_special_ids)

    def make_example_input(self) -> tuple[Tensor, ...]:
        return (torch.ones(1, 1, dtype=torch.long), torch.ones(1, dtype=torch.long))

    def embed(self, rows: np.ndarray) -> Tensor:
        tokens, lengths = map(torch.from_numpy, tokenize(self.name, rows, self.native))
        return map_equal_length_batches(lambda batch: self(tokens[batch], lengths[batch]), lengths, TOKENS_PER_BATCH)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Map `tokens` (rows, steps), padded after `lengths`, to (rows, features)."""
        tokens = tokens[:, : int(lengths.max())]
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        is_token = positions < lengths[:, None]
        inputs = {"input_ids": tokens.long(), "attention_mask": is_token.long()}
        if has_two_towers(self.model):
            return self.model.get_text_features(**inputs).pooler_output
        hidden = self.model(**inputs).last_hidden_state
        pooling_mask = is_token & (positions >= (lengths[:, None] - 1).clamp(max=self.n_unpooled))  # at least one token
        return torch.cat([_pool_tokens(mode, hidden, pooling_mask[..., None]) for mode in self.modes], dim=1)


def tokenize(name: str, texts: np.ndarray, native: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the token ids of `texts` for the backbone `name`, padded at the end, and each text's length."""
    tokenizer, config = load_tokenizer(name), load_sentence_config(name) if native else SentenceConfig()
    prompted = [(config.prompt + text).lower() if config.lower_case else config.prompt + text for text in texts]
    limit = min(config.max_tokens, tokenizer.model_max_length)
    return pad_tokens(tokenizer(prompted, truncation=True, max_length=limit)["input_ids"])


def _pool_tokens(mode: str, hidden: Tensor, mask: Tensor) -> Tensor:
    """Pool `hidden` (rows, tokens, width) to (rows, width) by `mode`, over the tokens in `mask` (rows, tokens, 1)."""
    if mode == "max":
        return hidden.masked_fill(~mask, -torch.inf).amax(1)
    positions = mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)[:, None]
    weights = {
        "cls": mask & (mask.cumsum(1) == 1),
        "lasttoken": positions == positions.amax(1, keepdim=True),
        "weightedmean": positions,
    }.get(mode, mask)
    total = weights.sum(1)
    return (hidden.masked_fill(~mask, 0) * weights).sum(1) / (total.sqrt() if "sqrt" in mode else total)
