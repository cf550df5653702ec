"""Time the frozen speech backbone against a plain loop, and a default audio run.

Imports and loading weights are not timed.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut
from threadpoolctl import threadpool_limits

from benchmarks.printing import print_header, print_row
from benchmarks.timing import time_pairfold
from pairfold.data import LayerMix, load_audio
from pairfold.data.dataset import Dataset, Rows
from pairfold.data.kind import get_data_kind
from pairfold.data.mel import SAMPLE_RATE
from pairfold.execution.feature_cache import ROWS_PER_FILE
from pairfold.pretrained.frozen import embed

SAMPLES_PER_FRAME = 320  # Whisper's stride


def make_peer_embedder(backbone: str) -> Callable[[np.ndarray], np.ndarray]:
    """Load `backbone`, and return a function that embeds clips one at a time.

    Whisper's position embeddings are truncated to each clip, so that the peer pads no more than pairfold does.
    """
    model = transformers.AutoModel.from_pretrained(backbone, dtype="float32").eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(backbone)
    is_whisper = model.config.model_type == "whisper"
    if is_whisper:
        model = model.encoder
        positions = model.embed_positions.weight

    def embed_clip(clip: np.ndarray) -> torch.Tensor:
        """Return each layer's mean over time for `clip`."""
        options = {}
        if is_whisper:
            n_frames = model.config.max_source_positions = -(-len(clip) // SAMPLES_PER_FRAME)
            model.embed_positions = torch.nn.Embedding.from_pretrained(positions[:n_frames])
            options = {"max_length": SAMPLES_PER_FRAME * n_frames}
        inputs = extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)
        return torch.cat(model(**inputs, output_hidden_states=True).hidden_states).mean(1)

    return lambda clips: torch.stack([embed_clip(clip) for clip in clips]).numpy()


def embed_with_pairfold(backbone: str, clips: np.ndarray) -> np.ndarray:
    """Embed `clips` with `backbone` as a run does: sorted by length, in chunks of `ROWS_PER_FILE`."""
    order = np.argsort([len(clip) for clip in clips])
    chunks = [order[start : start + ROWS_PER_FILE] for start in range(0, len(clips), ROWS_PER_FILE)]
    return np.concatenate([embed(backbone, "audio", clips[chunk]) for chunk in chunks])[order.argsort()]


def score_features(features: np.ndarray, dataset: Dataset) -> float:
    """Return the leave-one-speaker-out accuracy of a linear model on `features`, the embeddings of `dataset`."""
    scores = []
    for train, test in LeaveOneGroupOut().split(features, groups=dataset.groups):
        encoder = LayerMix()
        encoder.fit(Rows(features, train))
        model = RidgeClassifier(100).fit(encoder.transform(features[train]), dataset.targets[train])
        scores.append(model.score(encoder.transform(features[test]), dataset.targets[test]))
    return float(np.mean(scores))


def time_embedders(backbone: str, dataset: Dataset) -> None:
    """Print the CPU time and accuracy of pairfold and the peer when they embed `dataset` with `backbone`."""
    seconds, scores = [], []
    for embedder in (partial(embed_with_pairfold, backbone), make_peer_embedder(backbone)):
        with threadpool_limits(1), torch.inference_mode():
            embedder(dataset.features[:2])  # warm-up
            start = time.process_time()
            features = embedder(dataset.features)
            seconds.append(time.process_time() - start)
        scores.append(score_features(features, dataset))
    print_row(f"{backbone}, {len(dataset)} clips", *seconds, seconds[1] / seconds[0], *scores)


def run_suite(tables: Path | None) -> None:
    """Run on the clips DIGIT/SPEAKER/TAKE.wav in `audio/spoken_digits`, beside the directory `tables`."""
    if tables is None or not (directory := tables.resolve().parent / "audio" / "spoken_digits").is_dir():
        print("Skipped: this suite requires audio/spoken_digits beside the --tables directory.")
        return
    print_header("frozen backbone, one core", "pairfold, s", "a plain loop, s", "speed-up", "accuracy", "the loop's")
    time_embedders(str(get_data_kind("audio").backbone), load_audio(path=str(directory), group="folder"))

    run = time_pairfold("compare", "dataset=audio", f"dataset.path={directory}", "dataset.group=folder")
    print_header("spoken digits by speaker", "accuracy", "in each fold", "seconds")
    for name, model in run.result["models"].items():
        print_row(name, model["mean"], ", ".join(f"{score:.2f}" for score in model["scores"]), model["seconds"])
    print_row(f"the whole run: {run.result['verdict']['outcome']}", "", "", run.seconds)
