"""Transformers in the shapes of well-known models, written in the different ways that people write them."""

from typing import Any, TypeAlias

import keras
from keras import layers, ops

# Keras has no types for its models and symbolic tensors.
Model: TypeAlias = Any
Tensor: TypeAlias = Any


def table(*shape: int) -> Tensor:
    """A constant in the place of a learned table, such as that of the positions."""
    return keras.random.normal(shape, stddev=0.02).numpy()


def attention(x: Tensor, heads: int, causal: bool = False) -> Tensor:
    """Self-attention from matrix products and transposes, as Hugging Face writes it."""
    _, tokens, width = x.shape
    depth = width // heads
    q, k, v = (layers.Reshape((tokens, heads, depth))(layers.Dense(width)(x)) for _ in range(3))
    scores = ops.matmul(ops.transpose(q, (0, 2, 1, 3)), ops.transpose(k, (0, 2, 3, 1))) * depth**-0.5
    if causal:
        scores += -1e4 * (1 - ops.tri(tokens).numpy())
    mixed = ops.matmul(ops.softmax(scores), ops.transpose(v, (0, 2, 1, 3)))
    return layers.Dense(width)(layers.Reshape((tokens, width))(ops.transpose(mixed, (0, 2, 1, 3))))


def pre_norm_encoder(x: Tensor, count: int, heads: int) -> Tensor:
    """`count` layers of Keras' own attention and GELU."""
    width = x.shape[-1]
    for _ in range(count):
        normal = layers.LayerNormalization(epsilon=1e-6)(x)
        x += layers.MultiHeadAttention(heads, width // heads)(normal, normal)
        normal = layers.LayerNormalization(epsilon=1e-6)(x)
        x += layers.Dense(width)(layers.Dense(4 * width, "gelu")(normal))
    return layers.LayerNormalization(epsilon=1e-6)(x)


def small_encoder() -> Model:
    """An encoder of 4 layers, 256 wide with 4 heads, on 128 tokens."""
    x = inputs = keras.Input((128, 256))
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    return keras.Model(inputs, x)


def minilm() -> Model:
    """A post-norm BERT encoder of 6 layers, 384 wide with 12 heads, on 128 tokens."""
    ids = keras.Input((128,), dtype="int32")
    positions = table(1, 128, 384)
    x = layers.LayerNormalization(epsilon=1e-12)(layers.Embedding(30522, 384)(ids) + positions)
    for _ in range(6):
        x = layers.LayerNormalization(epsilon=1e-12)(x + attention(x, 12))
        inner = layers.Dense(1536)(x)
        inner = 0.5 * inner * (1.0 + ops.erf(inner / 2**0.5))  # GELU, as Hugging Face writes it
        x = layers.LayerNormalization(epsilon=1e-12)(x + layers.Dense(384)(inner))
    return keras.Model(ids, x)


def vit() -> Model:
    """ViT-S/16: 12 layers, 384 wide with 6 heads, on 196 patches and a class token."""
    image = keras.Input((224, 224, 3))
    patches = layers.Reshape((196, 384))(layers.Conv2D(384, 16, strides=16)(image))
    # The class token is a constant, so the first row of the positions stands for it too.
    x = layers.ZeroPadding1D((1, 0))(patches) + table(1, 197, 384)
    return keras.Model(image, layers.Dense(1000)(pre_norm_encoder(x, 12, 6)[:, 0]))


def whisper_encoder() -> Model:
    """Whisper tiny's encoder: 4 layers, 384 wide with 6 heads, on 30 seconds of 80 mel bands."""
    mel = keras.Input((3000, 80))
    x = layers.Conv1D(384, 3, padding="same", activation="gelu")(mel)
    x = layers.Conv1D(384, 3, strides=2, padding="same", activation="gelu")(x)
    return keras.Model(mel, pre_norm_encoder(x + table(1, 1500, 384), 4, 6))


def distilgpt2() -> Model:
    """A decoder of 6 layers, 768 wide with 12 heads. It scores the token that follows 64 others."""
    ids = keras.Input((64,), dtype="int32")
    words = layers.Embedding(50257, 768)
    x = words(ids) + table(1, 64, 768)
    for _ in range(6):
        x += attention(layers.LayerNormalization(epsilon=1e-5)(x), 12, causal=True)
        inner = layers.Dense(3072)(layers.LayerNormalization(epsilon=1e-5)(x))
        x += layers.Dense(768)(ops.gelu(inner, approximate=True))
    last = layers.LayerNormalization(epsilon=1e-5)(x)[:, -1]
    # The embedding is tied: the same variable gives the scores.
    scores = layers.Lambda(lambda x: ops.einsum("bd,vd->bv", x, words.embeddings), output_shape=(50257,))
    return keras.Model(ids, scores(last))
