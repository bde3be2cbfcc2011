"""File objects."""

from __future__ import annotations

import atexit
import errno
import io
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any, Literal, cast, overload

from ._client import connect, retried, stat, to_url
from ._connection import Connection, Message
from ._locks import lock_of
from ._read import Name, pieces, raised, read_each

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# What a small read takes beyond its own bytes. The node fetches no less.
READ_BUFFER_BYTES = 64 << 10
WRITE_BUFFER_BYTES = 1 << 20
CREATE_MODES = {"w": "replace", "x": "new", "a": "append"}


@overload
def open(url: Name, mode: Literal["rb", "wb", "xb", "ab"] = "rb") -> IO[bytes]: ...
@overload
def open(
    url: Name,
    mode: Literal["r", "rt", "w", "wt", "x", "xt", "a", "at"],
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
) -> IO[str]: ...
def open(
    url: Name,
    mode: str = "rb",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
) -> IO[Any]:
    """Opens a file like the built-in `open`, but binary by default, and as UTF-8 in text mode.

    A file that is read stays on one version, or fails with `ESTALE`. One that is written appears whole when
    it is closed, and not at all if its `with` block raises.
    """
    action = mode.replace("b" if "b" in mode else "t", "", 1)
    if action != "r" and action not in CREATE_MODES:
        raise ValueError(f"invalid mode {mode!r}: expected r, w, x or a, and perhaps b or t")
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode takes no encoding, errors or newline")
    # Before anything is created, since a writer that is dropped is published.
    io.TextIOWrapper(io.BytesIO(), encoding or "utf-8", errors, newline)

    url = to_url(url)
    file = cast(IO[bytes], open_reader(url) if action == "r" else Writer(url, action))
    # No text waits in the wrapper, since the garbage collector may close the file below it first.
    return file if "b" in mode else _Text(file, encoding or "utf-8", errors, newline, write_through=True)


def open_reader(url: str) -> Reader:
    entry = stat(url, to_read=True)
    if entry["is_dir"]:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
    return Reader(url, entry)


class Reader(io.BufferedReader):
    """One version of a file. The node holds nothing for it, so it outlives a fork, pickling and the node
    itself."""

    def __init__(self, url: str, version: Message, position: int = 0) -> None:
        super().__init__(_RawReader(url, version, position), READ_BUFFER_BYTES)
        self.size: int = version["size"]
        self._version = version

    def __reduce_ex__(self, _: object) -> tuple[Callable[..., Reader], tuple[str, Message, int]]:
        return Reader, (self.name, self._version, self.tell())


class _RawReader(io.RawIOBase):
    mode = "rb"

    def __init__(self, url: str, version: Message, position: int) -> None:
        self.name = url
        self._size: int = version["size"]
        self._pins = {"version": version, "lock": lock_of(url)}
        self._position = position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}.get(
            whence, -1
        )
        if position < 0 or whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readall(self) -> bytes:
        if self._position >= self._size:
            return b""
        (outcome,) = read_each([(self.name, self._position, None)], self._pins)
        data = raised(outcome)
        self._position += len(data)
        return data

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer).cast("B")
        start, end = self._position, min(self._position + len(target), self._size)
        if start >= end:
            return 0

        def fill(connection: Connection) -> None:
            filled = 0
            for _, piece, _ in pieces(connection, [(self.name, start, end)], self._pins):
                if isinstance(piece, OSError):
                    raise piece
                target[filled : filled + len(piece)] = piece
                filled += len(piece)

        retried(fill)
        self._position = end
        return end - start


class Writer(io.BufferedIOBase):
    """A file that is uploaded as it is written. It lives in its connection, so a killed job leaves the old
    one."""

    mode = "wb"

    def __init__(self, url: str, action: str) -> None:
        """`action` is `w`, `x` or `a`."""
        self.name = url
        self._buffer = bytearray()
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        connection = connect()
        self._position: int = connection.ask({"request": "create", "url": url, "mode": CREATE_MODES[action]})[
            "position"
        ]
        self._connection = connection
        _writers.add(self)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: ReadableBuffer) -> int:
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        with self._lock:
            self._usable_connection()
            for start in range(0, len(view), WRITE_BUFFER_BYTES):
                self._buffer += view[start : start + WRITE_BUFFER_BYTES]
                if len(self._buffer) >= WRITE_BUFFER_BYTES:
                    self._send()
            self._position += len(view)
        return len(view)

    def close(self) -> None:
        """Returns once the origin has the file."""
        try:
            # A forked child has only a copy of the file, which is its parent's to finish.
            if self._connection is not None and self._process == os.getpid():
                with self._lock:
                    if not self.closed:
                        self._send()
                        self._usable_connection().ask({"request": "commit"})
        finally:
            self.discard()

    def discard(self) -> None:
        """Closes it, and leaves the origin as it was."""
        if self._connection is not None:
            self._connection.close()
        super().close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close() if kind is None else self.discard()

    def _send(self) -> None:
        self._usable_connection().ask({"request": "write", "length": len(self._buffer)}, self._buffer)
        self._buffer = bytearray()

    def _usable_connection(self) -> Connection:
        if self.closed or self._connection is None:
            raise ValueError("I/O operation on closed file")
        if not self._connection.is_idle:
            raise OSError(
                errno.EIO, "the file was begun by another process, or a write to it was cut off", self.name
            )
        return self._connection


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


@atexit.register
def _discard_after_crash() -> None:
    """Files that are open when a program dies of an error are half written, and Python is about to close
    them."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for writer in list(_writers):
            writer.discard()


class _Text(io.TextIOWrapper):
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        buffer: object = self.buffer
        if kind is not None and isinstance(buffer, Writer):
            buffer.discard()
        self.close()
