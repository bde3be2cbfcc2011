"""Which lock a read goes by: its URL's, or else the job's, which `WEIR_LOCK` names."""

from __future__ import annotations

import json
import os

from ._connection import Connection, Message

# The digest that the job's lock had at first. In the environment, so that spawned workers hold to it too.
PIN = "TENSORWEIR_LOCK_PIN"


class LockedUrl(str):
    """A URL from a locked dataset. Whatever reads or plans it gets the locked version."""

    lock: Message


def locked(url: str, lock: Message | None) -> str:
    if lock is None:
        return url
    marked = LockedUrl(url)
    marked.lock = lock
    return marked


def lock_of(url: str) -> Message | None:
    return url.lock if isinstance(url, LockedUrl) else None


def job_setting() -> tuple[str | None, str | None]:
    """What a connection must have been made with to be used again."""
    return os.environ.get("WEIR_LOCK"), os.environ.get(PIN)


def use_job_lock(connection: Connection, url: str) -> None:
    """`url` is what `WEIR_LOCK` means in the present folder, which counts only the first time."""
    given, pinned = job_setting()
    pin = json.loads(pinned or "{}")
    if pin.get("given") != given:
        pin = {"given": given, "url": url}
    reply = connection.ask({"request": "use_lock", "url": pin["url"], "digest": pin.get("digest")})
    if "digest" not in pin:
        os.environ[PIN] = json.dumps({**pin, "digest": reply["lock"]["digest"]})
