"""Carries reports to `weir` on a thread of its own. The job's side takes no lock and does no I/O."""

from __future__ import annotations

import atexit
import functools
import json
import logging
import multiprocessing.util
import os
import random
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from . import _identity
from ._connection import Connection
from ._profile import SAVING, Profile

LOG = logging.getLogger("tensorweir")

DEFAULT_ADDRESS = "127.0.0.1:7420"
INTERVAL_SECONDS = 0.45
SAMPLE_SECONDS = 0.1
# A node that cannot see this process takes it to have ended after a minute of silence.
HEARTBEAT_SECONDS = 10.0
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 2.0
EXIT_SECONDS = 0.5
MAX_QUEUED_STEPS = 10_000
MAX_STEPS_PER_REQUEST = 1_000
MAX_VALUES = 256
MAX_LOOPS = 16
MAX_REPLY_BYTES = 1024

# WEIR_LISTEN says where weir listens, which may be everywhere.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_HINTS = {
    401: "; set WEIR_TOKEN",
    403: "; if weir runs as another user, give it and this job a WEIR_TOKEN",
}


@dataclass(frozen=True)
class Target:
    address: str
    token: str = field(repr=False)

    @staticmethod
    def resolve(address: str | None, token: str | None) -> Target:
        address = address or os.environ.get("WEIR_LISTEN") or Connection.latest_dashboard or DEFAULT_ADDRESS
        token = str(token or os.environ.get("WEIR_TOKEN", ""))
        # A token often comes from a file, with that file's byte-order mark and line end.
        return Target(str(address).strip(), token.lstrip("\ufeff").strip())

    def post(self, route: str, body: Mapping[str, object]) -> tuple[int, str]:
        """The reply's status and text. `http.client` knows no proxies or redirects, so the token goes nowhere
        else."""
        scheme = "https" if os.environ.get("WEIR_TLS_CERT") else "http"
        url = urlsplit(self.address if "://" in self.address else f"{scheme}://{self.address}")
        if url.scheme not in ("http", "https") or not url.hostname or not url.port:
            raise ValueError("not HOST:PORT")
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        host = _WILDCARDS.get(url.hostname, url.hostname)
        if url.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(
                host, url.port, timeout=TIMEOUT_SECONDS, context=_tls(host in _WILDCARDS.values())
            )
        else:
            connection = HTTPConnection(host, url.port, timeout=TIMEOUT_SECONDS)
        with closing(connection):
            connection.request("POST", f"/api/v1/{route}", json.dumps(body).encode(), headers)
            with connection.getresponse() as reply:
                return reply.status, reply.read(MAX_REPLY_BYTES).decode(errors="replace")


@functools.cache
def _tls(is_loopback: bool) -> ssl.SSLContext:
    """A node's certificate is made for the name that other machines use, and loopback has no one between."""
    context = ssl.create_default_context()
    if is_loopback:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@dataclass(eq=False)
class Loop:
    """What is known of one loader, and what has yet to be sent."""

    job: str | None
    # These go with every request, so a weir that starts late or restarts learns them too.
    facts: dict[str, object]
    # The seconds that each step waited and worked, and the parts of its work that synced and saved.
    steps: deque[tuple[float, float, float, float]] = field(
        default_factory=lambda: deque(maxlen=MAX_QUEUED_STEPS)
    )
    is_resting: bool = False
    has_news: bool = True

    def take_bodies(self) -> list[dict[str, object]]:
        # In this order, so that a pass which ends meanwhile is not said to have ended before its last steps.
        has_news, self.has_news = self.has_news, False
        state, facts = "resting" if self.is_resting else "stepping", self.facts.copy()
        steps = [self.steps.popleft() for _ in range(len(self.steps))]
        starts = range(0, max(len(steps), has_news), MAX_STEPS_PER_REQUEST)
        return [
            {
                "steps": [(round(step[0], 7), round(step[1], 7)) for step in batch],
                "sync_seconds": sum(step[2] for step in batch),
                "checkpoint_seconds": sum(step[3] for step in batch),
                "state": state if start == starts[-1] else "stepping",
                "job": _identity.declaration(self.job),
                **facts,
            }
            for start in starts
            for batch in [steps[start : start + MAX_STEPS_PER_REQUEST]]
        ]


