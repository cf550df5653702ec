"""A backbone's features equal those of its library, on tiny models with random weights."""

import json

import numpy as np
import pytest
import torch
import transformers as hf

from pairfold.errors import InputError
from pairfold.nets import FineTuned
from pairfold.pretrained.backbones import load_backbone
from pairfold.pretrained.frozen import embed
from pairfold.pretrained.hub import list_backbone_files
from pairfold.pretrained.texts import tokenize

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": SQUARE}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "good", "bad", "film", "query", ":", "[MASK]", "[SEP]"]
TEXTS = np.array(["good film bad film", "bad", "film good"], object)


def make_clip():
    text = TINY | {"vocab_size": len(WORDS), "bos_token_id": 2, "eos_token_id": 9, "pad_token_id": 0}
    return hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=PATCHES, projection_dim=8))


def embed_unmasked(model, pixels):
    model.config.mask_ratio = 0.0
    return model(pixels).last_hidden_state.mean(1)


def embed_pooled(model, pixels):
    return model(pixels).pooler_output.flatten(1)


def embed_with_image_tower(model, pixels):
    return model.get_image_features(pixels).pooler_output


IMAGE_MODELS = {
    "mobilevit": (
        lambda: hf.MobileViTModel(
            hf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, num_attention_heads=2)
        ),
        lambda: hf.MobileViTImageProcessorPil(**CROPPED),
        embed_pooled,
    ),
    "efficientnet": (
        lambda: hf.EfficientNetModel(
            hf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128)
        ),
        lambda: hf.EfficientNetImageProcessorPil(size=SQUARE, rescale_offset=True, rescale_factor=2 / 255),
        embed_pooled,
    ),
    "resnet": (
        lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
        lambda: hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
        embed_pooled,
    ),
    "vit_mae": (
        lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**PATCHES)),
        lambda: hf.ViTImageProcessorPil(size=SQUARE),
        embed_unmasked,
    ),
    "vit_classifier": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**PATCHES)),
        lambda: hf.ViTImageProcessorPil(size=SQUARE),
        lambda model, pixels: model.vit(pixels).last_hidden_state[:, 0],
    ),
    "dinov2": (
        lambda: hf.Dinov2Model(hf.Dinov2Config(**PATCHES)),
        lambda: hf.BitImageProcessorPil(**CROPPED),
        embed_pooled,
    ),
    "clip": (make_clip, lambda: hf.CLIPImageProcessorPil(**CROPPED), embed_with_image_tower),
    "siglip": (
        lambda: hf.SiglipModel(hf.SiglipConfig(text_config=TINY | {"vocab_size": 10}, vision_config=PATCHES)),
        lambda: hf.SiglipImageProcessorPil(size=SQUARE),
        embed_with_image_tower,
    ),
}


def save_backbone(directory, model, preprocessor):
    """Save `model` and `preprocessor` in `directory`, with weights large enough that the input affects the output."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            layer.reset_parameters()
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    model.eval().save_pretrained(directory)
    preprocessor.save_pretrained(directory)
    return str(directory)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def tokenizer():
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


@pytest.fixture
def bert(tmp_path, tokenizer):
    model = hf.BertModel(hf.BertConfig(vocab_size=len(WORDS), **TINY))
    save_backbone(tmp_path, model, tokenizer)
    (tmp_path / "1_Pooling").mkdir()
    return model


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_backbone_uses_native_preprocessing_and_pooling(tmp_path, name):
    make_model, make_processor, compute_features = IMAGE_MODELS[name]
    model, processor = make_model(), make_processor()
    directory = save_backbone(tmp_path, model, processor)
    images = np.random.default_rng(0).integers(256, size=(3, 3, 6, 6), dtype=np.uint8).repeat(8, 2).repeat(8, 3)
    with torch.no_grad():
        expected = compute_features(model, processor(list(images), return_tensors="pt")["pixel_values"]).numpy()
    between_images = np.abs(expected[0] - expected[1]).max()
    assert np.abs(embed(directory, "images", images) - expected).max() < between_images / 100

    net = FineTuned(backbone=directory, kind="images", d_out=2).eval()  # augmented images come as fractions
    features = net.backbone(torch.tensor(images) / 255)
    assert features.requires_grad and np.abs(features.detach().numpy() - expected).max() < between_images / 100


def test_without_native_the_last_layer_is_averaged_over_the_whole_image(tmp_path):
    make_model, make_processor, _ = IMAGE_MODELS["dinov2"]
    model, processor = make_model(), make_processor()
    images = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    directory = save_backbone(tmp_path, model, processor)
    inputs = processor(list(images), do_resize=False, return_tensors="pt")
    expected = model(**inputs).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(embed(directory, "images", images, native=False), expected, atol=1e-5)


def test_clip_embeds_text(tmp_path, tokenizer):
    directory = save_backbone(tmp_path, model := make_clip(), tokenizer)
    inputs = tokenizer(list(TEXTS), padding=True, return_tensors="pt", return_token_type_ids=False)
    expected = model.get_text_features(**inputs).pooler_output.detach()
    np.testing.assert_allclose(embed(directory, "text", TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda h: torch.cat([h.amax(0), h.mean(0)]),
        ),
        ({"pooling_mode": "lasttoken"}, lambda h: h[-1]),
        ({"pooling_mode": ["mean_sqrt_len_tokens"]}, lambda h: h.sum(0) / len(h) ** 0.5),
        ({"pooling_mode": "weightedmean"}, lambda h: np.average(h, 0, range(1, len(h) + 1))),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda h: h[3:].mean(0)),
    ],
)
@torch.no_grad()
def test_sentence_model_uses_native_prompt_and_pooling(tmp_path, bert, tokenizer, pooling, pool):
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    prompts = {"prompts": {"other": "bad ", "query": "query: "}, "default_prompt_name": "query"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))

    def compute_hidden_states(text):
        return bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]

    directory, expected = str(tmp_path), np.stack([pool(compute_hidden_states(f"query: {text}")) for text in TEXTS])
    np.testing.assert_allclose(embed(directory, "text", TEXTS), expected, atol=1e-5)
    padded = map(torch.from_numpy, tokenize(directory, TEXTS))
    np.testing.assert_allclose(load_backbone(directory, "text").eval()(*padded), expected, atol=1e-5)
    plain = np.stack([compute_hidden_states(text).mean(0) for text in TEXTS])
    np.testing.assert_allclose(embed(directory, "text", TEXTS, native=False), plain, atol=1e-5)


def test_non_default_pooling_is_fingerprinted_and_unknown_pooling_is_rejected(tmp_path, bert):
    file = tmp_path / "1_Pooling" / "config.json"
    file.write_text('{"pooling_mode": "mean"}')
    assert file not in list_backbone_files(str(tmp_path))
    file.write_text('{"pooling_mode": "cls"}')
    assert file in list_backbone_files(str(tmp_path)) and file not in list_backbone_files(str(tmp_path), native=False)
    file.write_text('{"pooling_mode": "median"}')
    with pytest.raises(InputError, match="pooling 'median'"):
        embed(str(tmp_path), "text", TEXTS)
