"""Keras's own `fit`, as tutorials use it."""

import keras
import numpy as np
import pytest
from helpers import SMALL_BACKBONE, needs_tensorflow, numpy, patterns, photos, save_picture, small_model

import keras_capsules as kc
from keras_capsules._kernels import loaders, normalization, xla
from keras_capsules.models import on_backbone
from keras_capsules.preprocessing import resizing
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import Preprocessing
from keras_capsules.training import plain_fit

X, Y = patterns(12, 3)


@pytest.fixture
def named(monkeypatch):
    monkeypatch.setattr(on_backbone, "SIDE", 16)
    return lambda **options: kc.models.from_backbone(SMALL_BACKBONE, 2, **options)


@pytest.fixture
def files(tmp_path):
    random = np.random.default_rng(0)
    for index, size in enumerate([(160, 90), (75, 131), (20, 20), (9, 14)]):
        save_picture(random.integers(0, 256, size, "uint8"), tmp_path / "files" / "abcc"[index] / f"{index}.png")
    return tmp_path / "files"


@needs_tensorflow
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("aspect", [{}, {"crop_to_aspect_ratio": True}, {"pad_to_aspect_ratio": True}])
def test_files_are_read_as_kerass_loader_read_them(method, aspect, files):
    import tensorflow as tf

    from keras_capsules.serving import preparation

    options = {"color_mode": "grayscale", "interpolation": method, "shuffle": False, "verbose": False} | aspect
    data = keras.utils.image_dataset_from_directory(files, image_size=(24, 20), **options)
    model = small_model(shape=(24, 20, 1), preparation={"ink": "light"})
    plain_fit.adopt_loader(model, data.map(lambda x, y: (x, y)).prefetch(1))
    fed = next(iter(data))[0].numpy()
    np.testing.assert_allclose(kc.data.read_images(data.file_paths, model), fed, atol=0.51)
    np.testing.assert_allclose(kc.data.read_images(data.file_paths[0], model), fed[:1], atol=0.51)
    for path, expected in zip(data.file_paths, fed):
        rgb = tf.cast(tf.io.decode_png(tf.io.read_file(path), 3), "float32")
        canvas = tf.pad(rgb, [(3, 170 - len(rgb)), (0, 9), (0, 0)], constant_values=-1)
        for image in (preparation.AnySize(rgb, False), preparation.OnCanvas(canvas)):
            np.testing.assert_allclose(
                preparation.model_input(image, Preprocessor.for_model(model)), expected, atol=0.51
            )
    assert model.class_names == ["a", "b", "c"]


@needs_tensorflow
def test_jpeg_files_are_decoded_as_kerass_loader_decoded_them(tmp_path):
    from keras_capsules.serving import decoding

    pixels = np.random.default_rng(0).integers(0, 256, (24, 20, 3), "uint8")
    paths = [save_picture(x, tmp_path / name / "0.jpg") for name, x in (("a", pixels), ("b", pixels[..., 0]))]
    data = keras.utils.image_dataset_from_directory(tmp_path, image_size=(24, 20), shuffle=False, verbose=False)
    model, fed = small_model(shape=(24, 20, 3)), next(iter(data))[0].numpy()
    assert np.abs(kc.data.read_images(paths, model) - fed).max() > 1
    plain_fit.adopt_loader(model, data)
    np.testing.assert_array_equal(kc.data.read_images(paths, model), fed)
    np.testing.assert_array_equal([decoding.decode(x.read_bytes(), model.spec.preprocessing).rgb for x in paths], fed)


@needs_tensorflow
def test_antialiased_cropping_is_the_same_in_exports():
    import tensorflow as tf

    from keras_capsules.serving import preparation

    [pixels], _ = photos(1, (90, 160))
    preprocessor = Preprocessor((24, 20, 3), preprocessing=Preprocessing(fit="crop"))
    exported = preparation.model_input(preparation.AnySize(tf.cast(pixels, "float32"), False), preprocessor)
    np.testing.assert_allclose(exported, resizing.fit(pixels, (24, 20), "crop"), atol=2)
    assert loaders.resizing(tf.data.Dataset.from_tensors(pixels).map(lambda x: x[::2])) is None


@needs_tensorflow
def test_a_tutorial_gives_the_same_scores_from_keras_predict_and_the_export(files, tmp_path):
    import tensorflow as tf

    options = {"image_size": (20, 20), "color_mode": "grayscale", "shuffle": False, "verbose": False}
    data = keras.utils.image_dataset_from_directory(files, **options)
    model, scaled = small_model(decoder=False), data.map(lambda x, y: (x / 255, y))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(scaled, shuffle=False, verbose=0)
    model.save(path := tmp_path / "model.keras")
    scores = model.predict(scaled, verbose=0)
    rows = kc.predict(path, data.file_paths, all_scores=True)
    np.testing.assert_allclose([[row["scores"][name] for name in "abc"] for row in rows], scores, atol=2e-3)
    served = tf.saved_model.load(str(kc.serving.export(path, tmp_path / "served"))).signatures["serve_encoded"]
    encoded = tf.stack([tf.io.read_file(file) for file in data.file_paths])
    np.testing.assert_allclose(served(image_bytes=encoded)["scores"], scores, atol=2e-3)


