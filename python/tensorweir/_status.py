"""What the node says about the job."""

from __future__ import annotations

import html
from typing import Any

from ._client import retried


class Status(dict[str, Any]):
    """What `weir status --json` prints. A prompt or a notebook shows its verdict."""

    def __repr__(self) -> str:
        return f"{self['diagnosis']['verdict']}\nDashboard: {self['address']}"

    def _repr_html_(self) -> str:
        verdict, address = html.escape(self["diagnosis"]["verdict"]), html.escape(self["address"])
        return f'<p><b>{verdict}</b></p><p><a href="{address}" target="_blank">Dashboard</a></p>'


def status() -> Status:
    """The `diagnosis`, `jobs`, `snapshots` and `plans` of this process's node, and its `address`."""
    return retried(
        lambda connection: Status(
            connection.ask({"request": "status"})["status"], address=connection.node["dashboard"]
        )
    )
