"""Exports a model, and converts it at a fixed batch size for the peers: convert.py FOLDER BATCH [FILE...]

A file that cannot be made leaves its reason in FILE.failed. Delete that to try again.
"""

import json
import sys
from pathlib import Path
from typing import TypeAlias
from unittest import mock

import exported
import multiply_adds
import tensorflow as tf
import zoo
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Function: TypeAlias = tf.types.experimental.ConcreteFunction
TENSORFLOW_GELU = tf.nn.gelu


def gelu(x: tf.Tensor, approximate: bool = False) -> tf.Tensor:
    """TensorFlow writes it with Erfc, which ONNX lacks. The peers all know this form."""
    return TENSORFLOW_GELU(x, True) if approximate else 0.5 * x * (1.0 + tf.math.erf(x / 2**0.5))


def to_graph_def(frozen: Function) -> bytes:
    return bytes(frozen.graph.as_graph_def().SerializeToString())


def to_onnx(frozen: Function) -> bytes:
    import tf2onnx

    names = {"input_names": [frozen.inputs[0].name], "output_names": [frozen.outputs[0].name]}
    model, _ = tf2onnx.convert.from_graph_def(frozen.graph.as_graph_def(), opset=17, **names)
    return bytes(model.SerializeToString())


def to_tflite(frozen: Function) -> bytes:
    return bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())


CONVERTERS = {".pb": to_graph_def, ".onnx": to_onnx, ".tflite": to_tflite}


def main() -> None:
    folder, batch, files = Path(sys.argv[1]), int(sys.argv[2]), [Path(name) for name in sys.argv[3:]]
    zoo.export(folder.name, folder.parent)
    # Traced anew, so that every shape is a constant that the converters can fold.
    model = zoo.build(folder.name)
    spec = tf.TensorSpec((batch, *model.input_shape[1:]), model.inputs[0].dtype, "x")
    with mock.patch.object(tf.nn, "gelu", gelu):
        traced = tf.function(lambda x: model(x, training=False), autograph=False).get_concrete_function(spec)
    facts = {"multiply_adds": multiply_adds.in_graph(traced.graph), "weight_bytes": 4 * model.count_params()}
    exported.file(folder, "facts.json", batch).write_text(json.dumps(facts))
    if files:
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    for file in files:
        try:
            file.write_bytes(CONVERTERS[file.suffix](frozen))
        except ImportError:
            raise  # It says nothing of the model, so it is not kept.
        except Exception as error:
            exported.failure(file).write_text(f"{error!r:.500}")


if __name__ == "__main__":
    main()
