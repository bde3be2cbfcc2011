"""Times `weir run` beside TensorFlow, and prints the table. `scripts/bench models` starts it."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
import zoo
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import page

ROUNDS, RUNS = 3, 15
FIRST_RESULT = """
import sys, numpy, tensorflow as tf
model = tf.saved_model.load(sys.argv[1] + "/saved_model")
result = model.signatures["serving_default"](x=tf.constant(numpy.load(sys.argv[1] + "/x.npy")))
numpy.save(sys.argv[1] + "/got.npy", result["y"].numpy())
"""


def median_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ours(weir: str, folder: Path) -> float:
    command = [*zoo.command(weir, folder), "--repeat", str(RUNS)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    found = re.search(r"median ([\d.]+) ms", done.stdout + done.stderr)
    assert found, done
    return float(found[1]) / 1e3


def row(work: str, us: str, them: str, ratio: float, target: float | None) -> str:
    goal = "" if target is None else f"{target:g}x" + (", **missed**" if ratio < target else "")
    return f"| {work} | {us} | {them} | {ratio:.2f}x | {goal} |"


def inference(weir: str, folder: Path, target: float | None) -> str:
    model, x = tf.saved_model.load(str(folder / "saved_model")), tf.constant(np.load(folder / "x.npy"))
    signature = model.signatures["serving_default"]
    modes = {
        "SavedModel": partial(signature, x=x),
        "frozen": partial(convert_variables_to_constants_v2(signature), x),
    }
    modes["XLA"] = partial(tf.function(lambda x: signature(x=x), jit_compile=True), x)
    rivals = {mode: partial(median_seconds, call) for mode, call in modes.items()}
    contenders = {"ours": partial(ours, weir, folder), **rivals}
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(ROUNDS)]
    times = {name: 1e3 * statistics.median(one[name] for one in rounds) for name in contenders}
    best = min(rivals, key=lambda mode: times[mode])
    cells = f"{times['ours']:.1f} ms", f"{times[best]:.1f} ms ({best})"
    return row(f"{folder.name}, batch 1", *cells, times[best] / times["ours"], target)


def whole_process(command: list[str]) -> tuple[float, float]:
    """Median milliseconds, and peak MiB. GNU time forks it, so that this process's memory is not counted."""
    results = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True, check=True)
        results.append((1e3 * (time.perf_counter() - start), int(done.stderr.split()[-1]) / 1024))
    return statistics.median(ms for ms, _ in results), max(mib for _, mib in results)


def main() -> None:
    weir, cache = sys.argv[1], Path(sys.argv[2])
    rows = ["| Work | Ours | TensorFlow | Ratio | Target |", "| --- | --- | --- | --- | --- |"]
    for name, target in {"MobileNetV2": 1.0, "ResNet50": None, "Transformer": None}.items():
        rows.append(inference(weir, zoo.export(name, cache), target))
    mlp = zoo.export("MLP", cache)
    us, them = map(whole_process, (zoo.command(weir, mlp), [sys.executable, "-c", FIRST_RESULT, str(mlp)]))
    for index, (work, unit, target) in enumerate(
        [("Process start to result, MLP", "ms", 50), ("Its peak memory", "MiB", 10)]
    ):
        rows.append(
            row(
                work,
                f"{us[index]:,.0f} {unit}",
                f"{them[index]:,.0f} {unit}",
                them[index] / us[index],
                target,
            )
        )
    print(*rows, sep="\n")
    page.finish("models", rows, f"TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main()
