"""What `tensorweir.watch` adds to a step that keeps the interpreter busy for 10 ms.

PYTHONPATH=python:scripts:tests/services python3 -m staged.overhead
"""

import statistics
import sys
import time

import tensorweir
from staged.origin import Script
from staged.rig import run_rig

ROUNDS, STEPS, STEP_SECONDS = 7, 300, 0.01
# A turn of the loop below takes far less, so after this long something else has run.
LEAST_GAP_SECONDS = 2e-6


def lost_share(*, is_watched: bool) -> float:
    """The share of its time in which the loop did not run. Unlike its speed, that does not drift."""
    lost, began = 0.0, time.perf_counter()
    last = began
    for _ in tensorweir.watch(range(STEPS)) if is_watched else range(STEPS):
        end = last + STEP_SECONDS
        while last < end:
            now = time.perf_counter()
            lost += now - last if now - last > LEAST_GAP_SECONDS else 0
            last = now
    return lost / (last - began)


def main() -> None:
    if sys.argv[1:]:
        print(lost_share(is_watched=sys.argv[1] == "True"))
        return
    with run_rig(Script(1), []) as rig:
        program = (sys.executable, "-m", "staged.overhead")
        pairs = [[rig.run(*program, is_watched)[0] for is_watched in (False, True)] for _ in range(ROUNDS)]
    plain, watched = (statistics.median(shares) for shares in zip(*pairs, strict=True))
    print(f"A 10 ms step loses {plain:.2%} by itself, and {watched:.2%} when watched: {watched - plain:+.2%}")


if __name__ == "__main__":
    main()
