"""Telling the node what will be read."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from ._client import connect
from ._connection import NodeLost
from ._locks import lock_of
from ._read import MAX_REQUEST_ITEMS, Item, refuse_single, to_range
from ._sender import LOG

# A loop that plans each epoch and leaves it early would otherwise pile up plans that nobody ends.
MAX_OPEN_PLANS = 64

_open_plans: deque[Plan] = deque()


def plan(items: Iterable[Item], *, name: str | None = None) -> Plan:
    """Says which URLs or `(url, start, end)` ranges this job and its workers will read, in order.

    The node fetches them ahead of the reads, and keeps what is needed soonest. The plan ends when all has
    been read, when it is closed, or with the process. Beyond its first 1,024 items, `items` is read on a
    thread of its own, as fast as the node has room, so it may be endless. `name` is what `status()` calls the
    plan.
    """
    refuse_single(items)
    new = Plan(items, name)
    _open_plans.append(new)
    if len(_open_plans) > MAX_OPEN_PLANS:
        _open_plans.popleft().close()
    return new


class Plan:
    """What `plan` returns. Use it in a `with` block if the reader may stop early."""

    def __init__(self, items: Iterable[Item], name: str | None = None) -> None:
        self._name = name
        self._process = os.getpid()
        self._is_closed = False
        self.is_lost = False
        """Whether its node has gone. Reads then go on without it."""
        self._connection = connect()
        rest = iter(items)
        # On the caller's thread, so that the node knows the first items before anyone reads them.
        self._send_some(rest)
        threading.Thread(target=self._feed, args=[rest], name="tensorweir-plan", daemon=True).start()

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the prefetching."""
        self._is_closed = True
        if self._process == os.getpid():
            self._connection.interrupt()

    def _feed(self, items: Iterator[Item]) -> None:
        try:
            while not self._is_closed and self._send_some(items):
                pass
            self._connection.ask({"request": "finish_plan"})
        except NodeLost:
            self.is_lost = not self._is_closed
        except Exception:  # `items` may raise anything, and the reads go on without a plan.
            LOG.warning("tensorweir has given up a plan", exc_info=True)
        finally:
            self._connection.close()

    def _send_some(self, items: Iterator[Item]) -> bool:
        some = [to_range(item) for item in islice(items, MAX_REQUEST_ITEMS)]
        for lock, run in groupby(some, lambda item: lock_of(item[0])):
            self._connection.ask({"request": "plan", "items": list(run), "name": self._name, "lock": lock})
        return bool(some)
