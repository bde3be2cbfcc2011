"""Telling the node what will be read."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from queue import SimpleQueue

from ._client import connect
from ._read import MAX_REQUEST_ITEMS, Item, refuse_single, to_range
from ._sender import LOG

# A loop that plans each epoch and leaves it early would otherwise pile up plans that nobody ends.
MAX_OPEN_PLANS = 64

_open_plans: deque[Plan] = deque()


def plan(items: Iterable[Item]) -> Plan:
    """Says which URLs or `(url, start, end)` ranges this job and its workers will read, in order.

    The node fetches them ahead of the reads, and keeps what is needed soonest. The plan ends when all has been read,
    when it is closed, or with the process. Beyond its first 1,024 items, `items` is read on a thread of its own, as
    fast as the node has room, so it may be endless.
    """
    refuse_single(items)
    new = Plan(items)
    new._coming.put(None)
    _open_plans.append(new)
    if len(_open_plans) > MAX_OPEN_PLANS:
        _open_plans.popleft().close()
    return new


class Plan:
    """What `plan` returns. Use it in a `with` block if the reader may stop early."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._connection = connect()
        self._process = os.getpid()
        # `None` says that nothing follows.
        self._coming: SimpleQueue[Iterable[Item] | None] = SimpleQueue()
        self._is_closed = False
        rest = iter(items)
        # On the caller's thread, so that the node knows the first items before anyone reads them.
        self._send_some(rest)
        self._coming.put(rest)
        self._thread = threading.Thread(target=self._feed, name="tensorweir-plan", daemon=True)
        self._thread.start()

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the prefetching."""
        self._is_closed = True
        self._coming.put(None)
        if self._process == os.getpid():
            self._connection.interrupt()

    def _feed(self) -> None:
        try:
            while (items := self._coming.get()) is not None:
                rest = iter(items)
                while not self._is_closed and self._send_some(rest):
                    pass
            self._connection.ask({"request": "finish_plan"})
        except ConnectionError:
            LOG.debug("a plan was closed, or its node has gone")
        except Exception:  # `items` may raise anything, and the reads go on without a plan.
            LOG.warning("tensorweir has given up a plan", exc_info=True)
        finally:
            self._connection.close()

    def _send_some(self, items: Iterator[Item]) -> bool:
        ranges = [to_range(item) for item in islice(items, MAX_REQUEST_ITEMS)]
        if ranges:
            self._connection.ask({"request": "plan", "items": ranges})
        return bool(ranges)
