"""One connection to a node. `node/src/socket/protocol.rs` describes what is said."""

from __future__ import annotations

import errno
import json
import mmap
import os
import socket
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from . import _identity

Message = dict[str, Any]

_RECEIVE_BYTES = 1 << 16
# A program that has restored SIGPIPE's default must not be killed by a node that has gone.
_SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)
_ERRNOS = {
    "AlreadyExists": errno.EEXIST,
    "Changed": errno.ESTALE,
    "Denied": errno.EACCES,
    "Invalid": errno.EINVAL,
    "NotFound": errno.ENOENT,
    "OutOfRange": errno.EINVAL,
    "Unsupported": errno.ENOTSUP,
}


class NodeLost(ConnectionError):
    """The node has gone."""


class NotSent(NodeLost):
    """It had gone before the request, so repeating that is safe."""


def to_error(failure: Message) -> OSError:
    """`OSError` picks its subclass by the number."""
    message: str = failure["message"]
    number = errno.EISDIR if message.endswith("is a directory") else _ERRNOS.get(failure["kind"], errno.EIO)
    return OSError(number, message)


class _Segments(dict[int, memoryview]):
    """A node's memory, mapped read-only. It is unmapped when the last connection to that node goes."""


_segments: weakref.WeakValueDictionary[int, _Segments] = weakref.WeakValueDictionary()
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class Connection:
    """For one thread at a time. Closing it ends all that the node holds for it."""

    # Where the node that this process last connected to has its dashboard, which may have had to take a free
    # port.
    latest_dashboard: ClassVar[str | None] = None

    def __init__(self, path: str) -> None:
        self.path = path
        self.owner = _identity.owner()
        self.lock_setting: tuple[str | None, str | None] = (None, None)
        # Whether no exchange is under way. After Ctrl-C one may be, and the connection is then of no more
        # use.
        self.is_idle = False
        self._received = bytearray()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        _connections.add(self)
        try:
            self._connect()
            self.node: Message = self._receive_line()
            self._segments = _segments.setdefault(self.node["instance"], _Segments())
            self.send({"request": "join", "idle_seconds": 0, "job": _identity.declaration()})
            if "done" not in self._receive_line():
                raise NodeLost("the node is stopping")
        except BaseException:
            self.close()
            raise
        self.is_idle = True
        Connection.latest_dashboard = self.node["dashboard"]

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.close()

    def close(self) -> None:
        self.is_idle = False
        self._socket.close()

    def interrupt(self) -> None:
        """Ends it from another thread, which wakes the one that waits in it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def ask(self, request: Message, payload: bytes | bytearray | memoryview = b"") -> Message:
        """The one reply to a request."""
        self.send(request, payload)
        reply = self.receive()
        self.is_idle = True
        return reply

    def pages(self, request: Message) -> Iterator[Message]:
        """The replies that come before the last."""
        self.send(request)
        while "done" not in (reply := self.receive()):
            yield reply
        self.is_idle = True

    def send(self, request: Message, payload: bytes | bytearray | memoryview = b"") -> None:
        self.is_idle = False
        try:
            self._socket.sendall(json.dumps(request).encode() + b"\n", _SEND_FLAGS)
            if payload:
                self._socket.sendall(payload, _SEND_FLAGS)
        except ConnectionError as error:
            raise NotSent(f"the node at {self.path} has gone") from error

    def receive(self) -> Message:
        reply = self._receive_line()
        if "failure" in reply:
            self.is_idle = True
            raise to_error(reply["failure"])
        if "error" in reply:
            raise OSError(errno.EIO, f"the node at {self.path}: {reply['error']}")
        return reply

    def receive_bytes(self, length: int) -> memoryview:
        """The bytes that follow a reply, after which the node sends nothing unasked."""
        data, filled = memoryview(bytearray(length)), len(self._received)
        data[:filled] = self._received
        self._received.clear()
        while filled < length:
            try:
                count = self._socket.recv_into(data[filled:])
            except ConnectionError:
                count = 0
            if not count:
                raise self._lost()
            filled += count
        return data

    def segment(self, index: int) -> memoryview:
        """Only the parts that the current frame names may be looked at. The node reuses the others as it
        likes."""
        segment = self._segments.get(index)
        if segment is None:
            self.send({"request": "segment", "index": index})
            try:
                answer, files, _, _ = socket.recv_fds(self._socket, 1, 1)
            except ConnectionError:
                raise self._lost() from None
            if not files:
                raise (
                    OSError(errno.EMFILE, "too many open files to map the cache") if answer else self._lost()
                )
            try:
                segment = self._segments[index] = memoryview(mmap.mmap(files[0], 0, access=mmap.ACCESS_READ))
            finally:
                os.close(files[0])
        return segment

    def _connect(self) -> None:
        self._socket.settimeout(None)
        try:
            _connect_to_any_path(self._socket, Path(self.path))
        except (FileNotFoundError, ConnectionError) as error:
            raise NotSent(f"no node listens at {self.path}") from error
        # A named socket may lie where another user could have put theirs.
        if sys.platform == "linux":
            _, owner, _ = struct.unpack(
                "iII", self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
        else:
            owner = Path(self.path).stat().st_uid
        if os.geteuid() not in (0, owner):
            raise OSError(f"the node at {self.path} belongs to user {owner}")

    def _receive_line(self) -> Message:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            try:
                self._received += self._socket.recv(_RECEIVE_BYTES)
            except ConnectionError:
                raise self._lost() from None
            if len(self._received) == searched:
                raise self._lost()
        message: Message = json.loads(self._received[:end])
        del self._received[: end + 1]
        return message

    def _lost(self) -> NodeLost:
        return NodeLost(f"the node at {self.path} ended before it had answered")


def _connect_to_any_path(client: socket.socket, path: Path) -> None:
    """An address holds about 100 bytes, so a longer path is reached through a descriptor of its folder."""
    if len(bytes(path)) < 100 or sys.platform != "linux":
        client.connect(str(path))
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        client.connect(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)


def _close_in_child() -> None:
    """A child's copies would keep its parent's leases, plans and unfinished files alive after the parent's
    end."""
    for connection in list(_connections):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
