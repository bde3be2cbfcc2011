"""The rows that measure a whole process: its time from start to result, and its peak memory."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import exported

FIRST_RESULT = """
import sys, numpy, tensorflow as tf
model = tf.saved_model.load(sys.argv[1] + "/saved_model")
result = model.signatures["serving_default"](x=tf.constant(numpy.load(sys.argv[1] + "/x.npy")))
numpy.save(sys.argv[1] + "/got.npy", result["y"].numpy())
"""


def measure(command: list[str], folder: Path, rounds: int) -> tuple[float, float]:
    """Median milliseconds, and peak MiB. GNU time forks it, so that this process's memory is not counted."""
    results = []
    for _ in range(rounds):
        start = time.perf_counter()
        done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True)
        milliseconds = 1e3 * (time.perf_counter() - start)
        agrees, detail = (False, done.stderr) if done.returncode else exported.compare(folder)
        if not agrees:
            sys.exit(f"{command[0]} failed on {folder.name}: {detail}")
        results.append((milliseconds, int(done.stderr.split()[-1]) / 1024))
    return statistics.median(ms for ms, _ in results), max(mib for _, mib in results)


def goal(target: str, met: bool) -> str:
    return target if met else f"{target}, **missed**"


def start_rows(weir: str, folder: Path, rounds: int, with_tensorflow: bool) -> list[list[str]]:
    ours = measure(exported.command(weir, folder), folder, rounds)
    rival = [sys.executable, "-c", FIRST_RESULT, str(folder)]
    theirs = measure(rival, folder, rounds) if with_tensorflow else None
    rows = []
    for index, (work, unit, target) in enumerate(
        [(f"Process start to result, {folder.name}", "ms", 50), ("Its peak memory", "MiB", 10)]
    ):
        beside = ["", "", ""]
        if theirs:
            ratio = theirs[index] / ours[index]
            beside = [f"{theirs[index]:,.0f} {unit}", f"{ratio:.2f}x", goal(f"{target}x", ratio >= target)]
        rows.append([work, f"{ours[index]:,.0f} {unit}", *beside])
    return rows


def memory_row(weir: str, folder: Path, rounds: int, weight_bytes: int) -> list[str]:
    _, peak = measure(exported.command(weir, folder), folder, rounds)
    weights = weight_bytes / 2**20
    work, ratio = f"Peak memory of {folder.name}, over its {weights:.0f} MiB of weights", peak / weights
    return [work, f"{peak:,.0f} MiB", "", f"{ratio:.2f}x", goal("at most 1.3x", ratio <= 1.3)]
