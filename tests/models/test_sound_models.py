"""Models of sounds. `whisper/` holds a small encoder with random weights, and what `transformers` gave for a chirp."""

import io
from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile
from helpers import numpy

import keras_capsules as kc
from keras_capsules.data.formats.recordings import audio_files
from keras_capsules.layers.log_mel import LogMel
from keras_capsules.models.backbones import hub
from keras_capsules.models.backbones.loading import audio_backbone

SMALL = Path(__file__).with_name("whisper")
THEIRS = dict(np.load(SMALL / "outputs.npz"))
SOUND = THEIRS["sound"][None, :, None]
needs_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs TensorFlow")


def whistle(hertz, seconds, rate, seed=0):
    steps, random = np.arange(round(seconds * rate)), np.random.default_rng(seed)
    return 0.3 * np.sin(2 * np.pi * hertz * steps / rate) + random.normal(0, 0.02, len(steps))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    for index in range(24):
        name, hertz, rate = ["low", "high"][index % 2], [300, 2000][index % 2] + 5 * index, [8000, 22050][index % 3 % 2]
        (folder / name).mkdir(exist_ok=True)
        soundfile.write(folder / name / f"{index}.wav", whistle(hertz, 0.5 - index / 200, rate, index), rate)
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return kc.training.train(data=data, backbone=str(SMALL), out_dir=tmp_path_factory.mktemp("run"), verbose=False)


def test_the_front_end_is_that_of_transformers():
    levels, present = LogMel()(SOUND)
    np.testing.assert_allclose(numpy(levels)[0], THEIRS["log_mel"], atol=1e-4)
    assert numpy(present).all()


@pytest.mark.parametrize(
    ("name", "key"), [(str(SMALL), "small"), pytest.param("openai/whisper-tiny", "tiny", marks=pytest.mark.network)]
)
def test_the_encoder_is_that_of_transformers_and_padding_does_not_count(name, key):
    padded = np.pad(SOUND, ((0, 0), (0, 3333), (0, 0)), constant_values=np.nan)
    for x in (SOUND, padded):
        tokens = numpy(hub.find(name).network(x.shape[1:2])(x))[0]
        np.testing.assert_allclose(tokens[:25], THEIRS[key], atol=3e-3 if key == "tiny" else 2e-4)
    alone, masked = (numpy(audio_backbone(name, x.shape[1])(x)) for x in (SOUND, padded))
    np.testing.assert_allclose(masked, alone, atol=1e-3)


def test_sounds_are_learned_saved_and_explained(run, data):
    model, x = keras.saving.load_model(run.out_dir / "model.keras"), kc.data.load(data).train.inputs([3, 20])
    assert run.metrics["val_accuracy"] == 1 and (model.spec.input_kind, model.input_shape) == ("audio", (None, 8000, 1))
    shares = model.explain(x)
    np.testing.assert_allclose(shares.sum(axis=1), numpy(run.model(x)).max(axis=1), atol=1e-4)
    assert np.isnan(x).any() and not shares[np.isnan(x[..., 0])].any()


def test_a_long_sound_gets_one_answer_without_its_silence(run, tmp_path):
    soundfile.write(path := tmp_path / "long.flac", np.r_[whistle(2050, 1, 22050), np.zeros(44100)], 22050)
    [row] = kc.predict(run.model, path, explain=tmp_path / "why")
    assert (row["label"], [window["start"] for window in row["windows"]]) == ("high", list(range(0, 40001, 4000)))
    heard = [window["probabilities"]["high"] for window in row["windows"][:5]]
    assert row["probabilities"]["high"] == pytest.approx(np.mean(heard)) and len(list(tmp_path.glob("why/*.png"))) == 11


def test_a_backbone_says_what_it_takes(data):
    with pytest.raises(ValueError, match="takes sounds"):
        kc.training.train(data=(np.zeros((4, 9, 9, 1), "uint8"), [0, 1] * 2), backbone=str(SMALL), verbose=False)
    with pytest.raises(ValueError, match="takes images"):
        kc.training.train(data=data, backbone=str(SMALL.parent / "bodies" / "dinov2"), verbose=False)
    with pytest.raises(ValueError, match="up to 1 s"):
        audio_backbone(str(SMALL), 16_001)


