"""Runs one model in one peer: peers.py ENGINE FOLDER BATCH

Prints `ready` once it is loaded. Then, for each line of input, it runs for that many seconds, writes
`got.npy`, and prints the median seconds of a run and the mode that it used.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import exported
import numpy as np
from numpy.typing import NDArray

THREADS = len(os.sched_getaffinity(0))
FEWEST_RUNS = 2
Array = NDArray[Any]
Modes = dict[str, Callable[[], Array]]


def tensorflow(model: Path, x: Array) -> Modes:
    import tensorflow as tf
    from tensorflow.python.eager import context, wrap_function

    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    graph, tensor = tf.compat.v1.GraphDef.FromString(model.read_bytes()), tf.constant(x)
    # A loop's body is a function of the graph's library, which must be known before the loop runs.
    for function in graph.library.function:
        context.context().add_function_def(function)
    call = wrap_function.function_from_graph_def(graph, "x:0", "Identity:0")
    frozen, xla = (tf.function(lambda x: call(x), autograph=False, jit_compile=jit) for jit in (False, True))
    return {"frozen": lambda: frozen(tensor).numpy(), "XLA": lambda: xla(tensor).numpy()}


def onnxruntime(model: Path, x: Array) -> Modes:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = THREADS, 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return {"": lambda: session.run(None, feed)[0]}


def openvino(model: Path, x: Array) -> Modes:
    # This import then fails, and OpenVINO uses a stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    config = {
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
        "PERFORMANCE_HINT": "LATENCY",
        # It would choose bfloat16 where the processor has it.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = ov.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return {"": lambda: request.infer([x])[0]}


def litert(model: Path, x: Array) -> Modes:
    from ai_edge_litert.interpreter import Interpreter

    # XNNPACK is its default delegate.
    lite = Interpreter(str(model), num_threads=THREADS)
    lite.allocate_tensors()
    source, result = lite.get_input_details()[0]["index"], lite.get_output_details()[0]["index"]

    def run() -> Array:
        lite.set_tensor(source, x)
        lite.invoke()
        return np.asarray(lite.get_tensor(result))

    return {"": run}


class Peer(NamedTuple):
    title: str
    module: str
    file: str
    load: Callable[[Path, Array], Modes]


PEERS = {
    "tensorflow": Peer("TensorFlow", "tensorflow", "frozen.pb", tensorflow),
    "onnxruntime": Peer("ONNX Runtime", "onnxruntime", "model.onnx", onnxruntime),
    "openvino": Peer("OpenVINO", "openvino", "model.onnx", openvino),
    "litert": Peer("LiteRT", "ai_edge_litert", "model.tflite", litert),
}


def median_seconds(run: Callable[[], Array], seconds: float) -> tuple[float, Array]:
    """Also returns the last result."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def main() -> None:
    peer, folder, batch = PEERS[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3])
    # What the libraries print goes to stderr, and so cannot be taken for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    modes = peer.load(exported.file(folder, peer.file, batch), np.load(exported.file(folder, "x.npy", batch)))
    for run in modes.values():
        run()
    print("ready", file=answers)
    for line in sys.stdin:
        timed = {mode: median_seconds(run, float(line)) for mode, run in modes.items()}
        best = min(timed, key=lambda mode: timed[mode][0])
        seconds, result = timed[best]
        # A mode that is far behind is not worth another turn.
        modes = {mode: run for mode, run in modes.items() if timed[mode][0] < 1.2 * seconds}
        np.save(folder / "got.npy", result)
        print(seconds, best, file=answers)


if __name__ == "__main__":
    main()
