"""Which node this process uses. `weir start` decides that, so its rules are written once."""

from __future__ import annotations

import os
import shutil
import subprocess
import threading
from datetime import timedelta
from importlib import metadata

from ._locks import PIN

IDLE_TIMEOUT = "10m"

_lock = threading.Lock()
# The socket, and the environment that it was found with.
_found: tuple[str, dict[object, object]] | None = None


def configure(
    *,
    cache_memory: int | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_disk: int | str | None = None,
    shared_cache: str | None = None,
    shared_cache_ca: str | os.PathLike[str] | None = None,
    block_size: int | str | None = None,
    stat_ttl: float | str | timedelta | None = None,
    stale_if_error: float | str | timedelta | None = None,
    origin_timeout: float | str | timedelta | None = None,
    eviction: str | None = None,
    anonymous: bool | None = None,
    lock: str | os.PathLike[str] | None = None,
    listen: str | None = None,
    idle_timeout: float | str | timedelta | None = None,
) -> None:
    """Chooses the node's settings, by the names of `weir start`'s flags, and starts or joins such a node.

    Numbers are bytes or seconds. The settings become `WEIR_` variables, so workers and commands that this
    process starts find the same node. If one is refused, this raises `ValueError` and changes none.
    """
    plain = {
        "CACHE_MEMORY": cache_memory,
        "CACHE_DISK": cache_disk,
        "SHARED_CACHE": shared_cache,
        "BLOCK_SIZE": block_size,
        "EVICTION": eviction,
        "ANONYMOUS": anonymous,
        "LISTEN": listen,
    }
    paths = {"CACHE_DIR": cache_dir, "SHARED_CACHE_CA": shared_cache_ca, "LOCK": lock}
    times = {
        "STAT_TTL": stat_ttl,
        "STALE_IF_ERROR": stale_if_error,
        "ORIGIN_TIMEOUT": origin_timeout,
        "IDLE_TIMEOUT": idle_timeout,
    }
    texts = {name: str(value) for name, value in plain.items() if value is not None}
    texts |= {name: _path(value) for name, value in paths.items() if value is not None}
    texts |= {name: _duration(value) for name, value in times.items() if value is not None}
    variables = {f"WEIR_{name}": text for name, text in texts.items()}

    global _found
    with _lock:
        socket = _start({**os.environ, **variables})
        os.environ.update(variables)
        if lock is not None:
            os.environ.pop(PIN, None)
        _found = (socket, dict(_raw_environment()))


def find_socket() -> str:
    """The socket of the node for this process's settings and credentials, which is started if need be."""
    global _found
    found = _found
    if found is not None and found[1] == _raw_environment():
        return found[0]
    with _lock:
        if _found is None or _found[1] != _raw_environment():
            environment = dict(_raw_environment())
            _found = (os.environ.get("WEIR_SOCKET") or _start(dict(os.environ)), environment)
        return _found[0]


def restart() -> None:
    """Starts a node in place of one that has gone, unless another process has."""
    global _found
    with _lock:
        environment = dict(_raw_environment())
        _found = (_start(dict(os.environ)), environment)


def _raw_environment() -> dict[object, object]:
    """A program may change its credentials between two reads. Comparing `os.environ` itself would take longer
    than a read, since it decodes every variable."""
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def _start(environment: dict[str, str]) -> str:
    environment["WEIR_IDLE_TIMEOUT"] = environment.get("WEIR_IDLE_TIMEOUT") or IDLE_TIMEOUT
    # These are meant for a node that the user starts. A job's lock is its connections', so that jobs share a
    # node.
    for name in ("WEIR_FOREGROUND", "WEIR_LOCK", "WEIR_MOUNT", "WEIR_REPORT"):
        environment.pop(name, None)
    done = subprocess.run(
        [_binary(), "start"], env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode == 0 and done.stdout:
        return os.fsdecode(done.stdout.removesuffix(b"\n"))
    reason = done.stderr.decode(errors="replace").strip().partition("\n\n")[0]
    kind = ValueError if done.returncode == 2 else OSError
    raise kind(f"cannot start a node: {reason or f'weir ended with status {done.returncode}'}")


def _binary() -> str:
    """The one from this package's wheel, whose folder need not be on the path."""
    try:
        installed = metadata.files("tensorweir") or []
    except metadata.PackageNotFoundError:
        installed = []
    paths = (str(file.locate()) for file in installed if file.name == "weir")
    binary = next(filter(None, map(shutil.which, [*paths, "weir"])), None)
    if binary is None:
        # Not a FileNotFoundError, which callers would take to be about their file.
        raise OSError("the `weir` program is neither in tensorweir's installation nor on the PATH")
    return binary


def _path(path: str | os.PathLike[str]) -> str:
    """Absolute, so that it keeps its meaning if the job changes folder."""
    text = os.path.expanduser(path)  # noqa: PTH111
    return text if "://" in text else os.path.abspath(text)  # noqa: PTH100


def _duration(time: float | str | timedelta) -> str:
    if isinstance(time, str):
        return time
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    return "forever" if seconds == float("inf") else f"{round(seconds * 1000)}ms"


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