@needs_tensorflow
def test_wav_files_are_read_in_a_graph_as_predict_reads_them(tmp_path):
    import tensorflow as tf

    from keras_capsules.serving import sounds

    decode = tf.function(sounds.decode, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    kinds = [("PCM_U8", 8000, 1), ("PCM_16", 44100, 2), ("PCM_24", 48000, 3), ("PCM_32", 16000, 1)]
    for coding, rate, channels in (*kinds, ("FLOAT", 22050, 1), ("DOUBLE", 11025, 2)):
        values = np.column_stack([whistle(500, 0.31, rate, seed) for seed in range(channels)])
        soundfile.write(path := tmp_path / "a.wav", values, rate, coding, format="WAVEX" if channels > 2 else "WAV")
        np.testing.assert_allclose(decode(path.read_bytes()), audio_files.read(path, True).values[:, 0], atol=5e-4)
    soundfile.write(coded := io.BytesIO(), values, 8000, "ULAW", format="WAV")
    faults = {b"OggS" * 20: "not a WAV", path.read_bytes()[:40]: "cut short", coded.getvalue(): "plain integers"}
    for content, message in faults.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            decode(content)


@needs_tensorflow
def test_a_saved_model_answers_once_for_each_wav_file(run, data, tmp_path):
    import tensorflow as tf

    soundfile.write(long := tmp_path / "long.wav", np.r_[whistle(330, 1.4, 8000), whistle(2050, 0.5, 8000)], 8000)
    files, version = [data / "high" / "5.wav", long], kc.serving.export(run.model, tmp_path / "export")
    signature = tf.saved_model.load(str(version)).signatures["serve_encoded"]
    outputs, rows = signature(image_bytes=tf.constant([x.read_bytes() for x in files])), kc.predict(run.model, files)
    np.testing.assert_allclose(
        outputs["probabilities"], [list(row["probabilities"].values()) for row in rows], atol=0.01
    )
    assert outputs["class_name"].numpy().tolist() == [b"high", b"low"]
    assert outputs["known"].numpy().tolist() == [row["known"] for row in rows] == [True, False]


@pytest.mark.parametrize(
    "name", ["dl_capsnet", *(pytest.param(x, marks=pytest.mark.slow) for x in ("capsnet", "capsnext", "cnn"))]
)
def test_an_architecture_takes_the_spectrogram(name, data, tmp_path):
    from keras_capsules.models.architectures.on_spectrogram import on_spectrogram
    from keras_capsules.models.architectures.table import ROWS

    builder, x = getattr(kc.models, ROWS[name].builder), kc.data.load(data).train.inputs([3, 20])
    model = on_spectrogram(lambda shape, bounds: builder(shape, 2, width=0.05, value_range=bounds), 8000)
    assert (model.spec.architecture, model.spec.input_kind, model.input_shape) == (name, "audio", (None, 8000, 1))
    if name != "cnn":
        assert model.reconstruct(x).shape == (2, 40, 50, 1)
        np.testing.assert_allclose(model.explain(x).sum(axis=1), numpy(model(x)).max(axis=1), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"model": "dl_capsnet", "width": 0.1, "epochs": 30}, {"quality": "best"}], ids=str
)
def test_sounds_are_learned_by_gradients_and_get_their_report(settings, data, tmp_path):
    settings = settings if "model" in settings else settings | {"backbone": str(SMALL)}
    run = kc.training.train(data=data, test_fraction=0.25, out_dir=tmp_path / "run", verbose=False, **settings)
    assert run.metrics["test_accuracy"] == 1
    page = kc.write_report(tmp_path / "run", data, tmp_path).read_text("utf-8")
    assert "Where it looked" in page and ("Reconstructions" in page) == ("model" in settings)
    kc.serving.export(tmp_path / "run", tmp_path / "export")
