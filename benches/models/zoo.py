"""Keras models with random weights, exported with an input and TensorFlow's result for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers
from numpy.typing import NDArray

RNG = np.random.default_rng(0)


def application(name: str, size: int) -> Callable[[], Any]:
    shape = (size, size, 3)
    return lambda: getattr(applications, name)(weights=None, input_shape=shape, classifier_activation=None)


def transformer() -> object:
    """An encoder of 4 layers, 256 wide with 4 heads, on 128 tokens."""
    x = inputs = keras.Input((128, 256))
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    return keras.Model(inputs, x)


def sequence(shape: tuple[int, ...], *stack: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: keras.Sequential([keras.Input(shape), *(layer() for layer in stack)])


MODELS: dict[str, Callable[[], Any]] = {
    "MLP": sequence((784,), lambda: layers.Dense(256, "relu"), lambda: layers.Dense(10)),
    "MobileNetV2": application("MobileNetV2", 224),
    "ResNet50": application("ResNet50", 224),
    "Transformer": transformer,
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
    "EfficientNetB0": application("EfficientNetB0", 64),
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


def sample(count: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Images are smooth, since all white noise looks alike once it is pooled."""
    if len(shape) < 3:
        return RNG.standard_normal((count, *shape), np.float32)
    images: NDArray[np.float32] = tf.image.resize(RNG.random((count, 6, 6, shape[2])), shape[:2]).numpy()
    return images


def build(name: str) -> Any:  # noqa: ANN401
    """Offsets, scales and statistics leave their initial zeros and ones, which would hide faults."""
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(0.1 * RNG.standard_normal(weight.shape, np.float32))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(sample(8, model.input_shape[1:]), training=True)
    return model


def export(name: str, folder: Path) -> Path:
    """The folder with `saved_model/`, `x.npy` and `y.npy`. One that is complete is reused."""
    folder /= name
    if not (folder / "y.npy").exists():
        model, archive = build(name), keras.export.ExportArchive()
        spec = tf.TensorSpec(model.input_shape, name="x")
        archive.track(model)
        archive.add_endpoint("serving_default", lambda x: {"y": model(x, training=False)}, [spec])
        archive.write_out(str(folder / "saved_model"), verbose=False)
        x = sample(1, model.input_shape[1:])
        np.save(folder / "x.npy", x)
        np.save(folder / "y.npy", model(x, training=False).numpy())
        keras.backend.clear_session()
    return folder


def command(weir: str, folder: Path) -> list[str]:
    """Runs an exported model, and writes `got.npy`."""
    files = ["--input", f"x={folder / 'x.npy'}", "--output", f"y={folder / 'got.npy'}"]
    return [weir, "run", str(folder / "saved_model"), *files]
