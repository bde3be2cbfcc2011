"""Holding on to the node's memory. The package's public calls copy the bytes and let go at once."""

import mmap

from tensorweir._connection import Connection, to_error

BLOCK_BYTES = 1 << 20


def borrow_start(connection: Connection, url: str) -> list[memoryview]:
    """The first frame of a file's first block. It is never released, so it lasts with the connection."""
    connection.send({"request": "read", "items": [(url, 0, BLOCK_BYTES)]})
    frame = connection.receive()["frame"]
    copies = connection.receive_bytes(frame["length"])
    if frame["failures"]:
        raise to_error(frame["failures"][0][1])
    return [
        (copies if segment is None else connection.segment(segment))[offset : offset + length]
        for _, segment, offset, length, _ in frame["parts"]
    ]


def lent_bytes(pieces: list[memoryview]) -> int:
    """The node sends copies of small pieces, and of all once a quarter of its memory is lent out."""
    return sum(len(piece) for piece in pieces if isinstance(piece.obj, mmap.mmap))
