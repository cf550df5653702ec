"""Unit tests of the encoders, nets and augmentation for images, sequences and text."""

import copy
import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from pairfold.data import Augment, FlatPixels, Steps, Summaries, TfIdf, Words
from pairfold.data.dataset import Rows, Split
from pairfold.errors import InputError
from pairfold.nets import CNN, GRU, Attention, Conv1D, attention, conv1d
from pairfold.probes import shift


def make_ragged_sequences(rng, n_rows=9, longest=40):
    sequences = rng.normal(size=(n_rows, longest, 2)).astype(np.float32)
    sequences[np.arange(longest) >= rng.integers(1, longest + 1, (n_rows, 1))] = np.nan
    return sequences


def fit_and_round_trip(encoder, features):
    encoder.fit(Rows.from_features(features))
    return type(encoder)(**json.loads(json.dumps(asdict(encoder))))  # as `predict` gets it


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("net_class", [GRU, Attention, Conv1D])
def test_sequence_prediction_is_independent_of_padding_and_batch(net_class, seed):
    sequences = make_ragged_sequences(np.random.default_rng(seed))
    encoder = fit_and_round_trip(Steps(max_steps=8), sequences)
    torch.manual_seed(seed)
    net = net_class(d_out=3, **encoder.sizes)
    steps, lengths = map(torch.from_numpy, encoder.transform(sequences))
    noisy = torch.cat([steps, steps], 1)
    noisy[torch.arange(noisy.shape[1]) >= lengths[:, None]] = 99
    torch.testing.assert_close(net(noisy, lengths), net(steps, lengths))  # in training too
    with torch.no_grad():
        together = net.eval()(steps, lengths)
        alone = [net(*map(torch.from_numpy, encoder.transform(s[None, ~np.isnan(s[:, 0])]))) for s in sequences]
    torch.testing.assert_close(torch.cat(alone), together)


@pytest.mark.parametrize("net_class", [GRU, Attention])
def test_text_prediction_is_independent_of_longer_texts_in_the_batch(net_class):
    texts = np.array(["a b", "", "b a a new " * 9], object)
    encoder = fit_and_round_trip(Words(), texts[:1].repeat(2))
    net = net_class(d_out=2, **encoder.sizes).eval()
    alone = [net(*map(torch.from_numpy, encoder.transform(texts[[i]]))) for i in range(3)]
    torch.testing.assert_close(torch.cat(alone), net(*map(torch.from_numpy, encoder.transform(texts))))


def test_vocabulary_is_fitted_on_training_rows_only():
    texts = np.array(["Good good film!", "film 好!", "好 unseen unseen"], object)
    encoder = Words()
    encoder.fit(Rows(texts, np.arange(2)))
    assert encoder.words == ["good", "film", "!"]
    tokens, lengths = encoder.transform(np.array(["unseen film", "好好!"], object))
    assert (tokens.tolist(), lengths.tolist()) == ([[1, 3, 0], [1, 1, 4]], [2, 3])


def test_tf_idf_matches_scikit_learn():
    train_texts, new = np.array(["not good", "good good film", "bad film"], object), ["not good at all good"]
    analyzers = [{"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}]
    expected = [
        TfidfVectorizer(sublinear_tf=True, **options).fit(train_texts).transform(new).toarray() for options in analyzers
    ]
    np.testing.assert_allclose(fit_and_round_trip(TfIdf(), train_texts).transform(new).toarray(), np.hstack(expected))


@pytest.mark.parametrize("seed", range(3))
def test_sequence_summary_is_independent_of_other_rows(seed):
    sequences = make_ragged_sequences(np.random.default_rng(seed))
    sequences[0, :, 1] = np.nan  # a channel that one sequence lacks
    encoder = fit_and_round_trip(Summaries(), sequences)
    alone = [encoder.transform(s[None, ~np.isnan(s[:, 0])]) for s in sequences]
    np.testing.assert_allclose(np.concatenate(alone), encoder.transform(sequences), atol=1e-6)
    assert np.isfinite(alone).all()


def test_summaries_resample_and_pixels_average():
    ramp = np.array([[[0], [3], [6], [9], [np.nan]]], np.float32)
    assert Summaries([0.0], [1.0], points=3).transform(ramp)[0, :5].tolist() == [0, 4.5, 9, 4, 4.5]
    image = np.kron([[0, 51], [102, 255]], np.ones((3, 3))).astype(np.uint8)[None, None]
    np.testing.assert_allclose(FlatPixels(2).transform(image), [[0, 0.2, 0.4, 1]], atol=1e-6)


def test_cnn_matches_reference_layers():
    net = CNN(shape=[1, 8, 8], d_out=10)
    first, second, dense, last = (copy.deepcopy(m) for m in net.modules() if hasattr(m, "weight"))
    dense.weight.data = dense.weight.data.view(64, 4, 4, 32).permute(0, 3, 1, 2).flatten(1)
    relu = nn.ReLU()
    reference = nn.Sequential(first, relu, second, relu, nn.MaxPool2d(2), nn.Flatten(), dense, relu, last)
    images = torch.rand(5, 1, 8, 8)
    torch.testing.assert_close(net(images), reference(images))


def test_augmentation_is_sampled_per_image():
    torch.manual_seed(0)
    images = torch.zeros(200, 2, 5, 7)
    images[:, :, 2, 1] = 1

    def get_lit_positions(augment):
        lit = augment(images).nonzero()
        assert len(lit) == 400 and (lit[::2, 2:] == lit[1::2, 2:]).all()
        return set(map(tuple, lit[:, 2:].tolist()))

    assert get_lit_positions(Augment(shift=1)) == {(y, x) for y in (1, 2, 3) for x in (0, 1, 2)}
    assert get_lit_positions(Augment(flip=True)) == {(2, 1), (2, 5)}
    ramps = Augment(crop=0.5)(torch.linspace(0, 1, 40).expand(200, 1, 40, 40))[:, 0, 0]
    spans = ramps[:, -1] - ramps[:, 0]
    assert 0.48 < spans.min() < 0.55 and 0.95 < spans.max() <= 1
    with pytest.raises(InputError, match="augment.crop"):
        Augment(crop=0)


def test_shift_probe_changes_only_test_images():
    images = np.arange(1, 10).reshape(3, 1, 1, 3)
    split = Split(*(Rows(images, np.array([i])) for i in range(3)))
    assert shift(split, pixels=1).score.features.ravel().tolist() == [0, 7, 8]
    assert shift(split, pixels=-2).score.features.ravel().tolist() == [9, 0, 0]
    assert shift(split, pixels=1).fit is split.fit and images.ravel().tolist() == list(range(1, 10))


def test_optimized_layers_match_torch_layers():
    torch.manual_seed(0)
    x, real = torch.randn(5, 9, 16), torch.arange(9) < torch.randint(1, 10, (5, 1))
    layer = Attention(d_out=2, n_channels=1, d_model=16).layers[0]
    torch.testing.assert_close(attention._apply_encoder_layer(layer, x, real), layer(x, src_key_padding_mask=~real))
    for convolution in Conv1D(d_out=2, n_channels=16, d_model=16, n_layers=2).convolutions:
        for steps in (x, torch.randn(5, conv1d.MAX_MATMUL_STEPS + 1, 16)):
            torch.testing.assert_close(conv1d._apply_convolution(convolution, steps), convolution(steps.mT).mT)
