"""A connection for each exchange, to a node that is started again if it has gone."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from . import _identity, _locks, _node
from ._connection import Connection, Message, NodeLost, NotSent

T = TypeVar("T")

# A request that has ended this many nodes would end the next one too.
ATTEMPTS = 3
MAX_IDLE_CONNECTIONS = 32
RESTART_PAUSE_SECONDS = 0.1

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_MISTYPED_URL = re.compile(r"""[\s"'\ufeff]*[A-Za-z][A-Za-z0-9+.-]*:/""")

_idle: deque[Connection] = deque(maxlen=MAX_IDLE_CONNECTIONS)


def to_url(name: str | os.PathLike[str]) -> str:
    """A URL, or an absolute path: the node has a working directory of its own."""
    text = os.fsdecode(name)
    if text.startswith("/") or _URL.match(text):
        return text
    if not text or _MISTYPED_URL.match(text):
        raise ValueError(
            f"{text.partition('?')[0]!r} is neither a URL nor a path. `pathlib` drops a URL's second slash"
        )
    return f"{os.getcwd()}/{text.removeprefix('./')}"  # noqa: PTH109


def connect() -> Connection:
    """A new connection."""
    connection = _reach_node()
    if lock := os.environ.get("WEIR_LOCK"):
        _locks.use_job_lock(connection, to_url(lock))
    connection.lock_setting = _locks.job_setting()
    return connection


def _reach_node() -> Connection:
    for attempt in range(ATTEMPTS):
        with suppress(NodeLost):
            return Connection(_node.find_socket())
        time.sleep(attempt * RESTART_PAUSE_SECONDS)
        _node.restart()
    return Connection(_node.find_socket())


@contextmanager
def borrowed() -> Iterator[Connection]:
    """A connection that is kept for the next exchange if this one runs to its end."""
    connection = _take_idle() or connect()
    try:
        yield connection
    except NodeLost:
        _idle.clear()
        raise
    finally:
        if connection.is_idle:
            _idle.append(connection)
        else:
            connection.close()


def retried(exchange: Callable[[Connection], T], *, is_repeatable: bool = True) -> T:
    """Runs `exchange` again on a new node if its node goes, unless that may have made a change already."""
    for _ in range(ATTEMPTS - 1):
        with suppress(NodeLost if is_repeatable else NotSent), borrowed() as connection:
            return exchange(connection)
    with borrowed() as connection:
        return exchange(connection)


def stat(url: str, *, to_read: bool = False) -> Message:
    """The `is_dir`, `size`, `etag`, `version_id` and `modified`, in microseconds, of a file or folder."""
    request = {
        "request": "files",
        "operation": "open" if to_read else "stat",
        "url": url,
        "lock": _locks.lock_of(url),
    }
    entry: Message = retried(lambda connection: connection.ask(request))["entries"][0]
    return entry


def entries(url: str, *, recursive: bool) -> list[Message]:
    """What is in a folder, each with its `url` and what `stat` tells. A recursive listing has files only."""
    request = {"request": "files", "operation": "list", "url": url, "recursive": recursive}
    return retried(
        lambda connection: [entry for page in connection.pages(request) for entry in page["entries"]]
    )


def change(operation: str, arguments: Message) -> None:
    """One of `copy`, `delete`, `create_dir` and `delete_dir`."""
    request = {"request": "files", "operation": operation, **arguments}
    retried(lambda connection: connection.ask(request), is_repeatable=False)


def _take_idle() -> Connection | None:
    path = _node.find_socket()
    while True:
        try:
            connection = _idle.pop()
        except IndexError:
            return None
        # Not one from before a fork, which closed it, or from before the settings changed.
        is_ours = connection.is_idle and connection.owner == _identity.owner()
        if is_ours and connection.path == path and connection.lock_setting == _locks.job_setting():
            return connection
