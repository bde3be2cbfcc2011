"""Counts the multiply-adds in a graph's matrix products, and in its convolutions done directly."""

import math

import tensorflow as tf
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph
from tensorflow.python.ops.op_selector import get_backward_walk_ops


def in_graph(graph: tf.Graph) -> int:
    """Every shape in `graph` must be known. Ops that no result needs do not count."""
    needed = get_backward_walk_ops([tensor.op for tensor in graph.outputs])
    return sum(map(in_op, needed))


def in_op(op: tf.Operation) -> int:
    shapes = [tensor.shape for tensor in op.inputs]
    match op.type:
        case "While" | "StatelessWhile":
            # The second input is the most iterations, which Keras sets to a Max of the sequence's length.
            steps = int(tf.get_static_value(op.inputs[1].op.inputs[0]))
            return steps * in_graph(op._body_graph)
        case "PartitionedCall" | "StatefulPartitionedCall":
            return in_graph(get_func_graph(op, shapes, op.get_attr("f").name))
        case "Einsum" if len(shapes) == 2:
            operands = op.get_attr("equation").decode().partition("->")[0].split(",")
            sizes: dict[str, int] = {}
            for labels, shape in zip(operands, shapes, strict=True):
                sizes.update(zip(labels, shape, strict=True))
            return math.prod(sizes.values())
        case "MatMul":
            terms = shapes[0][0 if op.get_attr("transpose_a") else 1]
        case "BatchMatMulV2" | "BatchMatMulV3":
            terms = shapes[0][-2 if op.get_attr("adj_x") else -1]
        case "Conv2D":
            terms = math.prod(shapes[1][:3])
        case "DepthwiseConv2dNative":
            terms = math.prod(shapes[1][:2])
        case _:
            return 0
    return int(terms * op.outputs[0].shape.num_elements())
