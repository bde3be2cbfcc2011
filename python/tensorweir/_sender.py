"""Carries reports to `weir` on a thread of its own. The job's side takes no lock and does no I/O."""

from __future__ import annotations

import atexit
import json
import logging
import os
import threading
import time
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import urlsplit

from ._connection import Connection

LOG = logging.getLogger("tensorweir")

DEFAULT_ADDRESS = "127.0.0.1:7420"
INTERVAL_SECONDS = 0.1
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 2.0
EXIT_SECONDS = 0.5
MAX_QUEUED_STEPS = 10_000
MAX_STEPS_PER_REQUEST = 1_000
MAX_VALUES = 64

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

    def post(self, body: dict[str, object]) -> int:
        """The reply's status. `http.client` knows no proxies or redirects, so the token goes nowhere else."""
        url = urlsplit(self.address if "://" in self.address else f"http://{self.address}")
        if url.scheme != "http" or not url.hostname or not url.port:
            raise ValueError("not HOST:PORT")
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        host = _WILDCARDS.get(url.hostname, url.hostname)
        with closing(HTTPConnection(host, url.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", "/api/v1/steps", json.dumps(body).encode(), headers)
            with connection.getresponse() as reply:
                return reply.status


class Sender:
    """What cannot be delivered is dropped: weir dates steps by their arrival, so late ones would mislead."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._steps: deque[tuple[float, float]] = deque(maxlen=MAX_QUEUED_STEPS)
        self._values: dict[str, float | None] = {}
        self._facts: dict[str, int] = {}
        self._delivered_facts: dict[str, int] = {}
        self._has_warned = False
        self.ending = threading.Event()
        self.thread = threading.Thread(target=self._run, name="tensorweir", daemon=True)

    def step(self, waited: float, worked: float) -> None:
        self._steps.append((round(waited, 7), round(worked, 7)))

    def value(self, name: str, value: float | None) -> None:
        if len(self._values) < MAX_VALUES or name in self._values:
            self._values[name] = value

    def fact(self, name: str, value: int) -> None:
        """Facts go with every request, so a weir that starts late or restarts learns them too."""
        self._facts[name] = value

    def _run(self) -> None:
        while not self.ending.wait(INTERVAL_SECONDS):
            if not self._send() and not self.ending.wait(RETRY_SECONDS):
                self._steps.clear()
        self._send()

    def _send(self) -> bool:
        facts = self._facts.copy()
        steps = [self._steps.popleft() for _ in range(len(self._steps))]
        values = {name: self._values.pop(name) for name in list(self._values)}
        bodies: list[dict[str, object]] = [
            {"steps": steps[start : start + MAX_STEPS_PER_REQUEST], **facts}
            for start in range(0, len(steps), MAX_STEPS_PER_REQUEST)
        ]
        if not bodies and facts != self._delivered_facts:
            bodies.append({"steps": [], **facts})
        if values:
            # On their own, so that a name which weir refuses costs no steps.
            bodies.append({"steps": [], "values": values})
        if not all(map(self._deliver, bodies)):
            return False
        self._delivered_facts = facts
        return True

    def _deliver(self, body: dict[str, object]) -> bool:
        """Whether it is worth sending more at once."""
        try:
            status = self._target.post(body)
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
            # Out of threads, or the interpreter is ending. The queue is bounded, so it can go unread.
            with suppress(RuntimeError):
                new.thread.start()
    return sender


@atexit.register
def _flush() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    senders = [sender for sender in list(_senders.values()) if sender.thread.is_alive()]
    for sender in senders:
        sender.ending.set()
    for sender in senders:
        sender.thread.join(max(0.0, deadline - time.monotonic()))


# A child has none of the parent's threads, and must not send the parent's steps a second time.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_senders.clear)
