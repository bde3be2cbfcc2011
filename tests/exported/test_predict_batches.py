"""Requests share a run only where that cannot change their results."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from product import Weir
from serving import floats, predict, predict_request, save

WEIGHTS = tf.constant(np.random.default_rng(0).standard_normal((4, 4), np.float32))
CALLS = tf.Variable(0.0)
NETWORK = keras.Sequential(
    [
        keras.Input((4,)),
        layers.Reshape((2, 2, 1)),
        layers.Conv2D(3, 2, padding="same"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(4, "gelu"),
        layers.LayerNormalization(),
        layers.Softmax(),
    ]
)
ATTENTION = layers.MultiHeadAttention(2, 2)
ATTENTION.build((None, 2, 2), (None, 2, 2))


def rows(x):
    return tf.shape(x)[0]


APART = {
    "dense": lambda x: tf.nn.relu(x @ WEIGHTS + 1),
    "network": NETWORK,
    "attention": lambda x: ATTENTION(*[tf.reshape(x, [-1, 2, 2])] * 2),
    "tensordot": lambda x: tf.tensordot(tf.reshape(x, [rows(x), 1, 4]), WEIGHTS, 1),
    "slices": lambda x: tf.concat([x[:, :2], tf.ones([rows(x), 1])], 1) - tf.reduce_mean(x, 1, keepdims=True),
    "lookup": lambda x: tf.gather(WEIGHTS, tf.cast(x, tf.int32)),
}
MIXING = {
    "centred": lambda x: x - tf.reduce_mean(x, 0),
    "scaled": lambda x: x / tf.cast(rows(x), tf.float32),
    "reversed": lambda x: x[::-1],
    "first_hundred": lambda x: x[:100],
    "running_sum": lambda x: tf.cumsum(x),
    "gram": lambda x: x @ tf.transpose(x) @ x,
    "softmax_over_rows": lambda x: tf.nn.softmax(x[:, 0]),
    "position": lambda x: x[:, 0] + tf.range(2000.0)[: rows(x)],
    "other_rows": lambda x: tf.gather(x, tf.zeros_like(x[:, 0], tf.int32)),
    "interleaved": lambda x: tf.reshape(tf.concat([x, x], 0), [-1, 8]),
    "transposed": lambda x: tf.reshape(tf.transpose(x), [-1, 4]),
    "summed_rows": lambda x: tf.einsum("ab,cb->ab", x, x),
    "squeezed": lambda x: tf.squeeze(x),
    "counting": lambda x: x + CALLS.assign_add(1.0),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    signatures = {
        name: (lambda x, call=call: {"y": call(x)}, floats(None, 4))
        for name, call in (APART | MIXING).items()
    }
    variables = [CALLS, *(variable.value for variable in NETWORK.variables + ATTENTION.variables)]
    with predict(Weir(folder, {}), save(folder / "m", {"all": variables}, **signatures)) as server:
        yield server


def test_only_signatures_that_keep_rows_apart_are_batched(server):
    assert {name for name, one in server.signatures().items() if one["is_batched"]} == APART.keys()


def test_rows_must_stay_apart_at_every_width(tmp_path):
    calls = {
        "scaled": lambda x: x / tf.reduce_sum(x, 1, keepdims=True),
        # Two rows of two values each would be reshaped into one.
        "refilled": lambda x: tf.reduce_sum(tf.reshape(x[:, :4], [-1, 4]), 1, keepdims=True) + x[:, :1],
    }
    signatures = {
        name: (lambda x, call=call: {"y": call(x)}, floats(None, None)) for name, call in calls.items()
    }
    with predict(Weir(tmp_path, {}), save(tmp_path / "m", {}, **signatures)) as server:
        assert [name for name, one in server.signatures().items() if one["is_batched"]] == ["scaled"]


def test_a_slice_must_not_move_with_the_size_of_the_batch(tmp_path):
    calls = {
        "fixed": lambda x: tf.slice(x, [0, 1], [rows(x), 1]),
        "begin": lambda x: tf.slice(x, [0, rows(x)], [-1, 1]),
        "index": lambda x: x[:, rows(x)],
    }
    # Wide enough that the slices fit at the largest batch too.
    signatures = {
        name: (lambda x, call=call: {"y": call(x)}, floats(None, 1100)) for name, call in calls.items()
    }
    with predict(Weir(tmp_path, {}), save(tmp_path / "m", {}, **signatures)) as server:
        assert [name for name, one in server.signatures().items() if one["is_batched"]] == ["fixed"]


@pytest.mark.parametrize("name", [*APART, "centred", "reversed"])
def test_requests_at_once_get_what_each_would_alone(server, name):
    rng = np.random.default_rng(1)
    inputs = [rng.uniform(0, 4, (rng.integers(1, 4), 4)).astype(np.float32) for _ in range(100)]
    calls = [server.stub.Predict.future(predict_request("m", name, x=x)) for x in inputs]
    for x, call in zip(inputs, calls, strict=True):
        expected = (APART | MIXING)[name](tf.constant(x))
        np.testing.assert_allclose(tf.make_ndarray(call.result().outputs["y"]), expected, 1e-4, 1e-5)


def test_a_bad_request_spoils_no_other_in_its_batch(tmp_path):
    # Slow enough that requests queue up behind a run.
    def slow(x):
        wide = tf.reduce_sum(tf.tanh(tf.tile(x, [1, 20000])), 1)
        return {"y": tf.gather([10.0, 11.0], tf.cast(x[:, 0], tf.int32)), "wide": wide}

    def ask(index):
        return server.call("m:predict", {"instances": [[7 if index % 16 == 5 else index % 2]]})

    model = save(tmp_path / "m", serving_default=(slow, floats(None, 1)))
    with predict(Weir(tmp_path, {}), model) as server, ThreadPoolExecutor(16) as pool:
        for index, (status, reply) in enumerate(pool.map(ask, range(160))):
            if index % 16 == 5:
                assert (status, "input `x`" in reply["error"]) == (400, True)
            else:
                assert reply["predictions"][0]["y"] == 10 + index % 2
        good = predict_request("m", x=[[1.0]])
        for call in [server.stub.Predict.future(good) for _ in range(100)]:
            assert call.result().outputs["y"].float_val == [11]
        counts = server.signatures()["serving_default"]
        assert (counts["requests"], counts["failures"]) == (260, 10)
        assert counts["runs"] < counts["requests"]
