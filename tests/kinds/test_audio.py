"""Audio data: file decoding, encoders, frozen speech models, and an end-to-end run."""

import json
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
import transformers

from pairfold.cli import main
from pairfold.data import LayerMix, MelSteps, MelSummaries, Spectrogram, audio, load_audio, load_images
from pairfold.data.dataset import Rows
from pairfold.data.mel import SAMPLE_RATE, compute_log_mel, compute_spectrograms
from pairfold.errors import InputError
from pairfold.pretrained import speech
from pairfold.pretrained.frozen import embed

PITCHES = {"high": 1800, "low": 400}


def make_tone(hertz, seconds=0.3, rate=SAMPLE_RATE, seed=0):
    times = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.01, len(times))
    return (0.3 * np.sin(2 * np.pi * hertz * times) + noise).astype(np.float32)


def as_clips(*clips):
    return np.fromiter(clips, object)


def write_clip(path, samples, rate=SAMPLE_RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    """CLASS/SPEAKER/TAKE.wav, of unequal lengths. One low tone is mislabelled as high."""
    root, rng = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for seed, (label, speaker, take) in enumerate((a, b, c) for a in PITCHES for b in "wxyz" for c in range(6)):
        hertz = PITCHES["low" if seed == 0 else label] * rng.uniform(0.95, 1.05)
        write_clip(root / label / speaker / f"{take}.wav", make_tone(hertz, rng.uniform(0.1, 0.3), 8000, seed), 8000)
    return root


@pytest.fixture
def clip_directory(tmp_path):
    for label, hertz in PITCHES.items():
        for take in range(2):
            write_clip(tmp_path / "clips" / label / f"{take}.wav", make_tone(hertz, seed=take))
    return tmp_path / "clips"


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    """Tiny speech models with random weights, each with its directory."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    wav2vec2 = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embeddings=16, **sizes)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    whisper = transformers.WhisperConfig(d_model=16, init_std=0.3, **sizes)
    models = {
        "wav2vec2": (transformers.Wav2Vec2Model(wav2vec2), transformers.Wav2Vec2FeatureExtractor()),
        "whisper": (transformers.WhisperModel(whisper), transformers.WhisperFeatureExtractor()),
    }
    saved = {}
    for name, (model, extractor) in models.items():
        path = tmp_path_factory.mktemp(name)
        model.eval().save_pretrained(path), extractor.save_pretrained(path)
        saved[name] = str(path), model, extractor
    return saved


@pytest.mark.parametrize(
    ("name", "rate", "n_channels", "subtype"),
    [
        ("a.wav", 8000, 1, "PCM_U8"),
        ("a.WAV", 96000, 6, "PCM_24"),
        ("año 1.wav", 44101, 2, "DOUBLE"),
        ("a.flac", 22050, 2, None),
        ("a.ogg", 44100, 2, "VORBIS"),
        ("a.ogg", 48000, 1, "OPUS"),
        ("a.mp3", 32000, 2, None),
    ],
)
def test_clip_decodes_equally_from_every_format(tmp_path, name, rate, n_channels, subtype):
    write_clip(tmp_path / name, np.tile(make_tone(440, 1, rate)[:, None], n_channels), rate, subtype=subtype)
    [chunk] = audio.read_new_clips(tmp_path, {})
    [clip] = chunk.features
    assert (
        clip.dtype == np.float32
        and len(clip) == pytest.approx(SAMPLE_RATE, abs=2)
        and [*chunk.passthrough.file] == [name]
    )
    assert np.abs(np.fft.rfft(clip, SAMPLE_RATE)).argmax() == 440 and clip.std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


def test_all_channels_are_mixed_to_mono(tmp_path):
    [chunk] = audio.read_new_clips(write_clip(tmp_path / "a.wav", np.c_[np.zeros(SAMPLE_RATE), make_tone(440, 1)]), {})
    assert np.abs(np.fft.rfft(chunk.features[0])).argmax() == 440


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
@pytest.mark.parametrize("fault", ["no bytes", "no samples", "text", "half"])
def test_corrupt_or_empty_clip_error_names_the_file(clip_directory, suffix, fault):
    path = write_clip(clip_directory / "low" / f"bad.{suffix}", make_tone(400, 0 if fault == "no samples" else 4))
    content = path.read_bytes()
    path.write_bytes(
        {"no bytes": b"", "text": b"not sound " * 99, "half": content[: len(content) // 2]}.get(fault, content)
    )
    with pytest.raises(InputError, match=f"low/bad.{suffix} cannot be read as audio"):
        load_audio(path=str(clip_directory))


def test_nan_samples_are_rejected_and_streamed_wav_is_read(clip_directory):
    streamed = bytearray((clip_directory / "low" / "0.wav").read_bytes())
    streamed[4:8] = streamed[40:44] = b"\xff" * 4  # the sizes that a program gives when it writes to a pipe
    (clip_directory / "low" / "0.wav").write_bytes(streamed)
    assert {len(clip) for clip in load_audio(path=str(clip_directory)).features} == {4800}
    write_clip(clip_directory / "low" / "nan.wav", np.r_[make_tone(400), np.nan], subtype="FLOAT")
    with pytest.raises(InputError, match="nan.wav.*NaN"):
        load_audio(path=str(clip_directory))


def test_duration_limits_are_checked_before_decoding(clip_directory, monkeypatch):
    monkeypatch.setattr(audio, "_decode_clip", None)
    write_clip(clip_directory / "low" / "long.wav", np.zeros(6010), 10)
    with pytest.raises(InputError, match="long.wav lasts 601.0 s, and the limit is 10 minutes"):
        load_audio(path=str(clip_directory))
    with pytest.raises(InputError, match="long.wav lasts"):
        next(audio.read_new_clips(clip_directory, {}))
    for name in ["long", *range(144)]:
        write_clip(clip_directory / "low" / f"{name}.wav", np.zeros(6000), 10)
    with pytest.raises(InputError, match="24.2 hours of audio, and the limit is 24"):
        load_audio(path=str(clip_directory))


def test_missing_soundfile_error_names_the_extra(clip_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(InputError, match=r"pairfold\[audio\]"):
        load_audio(path=str(clip_directory))


def test_duplicates_are_grouped_and_fingerprint_covers_every_sample(clip_directory):
    shutil.copy(clip_directory / "low" / "0.wav", clip_directory / "low" / "copy.wav")
    before = load_audio(path=str(clip_directory))
    assert before.groups[2] == before.groups[4] != before.groups[3]
    assert before.fingerprint == load_audio(path=str(clip_directory), n_jobs=2).fingerprint
    write_clip(clip_directory / "high" / "0.wav", np.where(np.arange(4800) == 2000, 0.9, before.features[0]))
    assert load_audio(path=str(clip_directory)).fingerprint != before.fingerprint


def test_wrong_data_kind_error_suggests_overrides(pairfold, clip_directory, stripes):
    (clip_directory / "cover.jpg").touch()
    assert f"dataset=audio dataset.path={clip_directory}" in pairfold("compare", clip_directory, status=2).err
    assert (
        "dataset=audio"
        in pairfold("compare", "dataset=table", f"dataset.path={clip_directory}", "dataset.target=y", status=2).err
    )
    assert "dataset=images" in pairfold("compare", stripes, status=2).err
    with pytest.raises(InputError, match="dataset=audio"):
        load_images(path=str(clip_directory))
    with pytest.raises(InputError, match="holds no clips.*dataset=images"):
        load_audio(path=str(stripes))
    with pytest.raises(InputError, match="subdirectory for each") as error:
        load_audio(path=str(clip_directory / "low"))
    assert "dataset=" not in str(error.value)


def test_new_clips_are_read_in_chunks_of_bounded_duration(tones, monkeypatch):
    monkeypatch.setattr(audio, "SECONDS_PER_CHUNK", 10)
    chunks, dataset = list(audio.read_new_clips(tones, {})), load_audio(path=str(tones))
    assert len(chunks) > 4 and [file for chunk in chunks for file in chunk.passthrough.file] == dataset.row_names
    assert all(map(np.array_equal, (clip for chunk in chunks for clip in chunk.features), dataset.features))


def test_spectrogram_matches_transformers():
    from transformers.audio_utils import mel_filter_bank, spectrogram

    filters = mel_filter_bank(257, 40, 0, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="htk")
    settings = {"fft_length": 512, "power": 2.0, "pad_mode": "constant", "mel_filters": filters, "log_mel": "dB"}
    expected = spectrogram(make_tone(700), np.hanning(400), 400, 160, **settings).T
    frames, level = compute_log_mel(make_tone(700), 40)
    np.testing.assert_allclose(level + 80 * (frames - 1), expected, atol=0.01)
    low, high = compute_spectrograms(as_clips(make_tone(300), make_tone(5000)), 32, 8)[:, 0].mean(2).argmax(1)
    assert high < 16 < low  # rows count from the top


@pytest.mark.parametrize("encoder", [MelSummaries, Spectrogram, MelSteps])
def test_encoders_handle_extreme_clips_without_padding_memory(encoder):
    extreme = [np.zeros(900, np.float32), np.ones(1, np.float32), 1e9 * make_tone(500), 1e-30 * make_tone(500)]
    clips, encoder = (
        as_clips(*extreme, *(make_tone(300 + i, 0.05, seed=i) for i in range(200)), make_tone(500, 60)),
        encoder(),
    )
    tracemalloc.start()
    encoder.fit(Rows.from_features(clips))
    encoded = encoder.transform(clips)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * clips[-1].nbytes  # padded to the longest, the spectrograms alone would take 50 times as much
    values = encoded[0][np.arange(4)] if isinstance(encoded, tuple) else encoded
    assert np.isfinite(values).all()


def test_summaries_ignore_silence_but_keep_level_and_background():
    samples, hum = make_tone(500) * np.hanning(4800).astype(np.float32), make_tone(3000, 1.3) / 100
    clips = as_clips(samples, np.pad(samples, 8000), samples / 10, np.pad(samples, 8000) + hum)
    plain, padded, quiet, humming = MelSummaries(mean=[0], spread=[1]).transform(clips)
    np.testing.assert_allclose(padded[:120], plain[:120], atol=0.01)
    np.testing.assert_allclose(quiet[:-2], plain[:-2], atol=1e-4)
    assert quiet[-2] == pytest.approx(plain[-2] - 20, abs=0.01) and (humming - padded)[-42:-2].max() > 0.3


@pytest.mark.parametrize("setting", [{"bands": 0}, {"bands": None}, {"parts": 1.5}, {"trim": -30}])
def test_invalid_encoder_setting_is_rejected(setting):
    with pytest.raises(InputError, match=f"`{next(iter(setting))}`"):
        MelSummaries(**setting).fit(Rows.from_features(as_clips(make_tone(500))))


def test_layer_mix_standardizes_with_training_statistics():
    features = np.random.default_rng(0).normal(size=(30, 3, 4)) * np.array([1, 1000, 0.001])[:, None]
    standard = (features[20:] - features[:20].mean(0)) / features[:20].std(0)
    for layers, expected in ((None, standard.mean(1)), (1, standard[:, 1]), ([0, 2], standard[:, ::2].mean(1))):
        (mix := LayerMix(layers=layers)).fit(Rows(features, np.arange(20)))
        np.testing.assert_allclose(mix.transform(features[20:]), expected, atol=1e-5)
    for layers in (3, [], ["last"]):
        with pytest.raises(InputError, match="gives 0 to 2"):
            LayerMix(layers=layers).fit(Rows.from_features(features))


@pytest.mark.parametrize("name", ["wav2vec2", "whisper"])
def test_clip_embedding_is_independent_of_its_batch(backbones, name):
    lengths = [1, 399, 3200, 3100, 3000, 3201, 9000, 3150]
    clips = as_clips(
        *(10.0 ** -(i % 3) * make_tone(300 * (i + 1), n / SAMPLE_RATE, seed=i) for i, n in enumerate(lengths))
    )
    together = embed(backbones[name][0], "audio", clips)
    alone = np.concatenate([embed(backbones[name][0], "audio", clips[i : i + 1]) for i in range(len(clips))])
    assert together.shape == (8, 3, 16) and np.abs(together[2] - together[3]).max() > 1e-3
    np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.parametrize(("name", "seconds"), [("wav2vec2", 0.5), ("whisper", 30)])
def test_embedding_matches_the_model_hidden_states(backbones, name, seconds):
    (path, model, extractor), clip = backbones[name], make_tone(500, seconds)
    model = model.encoder if name == "whisper" else model
    with torch.no_grad():
        output = model(**extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt"), output_hidden_states=True)
    expected = torch.stack(output.hidden_states, dim=1).mean(2)
    np.testing.assert_allclose(embed(path, "audio", as_clips(clip)), expected, atol=1e-5)
    np.testing.assert_allclose(embed(path, "audio", as_clips(clip), native=False), expected[:, -1:], atol=1e-5)


def test_long_clip_embedding_averages_all_chunks(backbones, monkeypatch):
    monkeypatch.setattr(speech, "MAX_CHUNK_SAMPLES", SAMPLE_RATE)
    parts = [make_tone(hertz, 1) for hertz in (300, 900, 2700)]
    features = embed(backbones["whisper"][0], "audio", as_clips(np.concatenate(parts), *parts))
    np.testing.assert_allclose(features[0], features[1:].mean(0), atol=1e-5)


def test_speech_backbone_rejects_images(backbones):
    with pytest.raises(InputError, match="does not read images"):
        embed(backbones["whisper"][0], "images", np.zeros((1, 3, 8, 8), np.uint8))


@pytest.mark.extended
def test_audio_run_reports_resumes_and_predicts(compare, predict, tones, backbones, capsys):
    overrides = [
        "dataset=audio",
        f"dataset.path={tones}",
        "dataset.group=folder",
        f"model.backbone={backbones['whisper'][0]}",
    ]
    run, result = compare(*overrides, "trainer.max_epochs=12", "batch_size=8", "model.n_estimators=10")
    assert "48 clips" in capsys.readouterr().out and result["verdict"] and result["design"]["n_groups"] == 4
    assert list(result["models"]) == ["pretrained_head", "cnn", "logistic", "extra_trees"]
    assert all(model["mean"] > 0.75 for model in result["models"].values()), result["models"]
    with np.load(run / "logistic" / "pictures.npz") as diagnostics:
        index = list(diagnostics["mistake_rows"]).index("high/w/0.wav")
        assert diagnostics["mistake_images"][index, 0].mean(1).argmax() > 36  # its low tone, near the bottom
    assert "most confident misclassifications" in (run / "report.html").read_text()

    shutil.rmtree(run / "pretrained_head")
    assert main(["resume", str(run)]) == 0
    resumed = json.loads((run / "result.json").read_text())["models"]["pretrained_head"]
    assert resumed["scores"] == result["models"]["pretrained_head"]["scores"]

    for i, hertz in enumerate(PITCHES.values()):
        write_clip(run.parent / "new" / f"{i}.flac", make_tone(hertz, 0.2, 8000), 8000)
    for model in ("pretrained_head", "cnn", "logistic"):
        predicted = predict(run, run.parent / "new", model)
        assert [*predicted.file] == ["0.flac", "1.flac"] and [*predicted.prediction] == [*PITCHES]


@pytest.mark.parametrize(("rate", "channel_count"), [(44100, 2), (48000, 1), (22050, 2), (16000, 1), (8000, 1)])
@pytest.mark.parametrize("starts_silent", [False, True])
def test_variable_bit_rate_mp3_without_xing_header_is_decoded_whole(rate, channel_count, starts_silent, tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (3 * rate, channel_count))
    samples[slice(rate) if starts_silent else slice(rate // 4, None)] = 0
    data = write_clip(tmp_path / "tagged.mp3", samples, rate, bitrate_mode="VARIABLE").read_bytes()
    audio_start = data.index(data[:2], data.index(b"LAME") + 36)  # the frame after the Xing header's
    id3_tag = b"ID3\3\0\0\0\0\1\0" + bytes(128)
    (tmp_path / "streamed.mp3").write_bytes(id3_tag + data[audio_start:])
    [chunk] = audio.read_new_clips(tmp_path, {})
    streamed, tagged = chunk.features
    assert len(tagged) == 3 * SAMPLE_RATE and 3 <= len(streamed) / SAMPLE_RATE < 3.3
    assert np.square(streamed).sum() == pytest.approx(np.square(tagged).sum(), rel=0.02)


def test_new_files_of_an_unsupported_type_are_named(tmp_path, caplog):
    write_clip(tmp_path / "a.wav", make_tone(400))
    (tmp_path / "voice memo.m4a").write_bytes(b"\0\0\0\x20ftypM4A ")
    [chunk] = audio.read_new_clips(tmp_path, {})
    assert chunk.passthrough["file"].tolist() == ["a.wav"]
    assert "No prediction for 1 file of an unsupported type: voice memo.m4a" in caplog.text
