"""Signatures and checkpoints in their less usual forms, and models of other formats."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_call_module
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.distribute.sharded_variable import ShardedVariable

from agreement import assert_gives
from product import Weir

tf1 = tf.compat.v1
X = np.array([[1.0], [4.0]], np.float32)


def save_v1(session, folder, signatures, **options):
    builder = tf1.saved_model.Builder(str(folder))
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, **options)
    builder.save()
    return folder


def save_v2(folder, function, *specs, options=None, **resources):
    root = tf.Module()
    root.resources = resources
    tf.saved_model.save(root, str(folder), tf.function(function, input_signature=specs), options)
    return folder


def signature(inputs, outputs, method="tensorflow/serving/predict", **options):
    inputs, outputs = (
        {name: tf1.saved_model.build_tensor_info(tensor) for name, tensor in tensors.items()}
        for tensors in (inputs, outputs)
    )
    return tf1.saved_model.build_signature_def(inputs, outputs, method, **options)


def examples():
    features = ({"x": tf.train.Feature(float_list=tf.train.FloatList(value=row))} for row in X)
    return [
        tf.train.Example(features=tf.train.Features(feature=each)).SerializeToString() for each in features
    ]


def refusal(model, *args):
    result = Weir(model.parent, {}).run("run", model, *args)
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1), result.stderr
    return result.stderr.decode()


@pytest.mark.parametrize("resource_variables", [False, True])
def test_half_plus_two_of_tensorflow_1(tmp_path, resource_variables):
    (tmp_path / "foo.txt").write_text("asset-file-contents")
    with tf.Graph().as_default(), tf1.Session() as session:
        a, b = (tf1.Variable(value, use_resource=resource_variables) for value in (0.5, 2.0))
        serialized = tf1.placeholder(tf.string, name="tf_example")
        parsed = tf.raw_ops.ParseExample(
            serialized=serialized,
            names=tf.constant([], tf.string),
            sparse_keys=[],
            dense_keys=["x"],
            dense_defaults=[tf.constant([], tf.float32)],
            sparse_types=[],
            dense_shapes=[[1]],
        )
        # This input is no placeholder, but lies behind the parser.
        x = tf.identity(parsed.dense_values[0])
        y = a * x + b
        path = tf.constant(str(tmp_path / "foo.txt"))
        name = tf1.Variable("", collections=[], use_resource=resource_variables)
        session.run(tf1.global_variables_initializer())
        signatures = {
            "serving_default": signature({"x": x}, {"y": y}),
            "regress": signature({"inputs": serialized}, {"outputs": y}, "tensorflow/serving/regress"),
            "name": signature({}, {"name": tf.identity(name), "text": tf.io.read_file(path)}),
        }
        init = tf.group(name.assign("foo.txt"))
        model = save_v1(session, tmp_path / "model", signatures, assets_collection=[path], main_op=init)
    assert_gives(model, {"x": X}, {"y": X / 2 + 2})
    assert_gives(model, {"inputs": examples()}, {"outputs": X / 2 + 2}, "--signature", "regress")
    assert_gives(model, {}, {"name": "foo.txt", "text": "asset-file-contents"}, "--signature", "name")
    assert "not given: `x`" in refusal(model)


def test_half_plus_three_of_tensorflow_2(tmp_path):
    (tmp_path / "foo.txt").write_text("asset-file-contents")
    a, b, asset = tf.Variable(0.5), tf.Variable(3.0), tf.saved_model.Asset(str(tmp_path / "foo.txt"))

    def regress(inputs):
        return {
            "outputs": a * tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"] + b
        }

    model = save_v2(tmp_path / "model", regress, tf.TensorSpec([None], tf.string), a=a, b=b, asset=asset)
    (model / "assets/foo.txt").unlink()
    assert_gives(model, {"inputs": examples()}, {"outputs": X / 2 + 3})


def test_inputs_with_defaults_may_be_left_out(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x, scale = tf1.placeholder(tf.float32), tf1.placeholder(tf.float32)
        shift, power = tf1.placeholder_with_default(1.0, []), tf.constant(2.0)
        inputs = {"x": x, "scale": scale, "shift": shift, "power": power}
        made = signature(inputs, {"y": x**power * scale + shift}, defaults={"scale": tf.constant(10.0)})
        model = save_v1(session, tmp_path / "model", {"serving_default": made})
    assert_gives(model, {"x": X}, {"y": X**2 * 10 + 1})
    assert_gives(model, {"x": X, "scale": 2.0, "shift": 5.0, "power": 3.0}, {"y": X**3 * 2 + 5})
    assert "not given: `x`\n" in refusal(model)


@pytest.mark.parametrize("as_text", [False, True])
def test_sparse_and_ragged_tensors_are_their_parts(tmp_path, as_text):
    with tf.Graph().as_default(), tf1.Session() as session:
        ids = tf1.sparse_placeholder(tf.float32)
        values, splits = tf1.placeholder(tf.int32, [None]), tf1.placeholder(tf.int64, [None])
        rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        nested = tf.RaggedTensor.from_row_splits(rows + 1, tf.constant([0, 2], tf.int64), validate=False)
        made = signature({"ids": ids, "x": rows}, {"twice": ids.with_values(ids.values * 2), "y": nested})
        model = save_v1(session, tmp_path / "model", {"serving_default": made})
    if as_text:
        saved = saved_model_pb2.SavedModel.FromString((model / "saved_model.pb").read_bytes())
        (model / "saved_model.pbtxt").write_text(text_format.MessageToString(saved))
        (model / "saved_model.pb").unlink()
    indices, shape, splits = np.array([[0, 1], [2, 0]]), np.array([3, 2]), np.array([0, 1, 3])
    inputs = {"ids.indices": indices, "ids.values": [1.0, 2.0], "ids.dense_shape": shape}
    inputs |= {"x.values": [4, 5, 6], "x.row_splits": splits}
    expected = {"twice.indices": indices, "twice.values": [2.0, 4.0], "twice.dense_shape": shape}
    expected |= {"y.values": [5, 6, 7], "y.row_splits_0": np.array([0, 2]), "y.row_splits_1": splits}
    assert_gives(model, inputs, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_partitioned_variables_of_tensorflow_1(tmp_path, axis):
    with tf.Graph().as_default(), tf1.Session() as session:
        # Starts and lengths on either side of 64 and 8,192 take one, two and three bytes in a part's key.
        partitioner = tf1.fixed_size_partitioner(3, axis)
        weights = tf1.get_variable("w", [12_500, 4], partitioner=partitioner, use_resource=bool(axis))
        ids = tf1.placeholder(tf.int32, [None])
        y = tf.gather(tf.convert_to_tensor(weights), ids)
        session.run(tf1.global_variables_initializer())
        expected = session.run(y, {ids: [0, 5000, 12_499]})
        model = save_v1(session, tmp_path / "model", {"serving_default": signature({"ids": ids}, {"y": y})})
    assert_gives(model, {"ids": [0, 5000, 12_499]}, {"y": expected})


def test_variables_that_tensorflow_2_saved_in_parts(tmp_path):
    values = np.arange(600, dtype=np.float32).reshape(100, 3, 2)
    whole, sharded = (
        tf.Variable(values),
        ShardedVariable([tf.Variable(values[:70]), tf.Variable(values[70:])]),
    )
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1000)
    model = save_v2(
        tmp_path / "model",
        lambda x: {"whole": whole * x, "sharded": tf.convert_to_tensor(sharded) * x},
        tf.TensorSpec([], tf.float32),
        options=tf.saved_model.SaveOptions(experimental_sharding_callback=policy),
        variables=[whole, sharded],
    )
    assert len(list((model / "variables").iterdir())) > 3
    assert_gives(model, {"x": 2.0}, {"whole": values * 2, "sharded": values * 2})


def test_other_formats_are_named(tmp_path):
    files = {
        "lite": (b"\x1c\0\0\0TFL3\x14\0", "TFLite"),
        "weights": (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        "net.ONNX": (b"\x08\x08\x42\x02\x10\x11", "ONNX"),
        "text": (b"module @jit_f {\n}\n", "StableHLO"),
        "commented.mlir": (b"// f\nmodule {}\n", "StableHLO"),
        "bytecode": (b"ML\xefR\x0dStableHLO_v1", "StableHLO"),
    }
    for name, (content, format_name) in files.items():
        (tmp_path / name).write_bytes(content)
        assert format_name in refusal(tmp_path / name)
    (tmp_path / "hub").mkdir()
    (tmp_path / "weights").rename(tmp_path / "hub/model.safetensors")
    assert "is a safetensors file" in refusal(tmp_path / "hub")

    with tf.Graph().as_default(), tf1.Session() as session:
        module = files["bytecode"][0]
        (y,) = xla_call_module([tf.constant(1.0)], version=9, module=module, Sout=[[]], Tout=[tf.float32])
        model = save_v1(session, tmp_path / "model", {"serving_default": signature({}, {"y": y})})
    assert "StableHLO" in refusal(model)
    assert b"StableHLO" in Weir(tmp_path, {}).run("inspect", model).stdout
