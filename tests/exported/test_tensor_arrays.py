"""`tf.TensorArray`, which TensorFlow 1 exports as a resource and TensorFlow 2 as a list."""

import numpy as np
import pytest
import tensorflow as tf

from agreement import assert_agrees, assert_gives

ROWS = np.random.default_rng(0).random((6, 3), np.float32)


def array_methods(x):
    """Uses every method of a TensorArray, on 6 rows of 3."""

    def array(size, **options):
        return tf.TensorArray(tf.float32, size, **options)

    def step(at, grown):
        return at + 1, grown.write(at, x[: at + 1])

    empty = array(0, dynamic_size=True, infer_shape=False)
    grown = tf.while_loop(lambda at, _: at < tf.shape(x)[0], step, [0, empty])[1]
    parts = array(3, infer_shape=False).split(x, [1, 0, 5])
    return {
        "mapped": tf.map_fn(lambda row: tf.scan(lambda total, value: total + value, row), x),
        "joined": grown.concat(),
        "size": grown.size(),
        "part": parts.read(2),
        "gathered": array(6).unstack(x).gather([4, 1]),
        "gaps": array(8, element_shape=[3]).scatter([7, 0, 2, 3, 5, 1], x).stack(),
        "joined_gaps": array(3, element_shape=[2, 3]).write(1, x[:2]).concat(),
    }


def recurrence(x):
    """The loop of `dynamic_rnn`."""
    weights, steps = tf.constant(ROWS[:3]), tf.shape(x)[0]
    inputs = tf.TensorArray(tf.float32, steps).unstack(x[:, None])

    def step(time, state, outputs):
        state = tf.tanh(inputs.read(time) + state @ weights)
        return time + 1, state, outputs.write(time, state)

    start = [0, tf.zeros([1, 3]), tf.TensorArray(tf.float32, steps)]
    _, state, outputs = tf.while_loop(lambda time, *_: time < steps, step, start)
    return {"state": state, "outputs": outputs.stack()}


@pytest.fixture
def old_control_flow():
    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize("model", [array_methods, recurrence])
def test_lists(tmp_path, model):
    assert_agrees(tmp_path, model, {"x": ROWS})


@pytest.mark.parametrize("model", [array_methods, recurrence])
def test_resources(tmp_path, old_control_flow, model):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3])
        outputs = model(x)
        expected = session.run(outputs, {x: ROWS})
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, outputs)
    assert "TensorArrayV3" in {op.type for op in graph.get_operations()}
    assert_gives(tmp_path / "model", {"x": ROWS}, expected)
