"""A client of the dashboard, which makes the node take snapshots while it is busy."""

import json
import random

from processes import fetch
from soak.client import Client

PAGES = ["/metrics", "/api/v1/diagnosis", "/api/v1/snapshots", "/api/v1/history", "/api/v1/metrics"]


class DashboardClient(Client):
    def poll(self) -> None:
        page = random.choice(PAGES)
        body = fetch(f"http://{self.context.node.dashboard_address}{page}")
        if not (body if page == "/metrics" else json.loads(body)):
            raise ValueError(f"{page} gave {body[:200]!r}")
