"""Runs the doors' processes and the overwrites at a set pace, and samples the node meanwhile."""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

from product import Running
from soak import usage
from soak.bucket import Bucket
from soak.client import Context
from soak.doors import DOORS, use_door
from soak.files import pick_hot_key
from soak.ledger import PROCESSES
from soak.verdict import PERIODS

CORES = 1 / 3  # For the node, the origin and the clients together.
TICK_SECONDS = 0.1
# After a spell in which the machine was busy, the run does not make up for more CPU time than this.
MAX_CREDIT_SECONDS = 1.0
# Far beyond the node's own timeouts, so only a client that hangs takes this long to finish its action.
HANG_SECONDS = 600


def run_load(
    weir: Running, context: Context, bucket: Bucket, seconds: float, ends_early: Callable[[], bool]
) -> list[dict[str, float]]:
    """The medians of the node's usage in each period that was completed."""
    periods: list[dict[str, float]] = []
    with _door_processes(context) as doors:
        pacer = _Pacer([os.getpid(), weir.process.pid, *(door.pid for door in doors if door.pid)])
        start = time.monotonic()
        for period in range(1, PERIODS + 1):
            samples = [usage.sample(weir.process.pid)]
            while (elapsed := time.monotonic() - start) < seconds * period / PERIODS:
                if weir.process.poll() is not None or not all(d.is_alive() for d in doors) or ends_early():
                    return periods
                context.is_paused.value = pacer.is_ahead()
                if random.random() < 0.2:
                    bucket.overwrite(pick_hot_key())
                    samples.append(usage.sample(weir.process.pid))
                time.sleep(TICK_SECONDS)
            periods.append({name: statistics.median(s[name] for s in samples) for name in samples[0]})
            medians = "; ".join(f"{name}: {value:.1f}" for name, value in periods[-1].items())
            print(f"To minute {elapsed / 60:.1f}: {medians}; cores: {pacer.used / elapsed:.2f}", flush=True)
    return periods


class _Pacer:
    """A token bucket of CPU time."""

    def __init__(self, pids: list[int]) -> None:
        self.used = 0.0
        self._pids = pids
        self._used_before = sum(map(usage.cpu_seconds, pids))
        self._credit, self._time = 0.0, time.monotonic()

    def is_ahead(self) -> bool:
        used, now = sum(map(usage.cpu_seconds, self._pids)) - self._used_before, time.monotonic()
        self._credit = min(self._credit + CORES * (now - self._time) - (used - self.used), MAX_CREDIT_SECONDS)
        self.used, self._time = used, now
        return self._credit < 0


@contextmanager
def _door_processes(context: Context) -> Iterator[list[BaseProcess]]:
    doors = [PROCESSES.Process(target=use_door, args=(door, context), name=door) for door in DOORS]
    for door in doors:
        door.start()
    try:
        yield list(doors)
    finally:
        context.is_over.value = True
        deadline = time.monotonic() + HANG_SECONDS
        for door in doors:
            door.join(max(deadline - time.monotonic(), 0))
            if door.exitcode is None:
                context.ledger.fail(door.name, "hang", f"a client has waited for {HANG_SECONDS} s")
                door.kill()
            elif door.exitcode:
                context.ledger.fail(door.name, "crash", f"its process ended with {door.exitcode}")