@pytest.mark.parametrize(("scale", "expected"), [(lambda x: x / 255, (0, 1)), (lambda x: x / 127.5 - 1, (-1, 1))])
@pytest.mark.parametrize("as_generator", [False, True])
def test_another_usual_range_is_adopted_and_the_model_keeps_what_it_knew(scale, expected, as_generator, named):
    x, y = photos(8, (16, 16))
    pretrained = named()
    plain_fit.prepare(pretrained, {"x": x, "y": y})
    for model in (small_model(2, (16, 16, 3)), pretrained):
        before = model.predict_on_batch(x.astype("f"))
        options = {"x": ((scale(x), y) for _ in range(3))} if as_generator else {"x": scale(x), "y": y}
        plain_fit.prepare(model, options)
        assert model.value_range == expected and len(list(options["x"])) == (3 if as_generator else 8)
        np.testing.assert_allclose(model.predict_on_batch(scale(x).astype("f")), before, atol=1e-3)


@pytest.mark.parametrize("x", [(X - X.mean()) / X.std(), (X > 100).astype("uint8"), X * 200.0])
def test_a_range_that_could_mean_several_things_is_refused(x):
    (model := small_model()).compile("adam", kc.losses.MarginLoss())
    with pytest.raises(ValueError, match="value_range"):
        model.fit(x, Y, verbose=0)


def test_a_named_backbone_is_solved_on_the_training_part_and_goes_on_training(named, tmp_path):
    (x, y), model = photos(40, (16, 16)), named(class_names=["grey", "red"])
    assert model.spec.architecture == "capsule_head" and not model.get_layer("backbone").trainable_weights
    y[20:] ^= 1
    model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(x, np.eye(2)[y], validation_split=0.5, verbose=0).history
    assert history["accuracy"][0] > 0.9 and history["val_accuracy"][0] < 0.3
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(numpy(loaded(x.astype("f"))), numpy(model(x.astype("f"))), atol=1e-5)

    for freeze, thaws in ((None, False), (False, True)):
        copy = kc.models.with_classes(model, ["grey", "red", "new"], freeze)
        assert (
            bool(copy.get_layer("backbone").trainable_weights) == thaws
            and copy.get_layer("class_capsules").trainable_weights
        )


def test_embeddings_are_the_backbones_features_or_the_capsules(named):
    model, x = small_model(), X.astype("f")
    np.testing.assert_allclose(model.embed(X[..., 0]), model.capsules(x).reshape(12, -1), atol=1e-5)
    model, (x, _) = named(), photos(3, (16, 16))
    token_and_mean = numpy(model.get_layer("backbone")(x.astype("f")))[:, -4:-2]
    np.testing.assert_allclose(model.embed(x), token_and_mean.reshape(3, -1), atol=1e-5)
    cnn = kc.models.CNN((20, 20, 1), 3, width=0.02)
    assert cnn.embed(X).shape == (12, cnn.layers[-1].input.shape[1]) and not len(cnn.embed(X[:0]))


def test_callbacks_get_the_whole_model_and_can_stop_a_head_that_trains_on_cached_features(tmp_path):
    x, y = photos(20, (16, 16))
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(stop.model, "stop_training", True))
    callbacks = [keras.callbacks.ModelCheckpoint(tmp_path / "saved.keras"), stop]
    settings = {"backbone": str(SMALL_BACKBONE), "image_size": 16, "epochs": 3, "verbose": False}
    run = kc.training.train(data=(x, y), callbacks=callbacks, **settings)
    saved = keras.saving.load_model(tmp_path / "saved.keras")
    np.testing.assert_allclose(numpy(saved(x.astype("f"))), numpy(run.model(x.astype("f"))), atol=1e-5)
    assert len(run.history) == 1


@needs_tensorflow
@pytest.mark.parametrize("forced", [{}, {"training": True}])
def test_kerass_steps_use_the_kernels_and_give_the_plain_scores(forced, monkeypatch):
    if not xla.is_off_by_default():
        pytest.skip("concerns CPUs")

    images, layers = keras.Input((16, 16, 32)), keras.layers
    x = layers.BatchNormalization(momentum=0.1)(layers.Conv2D(32, 3, padding="same")(images), **forced)
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.1)(layers.Conv2D(8, 3, 2)(layers.ReLU()(x))))
    model = kc.models.CapsuleModel(images, layers.Dense(2)(layers.GlobalAveragePooling2D()(x)))
    x, calls, native = np.random.default_rng(0).normal(size=(128, 16, 16, 32)).astype("f"), [], normalization.call
    monkeypatch.setattr(normalization, "call", lambda *args, **options: (calls.append(1), native(*args, **options))[1])
    model.compile("sgd", "mse")
    model.fit(x, x[:, 0, 0, :2], batch_size=128, verbose=0)
    assert calls and not any({"call", "convolution_op"} & vars(layer).keys() for layer in model.layers)
    for batch in (x, x[:1]):
        np.testing.assert_allclose(model.predict_on_batch(batch), numpy(model(batch)), atol=1e-4)
