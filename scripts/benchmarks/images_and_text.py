"""Time the digits CNN and the frozen image and text backbones against plain loops.

Imports and loading weights are not timed.
"""

import re
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers
from sklearn.datasets import load_sample_image
from sklearn.datasets._base import load_descr
from threadpoolctl import threadpool_limits

from benchmarks.printing import print_header, print_row
from benchmarks.timing import time_pairfold, time_peer
from pairfold.data.kind import get_data_kind
from pairfold.pretrained.frozen import embed

Embedder = Callable[[np.ndarray], np.ndarray]


def make_image_embedder(backbone: str) -> Embedder:
    """Load `backbone`, and return a plain loop that embeds images in batches of 32."""
    model = transformers.AutoModel.from_pretrained(backbone).eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]

    def embed_images(images: np.ndarray) -> np.ndarray:
        """Return the pooled output for each of `images`."""
        batches = torch.from_numpy(images).split(32)
        return torch.cat([model((x / 255 - mean) / std).pooler_output.flatten(1) for x in batches]).numpy()

    return embed_images


def make_text_embedder(backbone: str) -> Embedder:
    """Load `backbone`, and return a plain loop that embeds texts in batches of 32."""
    model = transformers.AutoModel.from_pretrained(backbone).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)

    def embed_batch(texts: np.ndarray) -> torch.Tensor:
        """Return the mean token embedding of each of `texts`."""
        inputs = tokenizer(list(texts), padding=True, truncation=True, max_length=256, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        return (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)

    return lambda texts: torch.cat([embed_batch(texts[i : i + 32]) for i in range(0, len(texts), 32)]).numpy()


def make_images() -> np.ndarray:
    """Return random crops of scikit-learn's sample photograph."""
    photo = load_sample_image("china.jpg").transpose(2, 0, 1)
    corners = np.random.default_rng(0).integers(260, size=(192, 2))
    return np.stack([photo[:, top : top + 160, left : left + 160] for top, left in corners])


def make_texts() -> np.ndarray:
    """Return the sentences of scikit-learn's dataset descriptions, repeated 12 times."""
    names = ("twenty_newsgroups", "lfw", "kddcup99", "rcv1", "digits", "iris", "covtype")
    descriptions = " ".join(load_descr(f"{name}.rst") for name in names)
    sentences = re.findall(r"[A-Z][\w ,'()-]{20,}\.", " ".join(descriptions.split()))
    return np.array(sentences * 12, object)


def time_digits_cnn(n_cores: int) -> None:
    """Print the time and accuracy of pairfold and the peer on the digits with `n_cores` cores."""
    run = time_pairfold("train", "experiment=digits", "probes=[]", f"n_jobs={n_cores}")
    start, end = ((run.run_directory / name).stat().st_mtime for name in ("config.yaml", "result.json"))
    seconds, score = end - start, run.result["models"]["cnn"]["mean"]
    peer_seconds, peer_score = map(float, time_peer("digits", n_cores).stdout.split())
    print_row(f"{n_cores} of the cores", seconds, peer_seconds, peer_seconds / seconds, score, peer_score)


def time_embedders(kind: str, rows: np.ndarray, make_peer: Callable[[str], Embedder]) -> None:
    """Print how long pairfold and the result of `make_peer` take to embed `rows` with the backbone for `kind`."""
    backbone = str(get_data_kind(kind).backbone)
    seconds, features = [], []
    for embedder in (partial(embed, backbone, kind), make_peer(backbone)):
        with threadpool_limits(1), torch.inference_mode():
            embedder(rows[:32])  # warm-up
            start = time.perf_counter()
            features.append(embedder(rows))
            seconds.append(time.perf_counter() - start)
    max_difference = float(np.abs(features[0] - features[1]).max())
    print_row(f"{backbone}, {len(rows)} {kind}", *seconds, seconds[1] / seconds[0], max_difference)


def run_suite() -> None:
    """Time the CNN, then the frozen backbones."""
    print_header("digits CNN, 5 folds", "pairfold, s", "a hand-written loop, s", "speed-up", "accuracy", "the loop's")
    for n_cores in (1, 2):
        time_digits_cnn(n_cores)

    print_header(
        "frozen backbone, one core", "pairfold, s", "a plain loop, s", "speed-up", "largest feature difference"
    )
    time_embedders("images", make_images(), make_image_embedder)
    time_embedders("text", make_texts(), make_text_embedder)
