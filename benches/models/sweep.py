"""Checks that `weir run` agrees with TensorFlow on every model of the zoo: sweep.py WEIR FOLDER"""

import subprocess
import sys
from pathlib import Path

import exported
import zoo


def check(weir: str, folder: Path, flags: list[str]) -> tuple[bool, str]:
    done = subprocess.run([*exported.command(weir, folder), *flags], capture_output=True, text=True)
    if done.returncode:
        return False, done.stderr.strip()
    return exported.compare(folder)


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
