"""Sums up this process's metrics, and sends what has changed to the node that `watch` reports to."""

from __future__ import annotations

import atexit
import json
import math
import multiprocessing.util
import os
import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import _identity
from ._sender import LOG, Target

INTERVAL_SECONDS = 1.0
# The node takes a silent series to have ended, and a node that restarts knows none.
REPEAT_SECONDS = 60.0
EXIT_SECONDS = 2.0
MAX_SERIES = 10_000
MAX_LABEL_BYTES = 256
# Well below the node's limit on a body.
MAX_REPORT_BYTES = 256 << 10
OVERFLOW_LABEL = "__overflow__"


class Definition(NamedTuple):
    kind: str
    name: str
    help: str
    labels: tuple[str, ...]
    limits: tuple[float, ...]


class Series:
    """A gauge's value, or what has been added to a counter or sampler since the last report."""

    def __init__(self, definition: Definition, values: tuple[str, ...]) -> None:
        self._definition = definition
        self._labels = dict(zip(definition.labels, values))
        # Reentrant, since a signal's handler may count while its thread does.
        self._lock = threading.RLock()
        self._number = 0.0
        self._counts = [0] * (len(definition.limits) + 1)
        self.has_news = False

    def add(self, amount: float, bucket: int = 0) -> None:
        with self._lock:
            self._number += amount
            self._counts[bucket] += 1
            self.has_news = True

    def set(self, value: float) -> None:
        with self._lock:
            self._number, self.has_news = value, True

    def take(self, job_labels: dict[str, str]) -> dict[str, object]:
        kind, name, help, _, limits = self._definition
        with self._lock:
            number, counts, is_repeat, self.has_news = self._number, self._counts, not self.has_news, False
            if kind != "gauge":
                self._number, self._counts = 0.0, [0] * len(counts)
        update: dict[str, object] = {
            "type": kind,
            "name": name,
            "help": help,
            "labels": self._labels | job_labels,
        }
        if kind == "gauge":
            return update | {"value": number if math.isfinite(number) else None, "is_repeat": is_repeat}
        # JSON has no infinity, which a sum of huge numbers can reach.
        number = number if math.isfinite(number) else 0.0
        if kind == "counter":
            return update | {"increase": number}
        return update | {"limits": limits, "counts": counts, "sum": number}


class MetricSender:
    """While the node is away, counts stay here and go on adding up, in memory that does not grow."""

    def __init__(self) -> None:
        self.series: dict[tuple[Definition, tuple[str, ...]], Series] = {}
        self._id, self._sequence = secrets.randbits(53), 0
        # A report is sent again as it is until it is answered. The node knows a repeat by its number.
        self._unanswered: deque[dict[str, object]] = deque()
        self._has_warned = False
        self._deadline: float | None = None
        self._is_ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tensorweir-metrics", daemon=True)

    def start(self) -> None:
        # A process of `multiprocessing` ends without running `atexit`.
        multiprocessing.util.Finalize(None, self._finish, exitpriority=0)
        atexit.register(self._finish)
        # Leaving a `with Pool()` block ends its workers by SIGTERM, which runs neither.
        is_in_pool = "PoolWorker" in multiprocessing.current_process().name
        if is_in_pool and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _run_at_sigterm(self._finish)
        # Out of threads, or the interpreter is ending.
        with suppress(RuntimeError):
            self._thread.start()

    def _finish(self) -> None:
        # In a forked child the thread is not alive, so the parent's counts are not sent twice.
        if self._thread.is_alive():
            self._deadline = self._deadline or time.monotonic() + EXIT_SECONDS
            self._is_ending.set()
            self._thread.join(max(0.0, self._deadline - time.monotonic()))

    def _run(self) -> None:
        repeated = time.monotonic()
        while not self._is_ending.wait(INTERVAL_SECONDS):
            is_due = time.monotonic() > repeated + REPEAT_SECONDS
            if self._send(everything=is_due) and is_due:
                repeated = time.monotonic()
        if not self._send(everything=False):
            self._warn(f"no node took the last metrics at {Target.resolve(None, None).address}")

    def _send(self, *, everything: bool) -> bool:
        if not self._deliver():
            return False
        job = _identity.declaration(_identity.current_name())
        labels = {"job_name": _fit(str(job["name"])), "rank": "" if job["rank"] is None else str(job["rank"])}
        updates = [
            series.take(labels) for series in list(self.series.values()) if everything or series.has_news
        ]
        for batch in _batches(updates):
            self._sequence += 1
            self._unanswered.append({"sender": self._id, "sequence": self._sequence, "series": batch})
        return self._deliver()

    def _deliver(self) -> bool:
        while self._unanswered:
            try:
                status, text = Target.resolve(None, None).post("metrics", self._unanswered[0])
            except Exception as error:  # Its text may quote the token.
                LOG.debug("weir is away: %s", type(error).__name__)
                return False
            if status != 204:
                self._warn(f"the node answered {status} {text}")
            # Sending these again would change nothing.
            if status not in (204, 400, 413, 422):
                return False
            self._unanswered.popleft()
        return True

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            LOG.warning("tensorweir cannot export metrics: %s", reason)


def _run_at_sigterm(finish: Callable[[], None]) -> None:
    """Has SIGTERM call `finish` before it ends the process."""
    # Only that thread may set a handler.
    if threading.current_thread() is not threading.main_thread():
        return

    # A handler runs on the main thread, which may hold a lock that `finish` needs, or be waiting for one and
    # never get to the handler. So another thread, which is told of each signal, does the work.
    def watch() -> None:
        while signals := os.read(reader, 64):
            if signal.SIGTERM in signals and signal.getsignal(signal.SIGTERM) is set_deadline:
                finish()
                os._exit(128 + signal.SIGTERM)

    # If the main thread keeps that one from running, the kernel ends the process.
    def set_deadline(*_: object) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(math.ceil(EXIT_SECONDS) + 1)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    # Without a thread, SIGTERM keeps its default.
    with suppress(RuntimeError):
        threading.Thread(target=watch, name="tensorweir-sigterm", daemon=True).start()
        signal.set_wakeup_fd(writer)
        signal.signal(signal.SIGTERM, set_deadline)


def _batches(updates: list[dict[str, object]]) -> Iterator[list[dict[str, object]]]:
    start, size = 0, 0
    for end, update in enumerate(updates, 1):
        size += len(json.dumps(update))
        if size >= MAX_REPORT_BYTES or end == len(updates):
            yield updates[start:end]
            start, size = end, 0


def _fit(text: str) -> str:
    return text.encode(errors="replace")[:MAX_LABEL_BYTES].decode(errors="ignore")


# By process id, since a forked child has none of its parent's threads.
_senders: dict[int, MetricSender] = {}


def series(definition: Definition, values: tuple[str, ...]) -> Series:
    """This process's series, which is made at its first use."""
    sender = _senders.get(os.getpid()) or _start()
    found = sender.series.get((definition, values))
    if found is None:
        # As in the Rust crate: the total stays right, though the labels are lost.
        if len(sender.series) >= MAX_SERIES or any(value != _fit(value) for value in values):
            values = (OVERFLOW_LABEL,) * len(values)
        found = sender.series.setdefault((definition, values), Series(definition, values))
    return found


def _start() -> MetricSender:
    new = MetricSender()
    sender = _senders.setdefault(os.getpid(), new)
    if sender is new:
        new.start()
    return sender
