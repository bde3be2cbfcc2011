"""Checks that `weir run` agrees with TensorFlow on every model of the zoo: sweep.py WEIR FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import zoo

# Of the largest result, as rounding errors grow with that and not with each element.
TOLERANCE = 1e-3


def check(weir: str, folder: Path, flags: list[str]) -> tuple[bool, str]:
    done = subprocess.run([*zoo.command(weir, folder), *flags], capture_output=True, text=True)
    if done.returncode:
        return False, done.stderr.strip()
    got, want = np.load(folder / "got.npy"), np.load(folder / "y.npy")
    if got.shape != want.shape:
        return False, f"shape {got.shape}, not {want.shape}"
    error = np.abs(got - want).max() / np.abs(want).max()
    return bool(error <= TOLERANCE), f"off by {error:.1e}"


def main() -> int:
    weir, cache, failures = sys.argv[1], Path(sys.argv[2]), 0
    for name in zoo.MODELS:
        folder = zoo.export(name, cache)
        for flags in ([], ["--no-optimize"]):
            agrees, detail = check(weir, folder, flags)
            failures += not agrees
            print(f"{'ok' if agrees else 'FAILED':6} {' '.join([name, *flags]):32} {detail}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
