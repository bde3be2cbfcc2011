"""Keras models with random weights, exported with an input and TensorFlow's result for it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attention_models
import exported
import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers
from numpy.typing import NDArray


def application(name: str, size: int) -> Callable[[], Any]:
    shape = (size, size, 3)
    return lambda: getattr(applications, name)(weights=None, input_shape=shape, classifier_activation=None)


def sequence(shape: tuple[int, ...], *stack: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: keras.Sequential([keras.Input(shape), *(layer() for layer in stack)])


MODELS: dict[str, Callable[[], Any]] = {
    "MLP": sequence((784,), lambda: layers.Dense(256, "relu"), lambda: layers.Dense(10)),
    "MobileNetV2": application("MobileNetV2", 224),
    "ResNet50": application("ResNet50", 224),
    "MiniLM": attention_models.minilm,
    "EfficientNetB0": application("EfficientNetB0", 224),
    "ViT": attention_models.vit,
    "WhisperEncoder": attention_models.whisper_encoder,
    "LSTM": sequence((128, 256), lambda: layers.LSTM(256, return_sequences=True), lambda: layers.LSTM(256)),
    "distilgpt2": attention_models.distilgpt2,
    "Transformer": attention_models.small_encoder,
    "Recurrent": sequence(
        (12, 6),
        lambda: layers.Conv1D(8, 3, padding="causal", dilation_rate=2),
        lambda: layers.Bidirectional(layers.GRU(8, return_sequences=True)),
        lambda: layers.MaxPooling1D(),
        lambda: layers.SimpleRNN(8, return_sequences=True),
        lambda: layers.LSTM(8),
    ),
    "Decoder": sequence(
        (7, 9, 4),
        lambda: layers.Conv2DTranspose(8, 3, strides=2, padding="same", activation="swish"),
        lambda: layers.GroupNormalization(2),
        lambda: layers.UpSampling2D(interpolation="bilinear"),
        lambda: layers.SeparableConv2D(4, 3, dilation_rate=2),
        lambda: layers.Cropping2D(1),
        lambda: layers.Resizing(10, 10, interpolation="nearest"),
    ),
    "ConvNeXtTiny": application("ConvNeXtTiny", 64),
    "DenseNet121": application("DenseNet121", 64),
    "EfficientNetV2B0": application("EfficientNetV2B0", 64),
    "InceptionResNetV2": application("InceptionResNetV2", 139),
    "InceptionV3": application("InceptionV3", 139),
    "MobileNet": application("MobileNet", 64),
    "MobileNetV3Small": application("MobileNetV3Small", 64),
    "NASNetMobile": application("NASNetMobile", 64),
    "ResNet50V2": application("ResNet50V2", 64),
    "VGG16": application("VGG16", 64),
    "Xception": application("Xception", 96),
}


def sample(model: keras.Model, count: int) -> NDArray[Any]:
    """Images are smooth, since all white noise looks alike once it is pooled."""
    rng, shape = np.random.default_rng(count), model.input_shape[1:]
    if model.inputs[0].dtype == "int32":
        words = next(layer.input_dim for layer in model.layers if isinstance(layer, layers.Embedding))
        return rng.integers(0, words, (count, *shape), np.int32)
    if len(shape) < 3:
        return rng.standard_normal((count, *shape), np.float32)
    images: NDArray[np.float32] = tf.image.resize(rng.random((count, 6, 6, shape[2])), shape[:2]).numpy()
    return images


def build(name: str) -> keras.Model:
    """The same weights each time. None keeps its initial zeros or ones, which would hide faults."""
    keras.utils.set_random_seed(0)
    model, rng = MODELS[name](), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1 or weight.name == "bias":
            weight.assign_add(0.1 * rng.standard_normal(weight.shape, np.float32))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(sample(model, 8), training=True)
    return model


def export(name: str, folder: Path) -> Path:
    """The folder with `saved_model/`, and `x.npy` and `y.npy` for each batch. A complete one is reused."""
    folder /= name
    if not exported.is_complete(folder):
        shutil.rmtree(folder, ignore_errors=True)
        model, archive = build(name), keras.export.ExportArchive()
        spec = tf.TensorSpec(model.input_shape, model.inputs[0].dtype, "x")
        archive.track(model)
        archive.add_endpoint("serving_default", lambda x: {"y": model(x, training=False)}, [spec])
        archive.write_out(str(folder / "saved_model"), verbose=False)
        for batch in exported.BATCHES:
            x = sample(model, batch)
            np.save(exported.file(folder, "x.npy", batch), x)
            np.save(exported.file(folder, "y.npy", batch), model(x, training=False).numpy())
        keras.backend.clear_session()
    return folder
