"""Starts programs for the length of a test, and waits for them without guessing how long they need."""

import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 60
# Loopback is never reached through the developer's proxy.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def find(program: str) -> str:
    """A missing server fails the test, since a skipped one would pass for checked."""
    path = shutil.which(program)
    assert path, f"{program} is not installed; scripts/check installs it"
    return path


def fetch(url: str | urllib.request.Request) -> bytes:
    with _OPENER.open(url, timeout=PATIENCE_SECONDS) as reply:
        return bytes(reply.read())


def eventually(attempt: Callable[[], T | None], what: str) -> T:
    """The first result of `attempt` that is true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


@contextmanager
def serve(
    command: Sequence[object], *, ready_url: str, log: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server with no environment but `env`, from when `ready_url` answers to the end of the block."""
    program, *args = map(str, command)
    with log.open("wb") as output:
        process = subprocess.Popen([find(program), *args], env=env or {}, stdout=output, stderr=output)

    def is_ready() -> bool:
        assert process.poll() is None, f"{program} ended early:\n{log.read_text()}"
        try:
            fetch(ready_url)
        except OSError:
            return False
        return True

    try:
        eventually(is_ready, ready_url)
        yield process
    finally:
        process.kill()
        process.wait()
