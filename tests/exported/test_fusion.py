"""Networks that reach the packed, Winograd and fused kernels agree with TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from agreement import assert_agrees

RNG = np.random.default_rng(0)


def check(tmp_path, inputs, outputs, x):
    model = keras.Model(inputs, outputs)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(0.1 * RNG.standard_normal(weight.shape, np.float32))
    weights = [variable.value for variable in model.variables]
    assert_agrees(tmp_path, lambda x: {"y": model(x, training=False)}, {"x": x}, atol=1e-4, weights=weights)


def test_convolutional_blocks(tmp_path):
    x = inputs = keras.Input((29, 31, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(40, 5, 2, "same")(x)))
    x = layers.ReLU()(x + layers.Conv2D(40, 3, padding="same")(x))
    wide = layers.DepthwiseConv2D(5, 2, "same", activation="hard_silu")(
        layers.Conv2D(72, 1, activation="swish")(x)
    )
    gate = layers.Conv2D(72, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    x = layers.Conv2D(36, 3, groups=2, padding="same", activation="gelu")(wide * gate)
    x = layers.Conv2D(33, 3, dilation_rate=2)(layers.DepthwiseConv2D(2, depth_multiplier=2)(x))
    check(tmp_path, inputs, x, RNG.standard_normal((3, 29, 31, 3), np.float32))


def test_a_value_that_is_not_finite_stays_within_its_window(tmp_path):
    inputs, x = keras.Input((12, 12, 32)), RNG.standard_normal((1, 12, 12, 32), np.float32)
    x[0, 5, 6, 7] = np.nan
    check(tmp_path, inputs, layers.Conv2D(32, 3, padding="same")(inputs), x)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_transformer(tmp_path, is_causal):
    x = inputs = keras.Input((37, 48))
    normal = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(3, 20)(normal, normal, use_causal_mask=is_causal)
    x += layers.Dense(48)(
        keras.ops.gelu(layers.Dense(100)(layers.RMSNormalization()(x)), approximate=is_causal)
    )
    check(tmp_path, inputs, x, RNG.standard_normal((2, 37, 48), np.float32))


def test_weights_that_two_layers_share(tmp_path):
    table = tf.Variable(RNG.standard_normal((50, 20), np.float32))

    def tied(x):
        logits = tf.matmul(tf.gather(table, x), table, transpose_b=True)
        return {"y": tf.nn.softmax(logits) @ table}

    assert_agrees(tmp_path, tied, {"x": RNG.integers(0, 50, (2, 9))}, table=table)
