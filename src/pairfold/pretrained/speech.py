"""Frozen backbones for audio. Their features are the mean over time of each layer."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu

from pairfold.data.mel import SAMPLE_RATE
from pairfold.errors import InputError
from pairfold.pretrained.backbones import Backbone, map_equal_length_batches
from pairfold.pretrained.hub import load_feature_extractor

FRAME_SAMPLES = 320  # these models output a frame every 20 ms
MAX_CHUNK_SAMPLES = 30 * SAMPLE_RATE  # Whisper's limit; attention is also quadratic in the length
FRAMES_PER_BATCH = 256  # more gain nothing on a CPU


class SpeechBackbone(Backbone):
    """A speech model. Batches are never padded: wav2vec 2.0 normalises over all its input, and Whisper has no mask."""

    @classmethod
    def from_model(cls, model: Any, name: str, native: bool) -> Backbone | None:
        if model.main_input_name not in ("input_values", "input_features"):
            return None
        return (WhisperBackbone if model.config.model_type == "whisper" else SpeechBackbone)(model, name, native)

    def __init__(self, model: Any, name: str, native: bool) -> None:
        super().__init__()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.extractor, self.layers = load_feature_extractor(name), slice(None) if native else slice(-1, None)
        if (rate := self.extractor.sampling_rate) != SAMPLE_RATE:
            raise InputError(
                f"the backbone '{name}' expects audio at {rate} Hz, and clips are resampled to {SAMPLE_RATE}."
            )

    def embed(self, rows: np.ndarray) -> Tensor:
        """Return the features (clips, layers, width) of `rows`. A long clip is averaged over equal chunks."""
        n_chunks = [math.ceil(len(clip) / MAX_CHUNK_SAMPLES) for clip in rows]
        chunks = [chunk for clip, n in zip(rows, n_chunks, strict=True) for chunk in np.array_split(clip, n)]
        n_frames = torch.tensor([max(2, math.ceil(len(chunk) / FRAME_SAMPLES)) for chunk in chunks])

        def compute_features(batch: Tensor) -> Tensor:
            """Embed the chunks at the indices `batch`, each padded with silence to a whole frame in any batch."""
            n_samples = FRAME_SAMPLES * int(n_frames[batch[0]])
            waveforms = [np.pad(chunks[i], (0, n_samples - len(chunks[i]))) for i in batch.tolist()]
            return torch.stack([states.mean(1) for states in self.compute_hidden_states(waveforms)[self.layers]], dim=1)

        features = map_equal_length_batches(compute_features, n_frames, FRAMES_PER_BATCH)
        return torch.stack([clip_features.mean(0) for clip_features in features.split(n_chunks)])

    def compute_hidden_states(self, waveforms: list[np.ndarray]) -> list[Tensor]:
        """Return the first layer's input and each layer's output for `waveforms`, each (clips, frames, width)."""
        inputs = self.extractor(waveforms, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return self.model(**inputs, output_hidden_states=True).hidden_states


class WhisperBackbone(SpeechBackbone):
    """The encoder of Whisper."""

    def compute_hidden_states(self, waveforms: list[np.ndarray]) -> list[Tensor]:
        """Run the layers on `waveforms` directly, since the encoder's `forward` pads every clip to 30 seconds."""
        inputs = self.extractor(waveforms, sampling_rate=SAMPLE_RATE, max_length=len(waveforms[0]), return_tensors="pt")
        x = gelu(self.model.conv2(gelu(self.model.conv1(inputs["input_features"])))).mT.contiguous()
        states = [x + self.model.embed_positions.weight[: x.shape[1]]]
        for layer in self.model.layers:
            states.append(layer(states[-1], None))
        return [*states[:-1], self.model.layer_norm(states[-1])]