class Sender:
    """What cannot be delivered is dropped: weir dates steps by their arrival, so late ones would mislead."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._loops: dict[object, Loop] = {}
        self._values: dict[str, float | None] = {}
        self._has_warned = False
        self._sent = time.monotonic()
        self.profile = Profile()
        # The loop of the innermost pass under way, and how much of the profile's saving has been reported.
        self.current: Loop | None = None
        self.saved = 0.0
        # The time of the passes that have ended.
        self.ended_seconds = 0.0
        self.end: str | None = None
        self.wake = threading.Event()
        self.thread = threading.Thread(target=self._run, name="tensorweir", daemon=True)

    def loop(self, job: str | None, name: str, length: int | None) -> Loop:
        """The loop of a pass that begins. A loader that is made anew for each epoch keeps its own."""
        loop = self._loops.pop((job, name, length), None) or Loop(job, {"loader": name, "length": length})
        self._loops[job, name, length] = loop
        if len(self._loops) > MAX_LOOPS:
            self._loops.pop(next(iter(self._loops)), None)
        return loop

    def value(self, name: str, value: float | None) -> None:
        if len(self._values) < MAX_VALUES or name in self._values:
            self._values[name] = value

    def _run(self) -> None:
        due, resume, draw = 0.0, 0.0, random.Random().uniform
        while self.end is None:
            # At uneven times, or samples could fall on the same part of every step.
            is_woken = self.wake.wait(draw(0.5, 1.5) * SAMPLE_SECONDS)
            self.wake.clear()
            if self.profile.sample() == SAVING and (loop := self.current):
                loop.has_news = True
            now = time.monotonic()
            if now < resume:
                for loop in list(self._loops.values()):
                    loop.steps.clear()
                    loop.has_news = True
            elif is_woken or now >= due:
                due = now + INTERVAL_SECONDS
                resume = 0.0 if self._send() else now + RETRY_SECONDS
        if self._send():
            names = {loop.job for loop in list(self._loops.values())} - {None} or {None}
            all(
                self._deliver({"steps": [], "job": _identity.declaration(name), "end": self.end})
                for name in names
            )

    def _send(self) -> bool:
        bodies = [body for loop in list(self._loops.values()) for body in loop.take_bodies()]
        # On their own, so that a name which weir refuses costs no steps.
        rest: dict[str, object] = {}
        if values := {name: self._values.pop(name) for name in list(self._values)}:
            rest["values"] = values
        if self.current is None and (saving := self.profile.saving) > self.saved:
            rest["pause_seconds"], self.saved = saving - self.saved, saving
        if rest or (not bodies and time.monotonic() > self._sent + HEARTBEAT_SECONDS):
            bodies.append({"steps": [], "job": _identity.declaration(_identity.current_name()), **rest})
        if bodies:
            self._sent = time.monotonic()
        return all(map(self._deliver, bodies))

    def _deliver(self, body: dict[str, object]) -> bool:
        """Whether it is worth sending more at once."""
        try:
            status, _ = self._target.post("steps", body)
        except ValueError:  # Its text may quote the token.
            self._warn("the address is not HOST:PORT, or the token cannot be sent in a header")
            return False
        except Exception as error:
            LOG.debug("weir is away: %s", type(error).__name__)
            return False
        if status != 204:
            self._warn(f"{self._target.address} answered {status}{_HINTS.get(status, '')}")
        return status in (204, 400)

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            LOG.warning("tensorweir cannot report: %s", reason)


_senders: dict[Target, Sender] = {}


def sender_for(target: Target) -> Sender:
    """This process's sender to `target`, which starts at its first use."""
    sender = _senders.get(target)
    if sender is None:
        new = Sender(target)
        sender = _senders.setdefault(target, new)
        if sender is new:
            _identity.begin_loop()
            # A process of `multiprocessing` ends without running `atexit`.
            multiprocessing.util.Finalize(None, _flush, exitpriority=0)
            # Out of threads, or the interpreter is ending. The queue is bounded, so it can go unread.
            with suppress(RuntimeError):
                new.thread.start()
    return sender


@atexit.register
def _flush() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    senders = [sender for sender in list(_senders.values()) if sender.thread.is_alive()]
    # Python keeps the error that nobody has handled. So does a prompt, where it ends nothing.
    error = sys.exc_info()[1] or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    is_stopped = isinstance(error, KeyboardInterrupt)
    end = "interrupted" if is_stopped else "failed" if isinstance(error, Exception) else "finished"
    for sender in senders:
        sender.end = end
        sender.wake.set()
    for sender in senders:
        sender.thread.join(max(0.0, deadline - time.monotonic()))


# A child has none of the parent's threads, and must not send the parent's steps a second time.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_senders.clear)
