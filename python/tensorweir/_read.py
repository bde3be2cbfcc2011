"""Reading many ranges in one round trip, by copying them out of the node's memory."""

from __future__ import annotations

import errno
import io
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Optional, Union

from ._client import ATTEMPTS, borrowed, to_url
from ._connection import Connection, Message, NodeLost, NotSent, to_error
from ._locks import lock_of

Name = Union[str, "os.PathLike[str]"]
Item = Union[Name, tuple[Name, Optional[int], Optional[int]]]
"""A URL or a path, or one with the start and the end of a range."""
Range = tuple[str, int, Optional[int]]

# Even with the longest keys, a request stays well below the node's limit on a message.
MAX_REQUEST_ITEMS = 1024
_MAX_OFFSET = 2**63 - 1


def read(url: Name, start: int | None = None, end: int | None = None) -> bytes:
    """The bytes of one version of a file, or of its slice `[start:end]`."""
    return read_many([(url, start, end)])[0]


def read_many(items: Iterable[Item]) -> list[bytes]:
    """The bytes of each URL or `(url, start, end)`, fetched side by side. The first that fails raises its
    error."""
    refuse_single(items)
    runs = groupby([to_range(item) for item in items], lambda item: lock_of(item[0]))
    return [
        raised(outcome) for lock, run in runs for outcome in read_each(list(run), lock and {"lock": lock})
    ]


def refuse_single(items: object) -> None:
    if isinstance(items, (str, bytes, os.PathLike)):
        raise TypeError("expected a list of URLs, not a single one")


def to_range(item: Item) -> Range:
    if isinstance(item, (str, os.PathLike)):
        return to_url(item), 0, None
    url, start, end = item
    return to_url(url), 0 if start is None else _offset(start), None if end is None else _offset(end)


def raised(outcome: bytes | OSError) -> bytes:
    if isinstance(outcome, OSError):
        raise outcome
    return outcome


def read_each(ranges: Sequence[Range], pins: Message | None = None) -> Iterator[bytes | OSError]:
    """The bytes or the error of each range, in order. `pins` has a `version` or a `lock` to read by.

    Each is copied only when it is asked for. So a caller that drops one before it takes the next keeps using
    the same memory, which is several times faster than filling a batch's worth of new pages.
    """
    done, losses, changes = 0, 0, 0
    while done < len(ranges):
        try:
            with borrowed() as connection:
                for outcome in _in_order(connection, ranges[done : done + MAX_REQUEST_ITEMS], pins or {}):
                    # Nobody has seen a part of the version that has gone, so the new one will do.
                    is_stale = isinstance(outcome, OSError) and outcome.errno == errno.ESTALE
                    if is_stale and not pins and (changes := changes + 1) < ATTEMPTS:
                        break
                    done, losses, changes = done + 1, 0, 0
                    yield outcome
        except NodeLost:
            if (losses := losses + 1) >= ATTEMPTS:
                raise


def pieces(
    connection: Connection, ranges: Sequence[Range], pins: Message
) -> Iterator[tuple[int, memoryview | OSError, bool]]:
    """The index of a range, its next bytes, and whether it ends with them. The bytes last until the next are
    taken."""
    connection.send({"request": "read", "items": ranges, **pins})
    unfinished = len(ranges)
    while unfinished:
        frame = connection.receive()["frame"]
        sent = connection.receive_bytes(frame["length"])
        for index, segment, offset, length, is_last in frame["parts"]:
            unfinished -= is_last
            memory = sent if segment is None else connection.segment(segment)
            yield index, memory[offset : offset + length], is_last
        unfinished -= len(frame["failures"])
        if frame["needs_release"]:
            # A node that has gone has left its memory as it was. If more is due, waiting for that will tell.
            with suppress(NotSent):
                connection.send({"request": "release"})
        connection.is_idle = not unfinished
        for index, failure in frame["failures"]:
            yield index, to_error(failure), True


def _in_order(connection: Connection, ranges: Sequence[Range], pins: Message) -> Iterator[bytes | OSError]:
    turn = 0
    begun: dict[int, io.BytesIO] = {}
    early: dict[int, bytes | OSError] = {}
    for index, piece, is_last in pieces(connection, ranges, pins):
        if isinstance(piece, OSError):
            early[index] = piece
        elif is_last and index not in begun:
            early[index] = piece.tobytes()
        else:
            begun.setdefault(index, io.BytesIO()).write(piece)
            if is_last:
                early[index] = begun.pop(index).getvalue()
        while turn in early:
            yield early.pop(turn)
            turn += 1


def _offset(number: int) -> int:
    return max(-_MAX_OFFSET, min(operator.index(number), _MAX_OFFSET))
