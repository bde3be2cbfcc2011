"""Runs Python programs in forks of itself, so that TensorFlow is imported once for all of them.

Start it in a new network namespace. It answers each line of JSON on stdin with one on stdout:
`["start", source, log]` with a process id, and `["poll", id]` with an exit code, or null if there is
none yet. When stdin closes, it kills the programs that are left.
"""

import fcntl
import importlib
import json
import os
import signal
import socket
import struct
import sys
import traceback
from typing import NoReturn

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def become(source: str, log: str) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        exec(source, {"__name__": "__main__", "tf": sys.modules["tensorflow"]})
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    raise_loopback()
    # Forking is safe until TensorFlow is first used, which is when it starts its threads.
    importlib.import_module("tensorflow")
    running: set[int] = set()
    try:
        for line in sys.stdin:
            match json.loads(line):
                case ["start", source, log]:
                    child = os.fork() or become(source, log)
                    running.add(child)
                    print(child, flush=True)
                case ["poll", child]:
                    ended, status = os.waitpid(child, os.WNOHANG)
                    running.discard(ended)
                    print(os.waitstatus_to_exitcode(status) if ended else "null", flush=True)
    finally:
        for child in running:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    main()
